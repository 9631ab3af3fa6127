"""One target's settings. Flags, action inputs, the schema and the docs are generated from it."""

import posixpath
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

from validator.errors import GateError
from validator.settings.value_parsers import (
    DURATION,
    NAMES,
    PATH,
    PERCENT,
    REGEX,
    SCORE_LIMIT,
    SCORE_NAME,
    SWITCH,
    TEXT,
    TEXTS,
    TOLERANCE,
    ValueType,
    create_choice_type,
    create_integer_type,
    create_list_type,
)

CHECK_OUTPUTS, CHECK_BENCHMARK = "outputs", "benchmark"
INITIAL_ROW_COUNT, MAX_ROW_COUNT = 5, 60  # from replays of a modelled search
PRELOAD_AUTO, PRELOAD_NONE = "auto", "none"


@dataclass(frozen=True)
class SettingSpec:
    """The definition of one setting."""

    value_type: ValueType
    help: str
    default: Any  # MISSING if it is required
    default_text: str  # the default, as documentation shows it


def define_setting(
    value_type: ValueType, help: str, default: Any = None, default_text: str = "none"
) -> Any:
    """Return a `Settings` field. `default` is unparsed; `default_text` describes an empty one."""
    parsed = default if default in (None, MISSING) else value_type.parse(default)
    if default not in (None, ""):
        default_text = "required" if default is MISSING else str(default)
    spec = SettingSpec(value_type, help, parsed, default_text)
    return field(default=parsed, metadata={"spec": spec})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """One target's settings, parsed."""

    candidates: str = define_setting(
        PATH,
        "Results CSV, .acf file, directory of them, or booster-pack zip. In a target table, the "
        "default is tuning/NAME/results.csv",
        MISSING,
    )
    benchmark: str = define_setting(TEXT, "Command that times the kernel", MISSING)
    check: str = define_setting(
        TEXT,
        "Command that exits 0 when results are right; or `outputs` to compare the arrays saved in "
        "ACF_GATE_OUTPUTS with the baseline's; or `benchmark` if it fails by itself when wrong",
        MISSING,
    )
    setup: str = define_setting(
        TEXT, "Command run once, first, to install what the others need", ""
    )
    build: str = define_setting(
        TEXT,
        "Command that compiles the kernel ahead of time, in each arm's own copy of the tree",
        "",
    )
    sources: tuple[str, ...] = define_setting(
        TEXTS,
        "Globs whose change makes a published ACF due for a re-check",
        "",
        "all but documentation",
    )
    direction: tuple[str, ...] = define_setting(
        create_list_type(create_choice_type("min", "max")),
        "`min` or `max` for the CSV's scores (one for all, or one per objective), and for a "
        "benchmark value with no unit",
        "",
        "min",
    )
    threshold: float = define_setting(
        PERCENT, "Gain that the interval's lower end must exceed", "1%"
    )
    budget: float = define_setting(DURATION, "Time allowed for each target, after setup", "60 min")
    timeout: float = define_setting(DURATION, "Time allowed for each command", "10 min")
    score_regex: str | None = define_setting(
        REGEX,
        "Where a score is in the output: group 1, or named groups `value`, `case` and `unit`",
        default_text="`mean: X`",
    )
    result_unit: str = define_setting(TEXT, "Unit of values that do not state one", "")
    result_file: str = define_setting(
        PATH, "Repository path of a harness's result file, if it cannot be detected", ""
    )
    result_columns: tuple[str, ...] = define_setting(
        NAMES, "Columns of a table to compare", "", "those with a unit"
    )
    cases: tuple[str, ...] = define_setting(
        NAMES, "Names or globs of the cases to compare; a leading `!` leaves one out", "", "all"
    )
    holdout: tuple[str, ...] = define_setting(
        NAMES, "Names or globs of cases that take no part in selection, and must not regress", ""
    )
    trials_per_launch: int = define_setting(
        create_integer_type(1), "Trials per benchmark process, if it reports a single score", 1
    )
    gpu: tuple[str, ...] = define_setting(
        NAMES,
        "Names or globs of the GPUs that may run it, and that production may load it on",
        "",
        "the GPU that it passed on",
    )
    runs_on: tuple[str, ...] = define_setting(
        TEXTS, "Labels of the runner that measures it, in a job matrix", "", "the workflow's"
    )
    ptxas: str = define_setting(
        PATH,
        "The ptxas that applies the ACFs. An nvcc beside it builds every arm",
        "",
        "an installed one that accepts them",
    )
    kernels: tuple[str, ...] = define_setting(
        TEXTS,
        "Globs of the entry names of the kernels that an ACF may be bound to",
        "",
        "all that are timed and checked",
    )
    stage: str = define_setting(
        create_choice_type("ptxas", "nvcc"),
        "Compiler stage that the ACFs are for: ptxas or nvcc",
        "ptxas",
    )
    lock_clocks: bool = define_setting(
        SWITCH, "Lock the GPU's clocks for the run and reset them after; needs root", "false"
    )
    top: int | str = define_setting(
        create_integer_type(1, keyword="auto"),
        f"Distinct rows of a results CSV to re-measure. `auto` takes {INITIAL_ROW_COUNT}, and "
        f"up to {MAX_ROW_COUNT} if the search's ranking was mostly noise",
        "auto",
    )
    limits: tuple[str, ...] = define_setting(
        create_list_type(SCORE_LIMIT),
        "Bounds such as `score_2 <= 96`; rows outside them are not measured",
        "",
    )
    tie: float = define_setting(
        PERCENT, "Within this of the best, the published ACF wins, then `tie-break`", "0.5%"
    )
    tie_break: str | None = define_setting(
        SCORE_NAME, "Score column that decides a tie, such as score_2"
    )
    max_regression: float = define_setting(PERCENT, "Slowdown allowed on any one case", "2%")
    fail_on_regression: float | None = define_setting(
        PERCENT, "Confirmed slowdown of a pull request against its base that fails the check"
    )
    ideal: float = define_setting(
        PERCENT, "Lower bound of the gain above which a winner is labelled ideal", "3%"
    )
    soak: int = define_setting(
        create_integer_type(0),
        "Benchmark processes, and `check` commands, that a winner must pass in total",
        60,
    )
    warmup: int = define_setting(
        create_integer_type(50), "Warm-up trials before timing; 50 or more", 50
    )
    trials: int = define_setting(
        create_integer_type(100), "Trials on each side of the final comparison; 100 or more", 100
    )
    rtol: float | None = define_setting(
        TOLERANCE,
        "Relative difference allowed by check = outputs",
        default_text="by each array's type",
    )
    atol: float | None = define_setting(
        TOLERANCE,
        "Absolute difference allowed by check = outputs",
        default_text="by its type and values",
    )
    preload: tuple[str, ...] = define_setting(
        TEXTS,
        "Modules that a Python command finds already imported; `auto` picks known ones, and `none` "
        "starts every process without a fork server",
        PRELOAD_AUTO,
    )
    build_jobs: int | None = define_setting(
        create_integer_type(1), "Builds that may run at once", default_text="one per core"
    )
    seed: int | None = define_setting(
        create_integer_type(0),
        "Fixes the order of benchmark processes",
        default_text="random, recorded",
    )
    output_dir: str = define_setting(
        PATH, "Directory of the published files", "", "beside `candidates`"
    )
    report_dir: str = define_setting(
        PATH, "Directory of evidence and reports; never committed", ".acf-gate"
    )
    manifest: str = define_setting(TEXT, "Copied to the log", "")
    framework: str = define_setting(TEXT, "Copied to the log", "", "detected")
    input_shape: str = define_setting(TEXT, "Copied to the log", "")
    notes: str = define_setting(TEXT, "Copied to the log", "")
    variant: str = ""  # not a setting: the name of the variant's table

    @property
    def published_directory(self) -> str:
        """`output-dir`, or the directory of `candidates`; for a variant, its subdirectory."""
        directory = self.output_dir or posixpath.dirname(self.candidates)
        return posixpath.normpath(posixpath.join(directory, self.variant))

    @property
    def initial_row_count(self) -> int:
        """The number of rows of a results CSV that are always measured."""
        return self.top if isinstance(self.top, int) else INITIAL_ROW_COUNT

    @property
    def has_check_command(self) -> bool:
        """Whether `check` is a command of its own."""
        return self.check not in (CHECK_OUTPUTS, CHECK_BENCHMARK)

    def is_higher_better(self, objective: int = 0) -> bool:
        """Return whether `direction` is `max` for the search score with index `objective`."""
        return bool(self.direction) and self.direction[objective % len(self.direction)] == "max"

    def to_dict(self) -> dict[str, Any]:
        """Return the values by setting key."""
        return {key: getattr(self, entry.name) for key, entry in _FIELDS.items()}


# Each key is derived from its field's name, so those names are part of the user interface.
_FIELDS = {entry.name.replace("_", "-"): entry for entry in fields(Settings) if entry.metadata}
SPECS: dict[str, SettingSpec] = {key: entry.metadata["spec"] for key, entry in _FIELDS.items()}
REQUIRED_KEYS = [key for key, spec in SPECS.items() if spec.default is MISSING]


@dataclass(frozen=True)
class Target:
    """A named kernel to validate."""

    name: str
    settings: Settings
    report_dir: str  # this target's own part of `settings.report_dir`

    @property
    def kernel(self) -> str:
        """Its name for commands and the loader: `matmul`, for the variant `matmul/h100` too."""
        return self.name.partition("/")[0]

    def matches_name(self, name: str) -> bool:
        """Return whether `name` selects this target."""
        return name in (self.name, self.kernel)


def parse_value(key: str, value: Any, source: str) -> Any:
    """Return the parsed `value` of the setting `key`. Raise, naming `source`, if it is invalid."""
    try:
        return SPECS[key].value_type.parse(value)
    except ValueError as error:
        cause = f"`{key}` {source} is {value!r}, but {error}."
        raise GateError("invalid-setting", cause, "") from None


def format_flags(values: dict[str, Any]) -> list[str]:
    """Return the flags that reproduce `values`, which has the form of `Settings.to_dict`."""
    flags = []
    for key, spec in SPECS.items():
        if (value := values[key]) == spec.default:
            continue
        if spec.value_type is PERCENT:
            value = f"{100 * value:.10g}%"
        items = map(spec.value_type.escape, value or [""]) if isinstance(value, tuple) else [value]
        flags += [f"--{key}={item}" for item in items]
    return flags


def build_json_schema() -> dict[str, Any]:
    """Return the JSON Schema of `acf-gate.toml`."""

    def create_table_schema(properties: dict[str, Any]) -> dict[str, Any]:
        return {"type": "object", "properties": properties, "additionalProperties": False}

    def create_map_schema(value_schema: dict[str, Any]) -> dict[str, Any]:
        return {"type": "object", "additionalProperties": value_schema}

    placeholder = {"$ref": "#/definitions/placeholder"}
    settings = {}
    for key, spec in SPECS.items():
        schema = spec.value_type.schema
        if schema != TEXT.schema:
            schema = {"anyOf": [*schema.get("anyOf", [schema]), placeholder]}
        settings[key] = {"description": spec.help} | schema
    references = {key: {"$ref": f"#/definitions/settings/properties/{key}"} for key in SPECS}
    variants = create_map_schema({"$ref": "#/definitions/settings"})
    values = {"type": "array", "minItems": 1, "items": {"type": ["string", "number", "boolean"]}}
    matrix = {"description": "One target for each combination of values, which replace `{key}`"}
    target = {
        "variants": {"anyOf": [variants, {"type": "array", "items": {"type": "string"}}]},
        "matrix": matrix | create_map_schema(values),
    }
    targets = create_map_schema(create_table_schema(references | target))
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "acf-gate.toml",
        **create_table_schema(references | {"variants": variants, "targets": targets}),
        "definitions": {
            "settings": create_table_schema(settings),
            "placeholder": {"type": "string", "pattern": r"\{[A-Za-z_][A-Za-z0-9_-]*\}"},
        },
    }
