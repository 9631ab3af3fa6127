"""Generate files from the settings model and the templates. A test checks they are current."""

import json
from pathlib import Path

from validator.action import OUTPUTS, OWN_INPUTS
from validator.settings.fields import SPECS, build_json_schema
from validator.settings.matrix import MAX_TARGETS
from validator.system.templating import read_template

ROOT = Path(__file__).parent.parent
NOTICE = "Made by `make generate`, from validator/settings/fields.py."
CONTAINER = """\
runs:
  using: docker
  image: Dockerfile
branding:
  icon: check-circle
  color: green
"""
NATIVE = """\
runs:
  using: composite
  steps:
    - id: find
      shell: bash
      run: echo "path=$(bash "$GITHUB_ACTION_PATH/find-python.sh" 2>/dev/null)" >>"$GITHUB_OUTPUT"
    - id: install
      if: steps.find.outputs.path == ''
      uses: actions/setup-python@v7
      with:
        python-version: "PYTHON_VERSION"
        update-environment: false # commands keep the job's own Python
    - id: gate
      shell: bash
      env:
        ACF_GATE_INPUTS: ${{ toJSON(inputs) }}
        ACF_GATE_PYTHON: ${{ steps.find.outputs.path || steps.install.outputs.python-path }}
        ACF_GATE_TOKEN: ${{ inputs.github-token }}
      # With exec, the runner's signals reach the gate itself.
      run: exec bash "$GITHUB_ACTION_PATH/start.sh"
""".replace("PYTHON_VERSION", (ROOT / ".python-version").read_text().strip())
# Each heading, by the first setting of its section.
HEADINGS = {
    "candidates": "What most projects need",
    "score-regex": "Reading results",
    "gpu": "GPUs and compilers",
    "top": "Selection and confirmation",
    "preload": "Running and recording",
}
SETTINGS_PAGE = """\
<!-- {notice} -->
# Settings

Each setting is a key in `acf-gate.toml`, a flag and an action input, all of one name. Flags and
inputs win over the file, so one kernel needs no file. Keys above the first table apply to all
targets. Paths are from the repository root.

```toml
threshold = "2%"

[targets.matmul]
candidates = "tuning/matmul/results.csv"
benchmark = "python bench/matmul.py"
check = "pytest -q tests/test_matmul.py"
sources = ["kernels/matmul.py"]
```

- A percentage needs its sign: `"1%"`. A time is seconds, or has a unit: `"90s"`, `"10 min"`.
- A list is a TOML array, a repeated flag, or an input with one item a line. In a string, flag or
  input, commas also separate items and `\\,` is a literal comma, except in `cases`, `holdout`,
  `result-columns` and `gpu`. An array's items are never split at commas.
- Targets whose default `output-dir` would be the same each get the subdirectory `NAME` in it.
- `sources` takes the patterns of `.gitignore`. Documentation means `*.md`, `*.rst`, `*.adoc`,
  text and images in `doc/` and `docs/`, `CODEOWNERS`, and names that start with README,
  CHANGELOG, LICENSE or NOTICE.
- With several targets, each one's reports go to `report-dir/NAME`.
- For completion in an editor, save `acf-gate schema` as `acf-gate.schema.json` and start the file
  with `#:schema ./acf-gate.schema.json`.
{settings}

## Many targets

This file declares six targets, from `gemm-128/h100` to `gemm-512/b200`:

```toml
check = "pytest -q tests/test_gemm.py"

[variants.h100]
gpu = "NVIDIA H100*"

[variants.b200]
gpu = "NVIDIA B200"

[targets."gemm-{{size}}"]
matrix = {{ size = [128, 256, 512] }}
benchmark = "python bench.py {{size}}"
```

- `matrix` goes in a target table, and declares one target for each combination of its values.
  A file may declare up to {max_targets:,} targets, counting variants.
- `{{key}}` is replaced in the target's name and in every setting, including top-level settings,
  variants, flags and inputs. Other braces, and `${{key}}`, are left as they are.
- A value stays literal text: it is quoted in commands and escaped in `score-regex`. In a name,
  `-` replaces the characters that a name cannot have. A command that evaluates its arguments
  again, such as `bash -c` or `eval`, should get the value through a variable.
- An unused key, a placeholder in the name that is not a key, and a repeated name are errors.
- Top-level `[variants.NAME]` tables apply to every target. In a target table, `variants = ["h100"]`
  selects some and `variants = []` none; `[targets.NAME.variants.VARIANT]` extends or adds one.
- The precedence, from lowest to highest, is: top-level settings, the target, the top-level
  variant, the target's own variant, then flags and inputs.
- `candidates` defaults to `tuning/NAME/results.csv`, or `tuning/NAME/VARIANT.csv` for a variant.

## The action's own inputs

| Input | Meaning |
|---|---|
{inputs}

## The action's outputs

| Output | Meaning |
|---|---|
{outputs}
"""


def render_action(name: str, description: str, runs: str) -> str:
    inputs = OWN_INPUTS | {key: f"{spec.help} ({spec.default_text})" for key, spec in SPECS.items()}
    lines = [f"# {NOTICE}", f"name: {name}", f"description: {description}", "inputs:"]
    # No setting has a default here, which would override acf-gate.toml.
    for key, text in inputs.items():
        lines += [f"  {key}:", f"    description: {json.dumps(text)}"]
        if key == "github-token":
            lines.append("    default: ${{ github.token }}")
    lines.append("outputs:")
    for key, text in OUTPUTS.items():
        lines += [f"  {key}:", f"    description: {json.dumps(text)}"]
        if runs == NATIVE:
            lines.append(f"    value: ${{{{ steps.gate.outputs.{key} }}}}")
    return "\n".join([*lines, runs])


def render_table(rows: dict[str, str]) -> str:
    return "\n".join(f"| `{key}` | {text} |" for key, text in rows.items())


def render_settings_tables() -> str:
    lines = []
    for key, spec in SPECS.items():
        if key in HEADINGS:
            lines += [
                "",
                f"## {HEADINGS[key]}",
                "",
                "| Setting | Default | Meaning |",
                "|---|---|---|",
            ]
        lines.append(render_table({key: f"{spec.default_text} | {spec.help}"}))
    return "\n".join(lines)


def generate_files() -> dict[str, str]:
    description = (
        "Re-measure the winners of a GPU compiler-tuning search, and commit only real gains"
    )
    copies = {
        "examples/cuda/.github/workflows/acf-gate.yml": "init/workflow.yml",
        "examples/triton/.github/workflows/acf-gate.yml": "init/workflow.yml",
        "examples/library/.github/workflows/acf-gate.yml": "init/workflow.yml",
        "examples/library/.github/workflows/acf-gate-retune.yml": "init/retune.yml",
        "examples/library/rowops/acf_loader.py": "acf_loader.py",
        "examples/matrix.yml": "init/matrix.yml",
        "examples/triton/acf_loader.py": "acf_loader.py",
    }
    return {
        **{path: read_template(name) for path, name in copies.items()},
        "action.yml": render_action("acf-gate", description, CONTAINER),
        "native/action.yml": render_action(
            "acf-gate (native)", f"{description}, with no container", NATIVE
        ),
        "acf-gate.schema.json": json.dumps(build_json_schema(), indent=2) + "\n",
        "docs/reference/settings.md": SETTINGS_PAGE.format(
            notice=NOTICE,
            max_targets=MAX_TARGETS,
            settings=render_settings_tables(),
            inputs=render_table(OWN_INPUTS),
            outputs=render_table(OUTPUTS),
        ),
    }


if __name__ == "__main__":
    for name, text in generate_files().items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(text)
