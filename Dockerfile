FROM python:3.14-slim-trixie

RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates g++ git make \
 && rm -rf /var/lib/apt/lists/* \
 && git config --system safe.directory /github/workspace

# Three environments, so that what `setup` installs can replace neither the compiler nor the gate's
# own libraries. PyPI's runtime has no unversioned library, which -lcudart looks for.
COPY requirements/cuda.txt /opt/pins/
RUN python3 -m venv /opt/toolkit \
 && /opt/toolkit/bin/pip install --no-cache-dir --no-deps --only-binary :all: -r /opt/pins/cuda.txt \
 && ln -s /opt/toolkit/lib/python3.14/site-packages/nvidia/cu13 /opt/cuda \
 && ln -sf libcudart.so.13 /opt/cuda/lib/libcudart.so \
 && python3 -m venv /opt/user

COPY requirements/runtime.txt /opt/pins/
RUN python3 -m venv /opt/gate \
 && /opt/gate/bin/pip install --no-cache-dir --no-deps --only-binary :all: -r /opt/pins/runtime.txt

# PyTorch's own packages bring the headers of cuBLAS, cuSPARSE and cuRAND, which its extensions and
# FlashInfer include. They come last, so that the toolkit's own headers win.
ARG FROM_SETUP=/opt/user/lib/python3.14/site-packages/nvidia/cu13
ENV PATH=/opt/user/bin:/opt/cuda/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin \
    CUDA_HOME=/opt/cuda \
    LIBRARY_PATH=/opt/cuda/lib:$FROM_SETUP/lib \
    CPLUS_INCLUDE_PATH=$FROM_SETUP/include \
    ACF_GATE_CONTAINER=1 \
    LANG=C.UTF-8 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

# The code comes last, so that changing it rebuilds in seconds.
COPY entrypoint.py /opt/acf-gate/
COPY templates /opt/acf-gate/templates
COPY validator /opt/acf-gate/validator
RUN /opt/gate/bin/python -m compileall -q /opt/acf-gate/validator

# No shell in between: dash would drop inputs whose names hold a hyphen.
ENTRYPOINT ["/opt/gate/bin/python", "-I", "/opt/acf-gate/entrypoint.py"]
