"""The cases that the baseline reports. Every later benchmark process is aligned to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from validator.model.samples import Case, Floats
from validator.readers import selection
from validator.readers.case_names import abbreviate_names, format_name_list, mask_names, mask_text
from validator.readers.direction import resolve_unit_and_direction
from validator.readers.errors import (
    BadOutputError,
    HarnessError,
    MissingCaseError,
    NoSamplesError,
    WrongResultError,
)
from validator.readers.reading import Reading, format_subject
from validator.readers.units import get_conversion_factor, is_time_or_rate
from validator.readers.workloads import WorkloadMatcher
from validator.settings.fields import Settings

MAX_CASES = 10_000  # five times the largest count that the benchmarks measure
MIN_VALUE, MAX_VALUE = 1e-100, 1e100  # so that sums and squares stay finite


@dataclass(frozen=True)
class AlignedSamples:
    """The samples of one process, concatenated: `sample_counts[i]` values for case i."""

    trial_count: int
    sample_counts: tuple[int, ...]
    samples: Floats


class CaseSet:
    """The cases to compare, as the baseline's first process and the settings define them.

    Cases are matched by the names that the benchmark printed. Only the masked names, in `cases`
    and `notes`, may reach a report.
    """

    def __init__(self, baseline: list[Reading], settings: Settings, from_file: bool) -> None:
        self._settings, self.from_file = settings, from_file
        self._matcher = WorkloadMatcher(baseline)
        self._masked_names = mask_names({reading.name for reading in baseline})
        reported = {reading.name for reading in baseline if not reading.is_auxiliary}
        selected = selection.select_cases(reported, settings.cases) if reported else set()
        self._excluded = self._masked_names.keys() - selected
        self._failing = {
            reading.name for reading in baseline if isinstance(reading.error, HarnessError)
        }
        timed = self._index_timed_readings(baseline)
        if len(timed) > MAX_CASES:
            raise BadOutputError(f"It reports {len(timed):,} cases; the limit is {MAX_CASES:,}.")
        if not timed:
            skipped = f": it skipped {format_name_list(sorted(selected))}" if selected else ""
            raise BadOutputError(f"The benchmark timed no case{skipped}.")
        names = sorted(timed)
        held_out = selection.select_held_out(names, settings.holdout)
        self.cases = tuple(self._build_case(timed[name], name in held_out) for name in names)
        self.printed_values = tuple(timed[name].printed_value for name in names)
        self._units = {name: timed[name].unit for name in names}
        self.notes = self._build_notes(baseline, reported)

    def align_samples(self, readings: list[Reading]) -> AlignedSamples:
        """Return the samples of `readings` in the baseline's order and units, or raise."""
        timed = self._index_timed_readings(self._matcher.rename_to_baseline(readings))
        rows, trial_counts, default_count = [], [], self._settings.trials_per_launch
        for name, unit in self._units.items():
            reading = timed.pop(name, None)
            if reading is None or reading.values is None:
                raise self._build_missing_case_error(name, timed)
            values = reading.values if reading.unit == unit else self._convert_values(reading, unit)
            rows.append(values)
            count = default_count if len(values) == 1 else len(values)
            trial_counts.append(reading.trial_count or count)
        if extra := selection.select_names(timed, self._settings.cases):
            raise MissingCaseError(
                f"It reports the case {min(extra)}, which the baseline does not."
            )
        samples = list(chain.from_iterable(rows))
        if not (all(rows) and _are_valid_samples(samples)):
            for case, values in zip(self.cases, rows, strict=True):
                _require_valid_samples(case.name, values)
            empty = next(case for case, values in zip(self.cases, rows, strict=True) if not values)
            raise NoSamplesError(f"{format_subject(empty.name)} has no samples.")
        return AlignedSamples(min(trial_counts), tuple(map(len, rows)), Floats(samples))

    def _build_case(self, reading: Reading, held_out: bool) -> Case:
        unit, higher_is_better = resolve_unit_and_direction(reading, self._settings)
        name = self._masked_names[reading.name]
        return Case(name, mask_text(unit), higher_is_better, held_out, is_time_or_rate(unit))

    def _build_notes(self, baseline: list[Reading], reported: set[str]) -> list[str]:
        """Return notes that name every case that is not compared, with the reason."""
        notes = list(dict.fromkeys(mask_text(reading.note) for reading in baseline if reading.note))
        skipped = {reading.name for reading in baseline if reading.values is None}
        names_by_reason = {
            "Skipped by the harness, and left out": skipped - self._excluded,
            "Left out by `cases`": reported & self._excluded,
            "Not compared, and failing with no ACF too": self._failing,
            "In `cases`, but leaving nothing out": {
                glob
                for glob in self._settings.cases
                if glob.startswith("!") and not selection.match_names(reported, glob[1:].strip())
            },
        }
        abbreviations = abbreviate_names([self._masked_names[name] for name in reported])
        for reason, names in names_by_reason.items():
            masked = (self._masked_names.get(name) or mask_text(name) for name in sorted(names))
            if text := format_name_list([abbreviations.get(name, name) for name in masked]):
                notes.append(f"{reason}: {text}.")
        return notes

    def _build_missing_case_error(self, name: str, timed: dict[str, Reading]) -> MissingCaseError:
        message = (
            f"It skips or omits the case {self._masked_names[name] or '(unnamed)'}, "
            "which the baseline reports."
        )
        if unknown := timed.keys() - self._masked_names.keys():
            message += (
                f" It reports {min(unknown)} instead. If that is the same workload, remove from "
                "the name what differs between processes, or use a unit such as `ms/iter` if "
                "that is an iteration count."
            )
        return MissingCaseError(message)

    def _index_timed_readings(self, readings: list[Reading]) -> dict[str, Reading]:
        """Return the readings to compare, by name. Raise the most severe error among them."""
        timed: dict[str, Reading] = {}
        errors = []
        for reading in readings:
            is_selected = not reading.is_auxiliary and reading.name not in self._excluded
            if reading.error:
                # An excluded case must not start to fail either: the ACF may apply to it.
                is_failure = isinstance(reading.error, HarnessError)
                if is_selected or (is_failure and reading.name not in self._failing):
                    errors.append(reading.error)
            elif is_selected and reading.values is not None:
                if reading.name in timed:
                    raise BadOutputError(
                        f"The case {reading.name or '(unnamed)'} is reported twice. "
                        "Give each case a unique name."
                    )
                timed[reading.name] = reading
        # A wrong result is the most severe, and a lack of samples, which is retried, the least.
        errors.sort(key=lambda error: isinstance(error, NoSamplesError))
        if errors:
            raise next((error for error in errors if type(error) is WrongResultError), errors[0])
        return timed

    def _convert_values(self, reading: Reading, baseline_unit: str) -> list[float]:
        actual = reading.unit or self._settings.result_unit
        expected = baseline_unit or self._settings.result_unit
        factor = get_conversion_factor(actual, expected)
        if factor is None:
            raise BadOutputError(
                f"It reports {actual or 'no unit'} where the baseline reports "
                f"{expected or 'no unit'}, and the two cannot be converted."
            )
        _require_valid_samples(reading.name, reading.values or ())
        return [value * factor for value in reading.values or ()]


def _are_valid_samples(values: list[float]) -> bool:
    """Return whether all `values` are finite and positive. Built-ins are faster than a loop."""
    return (
        set(map(type, values)) <= {int, float}
        and MIN_VALUE < min(values) <= max(values) < MAX_VALUE
        and sum(values) > 0  # false if a value is NaN
    )


def _require_valid_samples(case_name: str, values: Sequence[float]) -> None:
    for value in values:
        if not _are_valid_samples([value]):
            raise BadOutputError(
                f"{format_subject(case_name)} reports {value!r:.40}, "
                "which is not a finite number above zero."
            )
