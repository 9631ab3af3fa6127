BIN := .venv/bin
SCHEMAS := .tools/github/schema.graphql
INSTALL := $(BIN)/python -m pip install --quiet --no-deps --only-binary :all:

.PHONY: demo test lint actions benchmark gpu generate pins

demo: .venv/runtime.txt
	$(BIN)/acf-gate demo

test: .venv/dev.txt $(if $(shell command -v npm),$(SCHEMAS))
	$(BIN)/pytest -q -n auto $(ARGS)

lint: .venv/dev.txt
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs root, npm, buildah and actionlint.
actions: .venv/dev.txt $(SCHEMAS)
	$(BIN)/pytest -v tests/actions_check.py

benchmark: .venv/dev.txt .venv/torch.txt
	$(BIN)/python -m benchmarks $(ARGS)

# Runs in your own environment, which has acf-gate and CompileIQ: see examples/README.md.
gpu:
	$(or $(PYTHON),python3) -m benchmarks.gpu $(ARGS)

generate: .venv/runtime.txt
	$(BIN)/python tools/generate.py

COMPILE := uv pip compile --quiet --upgrade --no-header --no-annotate --only-binary :all: \
	--python-version $(file <.python-version) --python-platform x86_64-manylinux_2_28
# PyTorch pins an older CUDA runtime than the compiler under test, so dev.txt's pins win.
pins:
	$(COMPILE) pyproject.toml -o requirements/runtime.txt
	$(COMPILE) --group cuda -o requirements/cuda.txt
	$(COMPILE) pyproject.toml --group dev -c requirements/runtime.txt -c requirements/cuda.txt -o requirements/dev.txt
	$(COMPILE) --group torch | awk -F== 'NR == FNR { dev[$$1]; next } !($$1 in dev)' requirements/dev.txt - >requirements/torch.txt

.venv/python-version: .python-version
	@python=$$(ACF_GATE_PYTHON="$(or $(PYTHON),$(ACF_GATE_PYTHON))" bash native/find-python.sh) && "$$python" -m venv --clear .venv
	@cp $< $@

.venv/torch.txt: requirements/torch.txt | .venv/dev.txt
	$(INSTALL) --no-compile -r $<
	@cp $< $@

.venv/%.txt: requirements/%.txt pyproject.toml .venv/python-version
	$(INSTALL) --no-compile -r $< -e .
	@cp $< $@

# GitHub's published API schemas, which the tests' fake GitHub is validated against.
$(SCHEMAS):
	mkdir -p $(@D)
	cd $(@D) && npm pack --silent @octokit/openapi@24.0.0 @octokit/graphql-schema@16.0.0 \
	 && tar xzf octokit-openapi-*.tgz --strip-components=2 package/generated/api.github.com.json \
	 && tar xzmf octokit-graphql-*.tgz --strip-components=1 package/schema.graphql && rm *.tgz
