"""Row-wise operators on contiguous two-dimensional CUDA tensors."""

from . import acf_loader
from .normalization import rms_norm
from .probability import softmax

acf_loader.install(f"{__path__[0]}/tuning")  # before the first kernel compiles

__all__ = ["rms_norm", "softmax"]
