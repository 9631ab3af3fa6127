"""Create, write and read `evidence.json`, which holds the data to verify a verdict."""

import secrets
import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from validator import __version__
from validator.model.evidence import Evidence, Workload
from validator.model.rules import Rules
from validator.redact import redact_secrets
from validator.schema.evidence import VERSION, decode_evidence, encode_evidence
from validator.settings.fields import Settings, Target, format_flags
from validator.system.files import MIB, read_bounded, write_atomically

MAX_EVIDENCE_BYTES = 2048 * MIB


def create_rules(settings: Settings, attempt: int = 1, recheck: bool = False) -> Rules:
    """Return the rules of a run. Without a `seed` in `settings`, each call draws a new one."""
    tie_break = int(settings.tie_break.removeprefix("score_")) - 1 if settings.tie_break else None
    return Rules(
        threshold=settings.threshold,
        ideal=settings.ideal,
        max_regression=settings.max_regression,
        tie=settings.tie,
        warmup=settings.warmup,
        trials=settings.trials,
        budget=settings.budget,
        seed=secrets.randbits(32) if settings.seed is None else settings.seed,
        attempt=attempt,
        recheck=recheck,
        soak=settings.soak,
        tie_break=tie_break,
        tie_break_higher=tie_break is not None and settings.is_higher_better(tie_break),
    )


def create_evidence(target: Target, attempt: int = 1, recheck: bool = False) -> Evidence:
    """Return the initial evidence of a run of `target`, with every setting redacted."""
    rules = create_rules(target.settings, attempt, recheck)
    values = {key: _redact_value(value) for key, value in target.settings.to_dict().items()}
    command = ["acf-gate", "run", "--target", target.name, *(["--recheck"] if recheck else [])]
    workload = Workload(
        candidates=values["candidates"],
        benchmark=values["benchmark"],
        check=values["check"],
        stage=values["stage"],
        manifest=values["manifest"],
        framework=values["framework"],
        input_shape=values["input-shape"],
        notes=values["notes"],
        gpus=values["gpu"],
        reproduce_command=shlex.join([*command, *format_flags(values | {"seed": rules.seed})]),
    )
    started = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return Evidence(VERSION, __version__, target.name, started, values, rules, workload)


def _redact_value(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_redact_value, value))
    return redact_secrets(value) if isinstance(value, str) else value


def write_evidence(path: Path, evidence: Evidence) -> None:
    """Write `evidence` to `path` atomically."""
    write_atomically(path, encode_evidence(evidence))


def read_evidence(path: Path) -> Evidence:
    """Return the evidence at `path`, of any known version, without verifying its verdict."""
    return decode_evidence(read_bounded(path, MAX_EVIDENCE_BYTES, str(path)), str(path))
