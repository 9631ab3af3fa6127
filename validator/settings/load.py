"""Build targets from `acf-gate.toml` and the flags or action inputs that override it."""

import difflib
import posixpath
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

from validator.errors import GateError
from validator.settings import matrix
from validator.settings.fields import REQUIRED_KEYS, SPECS, Settings, Target, parse_value
from validator.settings.variants import require_distinct_platforms

CONFIG_NAME = "acf-gate.toml"
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True)
class Options:
    """The arguments of an entry point that select and override settings."""

    overrides: Mapping[str, Any] = field(default_factory=dict)
    config: str = ""
    targets: Sequence[str] = ()
    before_search: bool = False  # `candidates` has a default even without a target table

    @property
    def config_path(self) -> str:
        """The path of the settings file, relative to the repository root."""
        return posixpath.normpath(self.config or CONFIG_NAME)


# Each setting's unparsed value and, for error messages, its source.
type _Entries = dict[str, tuple[Any, str]]


def load_targets(root: Path, options: Options) -> list[Target]:
    """Return every target of the repository at `root`, selected or not."""
    path = root / options.config_path
    if options.config and not path.is_file():
        cause = f"There is no file {options.config}."
        raise GateError("config-not-found", cause, "Correct `config`.")
    return parse_targets(path.read_bytes() if path.is_file() else b"", options)


def select_targets(targets: list[Target], options: Options) -> list[Target]:
    """Return the `targets` that `options` names, or all if it names none."""
    names = dict.fromkeys(name for target in targets for name in (target.name, target.kernel))
    for name in options.targets:
        if name not in names:
            remedy = _suggest_match(name, names)
            raise GateError("unknown-target", f"There is no target `{name}`.", remedy)
    return [target for target in targets if _is_selected(target.name, options)]


def _is_selected(name: str, options: Options) -> bool:
    kernel = name.partition("/")[0]
    return not options.targets or name in options.targets or kernel in options.targets


def parse_targets(data: bytes, options: Options) -> list[Target]:
    """Return every target in the TOML `data`. Overrides apply only to the selected ones."""
    document = _parse_toml(data, options.config_path)
    has_default_candidates = options.before_search or bool(document.get("targets"))
    overrides = _read_entries(options.overrides, "as given")
    declarations = list(_iter_declarations(document, overrides, options))
    targets = []
    for name, entries, combination in declarations:
        # An unselected target takes only the required settings that it lacks.
        defaults = {key: overrides[key] for key in REQUIRED_KEYS if key in overrides}
        if has_default_candidates:
            # All variants' files are in one directory, which is their default `output-dir`.
            path = f"tuning/{name}.csv" if "/" in name else f"tuning/{name}/results.csv"
            defaults["candidates"] = (path, "by default")
        entries = defaults | entries | (overrides if _is_selected(name, options) else {})
        targets.append(_create_target(name, entries, combination, len(declarations) == 1))
    for _, group in groupby(targets, key=lambda target: target.kernel):
        _require_common_directory(variants := list(group))
        require_distinct_platforms(variants)
    targets = list(_separate_default_directories(targets))
    _require_distinct_directories(targets)
    return targets


def parse_settings(values: Mapping[str, Any]) -> Settings:
    """Return the settings that the flags `values` give without a file."""
    return _create_target("flags", _read_entries(values, "as given"), {}, is_only=True).settings


def _parse_toml(data: bytes, path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        cause, remedy = f"{path} is not UTF-8 text.", "Save it as UTF-8."
    except tomllib.TOMLDecodeError as error:
        cause = f"{path} is not valid TOML: {error}."
        remedy = "Put text and percentages in straight quotes, and resolve any merge conflict."
    raise GateError("invalid-config", cause, remedy)


def _iter_declarations(
    document: dict[str, Any], overrides: _Entries, options: Options
) -> Iterator[tuple[str, _Entries, matrix.Combination]]:
    """Yield the name, entries and matrix values of each variant of each target."""
    path = options.config_path
    tables = _require_tables(document.pop("targets", {}), "targets", path)
    shared_variants = _read_variants(document.pop("variants", {}), "variants", path)
    shared = _read_entries(document, f"in {path}")
    if not tables:
        candidates = (shared | overrides).get("candidates", ("", ""))
        file = PurePosixPath(parse_value("candidates", *candidates))
        name = next(iter(options.targets), sanitize_name(file.parent.name or file.stem))
        tables = {name.partition("/")[0] if shared_variants else name: {}}
    else:
        for template in tables:
            require_name(matrix.PLACEHOLDER.sub("x", template))
    kernels: set[str] = set()
    target_count = 0
    for template, table in tables.items():
        label = f"targets.{template}" if NAME.fullmatch(template) else f'targets."{template}"'
        axes = table.pop("matrix", {})
        variants = _merge_variants(shared_variants, table.pop("variants", {}), label, path)
        entries = shared | _read_entries(table, f"in [{label}]")
        by_suffix = {f"/{name}": entries | own for name, own in variants.items()} or {"": entries}
        used_keys = matrix.find_keys(
            value for group in (*by_suffix.values(), overrides) for value, _ in group.values()
        )
        combinations = matrix.expand_matrix(axes, template, used_keys)
        target_count += len(combinations) * len(by_suffix)
        matrix.require_target_count(target_count)
        for combination in combinations:
            kernel = matrix.substitute_name(template, combination)
            if kernel in kernels:
                raise GateError(
                    "duplicate-target",
                    f"[{label}] declares a second target named `{kernel}`.",
                    "Put each `matrix` key in the name, as {key}, and remove repeated values.",
                )
            kernels.add(kernel)
            for suffix, merged in by_suffix.items():
                yield kernel + suffix, merged, combination


def _merge_variants(
    shared: dict[str, _Entries], value: Any, label: str, path: str
) -> dict[str, _Entries]:
    """Return a target's variants. Its `variants` value selects from `shared`, or extends it."""
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        own = _read_variants(value, f"{label}.variants", path)
        return {name: shared.get(name, {}) | own.get(name, {}) for name in shared | own}
    for name in value:
        if name not in shared:
            raise GateError(
                "invalid-setting",
                f"`variants` in [{label}] lists `{name}`, which {path} does not declare.",
                f"Add [variants.{name}], or correct the name.",
            )
    return {name: shared[name] for name in value}


def _read_variants(value: Any, label: str, path: str) -> dict[str, _Entries]:
    return {
        require_name(name): _read_entries(table, f"in [{label}.{name}]")
        for name, table in _require_tables(value, label, path).items()
    }


def _require_tables(value: Any, label: str, path: str) -> dict[str, dict[str, Any]]:
    if not isinstance(value, dict) or not all(isinstance(item, dict) for item in value.values()):
        cause = f"`{label}` in {path} is not a set of tables."
        raise GateError("invalid-setting", cause, f"Write [{label}.NAME].")
    return value


def _read_entries(table: Mapping[str, Any], source: str) -> _Entries:
    """Return the settings of `table`. Validate those without placeholders, even if overridden."""
    for key, value in table.items():
        if key not in SPECS:
            remedy = _suggest_match(key, [*SPECS, "targets", "variants", "matrix"])
            if key == "matrix":
                remedy = 'Put it directly in a target table, such as [targets."gemm-{size}"].'
            raise GateError("unknown-setting", f"`{key}` {source} is not a setting.", remedy)
        if not matrix.find_keys([value]):
            parse_value(key, value, source)
    return {key: (value, source) for key, value in table.items()}


def _suggest_match(word: str, choices: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0)
    return f"Did you mean `{nearest[0]}`?"


def require_name(name: str) -> str:
    """Return `name`. Raise unless it is a valid name of a target, variant or job."""
    if not NAME.fullmatch(name):
        remedy = "Use up to 64 letters, digits, dots, `-` and `_`."
        raise GateError("invalid-setting", f"{name!r} is not a valid name.", remedy)
    return name


def sanitize_name(text: str) -> str:
    """Return a valid name that resembles `text`."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-._")[:64] or "kernel"


def _create_target(
    name: str, entries: _Entries, combination: matrix.Combination, is_only: bool
) -> Target:
    kernel, _, variant = name.partition("/")
    require_name(kernel)
    if variant:
        require_name(variant)
    values = {
        key: parse_value(key, matrix.substitute_setting(key, value, combination), source)
        for key, (value, source) in entries.items()
    }
    table = f"targets.{kernel}.variants.{variant}" if variant else f"targets.{kernel}"
    for key in REQUIRED_KEYS:
        if not values.get(key):
            raise GateError(
                "missing-setting",
                f"`{key}` is not set. {SPECS[key].help}.",
                f"Set it in {CONFIG_NAME}{'' if is_only else f' under [{table}]'}, with "
                f"--{key}, or as an action input. `acf-gate init` writes a first config.",
            )
    attributes = {key.replace("-", "_"): value for key, value in values.items()}
    settings = Settings(**attributes, variant=variant)
    if posixpath.isabs(path := settings.result_file) or path.partition("/")[0] in (".", ".."):
        remedy = "Give a path inside the repository."
        raise GateError("invalid-setting", f"`result-file` is {path}.", remedy)
    directory = settings.report_dir or "."
    return Target(name, settings, directory if is_only else posixpath.join(directory, name))


def _require_common_directory(variants: list[Target]) -> None:
    """Raise if the default directories of `variants` have different parents: a loader reads one."""
    defaults = [variant.settings for variant in variants if not variant.settings.output_dir]
    if len({posixpath.dirname(settings.published_directory) for settings in defaults}) > 1:
        raise GateError(
            "output-directory-conflict",
            f"The variants of {variants[0].kernel} have their candidates in different directories.",
            f"Set `output-dir` under [targets.{variants[0].kernel}].",
        )


def _separate_default_directories(targets: list[Target]) -> Iterator[Target]:
    """Yield `targets`, with a subdirectory for each kernel whose default `output-dir` collides."""
    counts = Counter(target.settings.published_directory for target in targets)
    kernels = {
        target.kernel for target in targets if counts[target.settings.published_directory] > 1
    }
    for target in targets:
        if target.kernel in kernels and not target.settings.output_dir:
            path = posixpath.join(posixpath.dirname(target.settings.candidates), target.kernel)
            target = replace(target, settings=replace(target.settings, output_dir=path))
        yield target


def _require_distinct_directories(targets: list[Target]) -> None:
    owners: dict[str, str] = {}
    for target in targets:
        directory = target.settings.published_directory
        if (owner := owners.setdefault(directory, target.name)) != target.name:
            raise GateError(
                "output-directory-conflict",
                f"{owner} and {target.name} would both publish to {directory}.",
                "Give each its own `output-dir`.",
            )
    reserved = {*owners, ".", ""}
    for target in targets:
        if target.report_dir in reserved or target.settings.report_dir in reserved:
            raise GateError(
                "output-directory-conflict",
                f"`report-dir` of {target.name} is the repository root or an `output-dir`.",
                "Give the reports their own directory: each run replaces its content.",
            )
