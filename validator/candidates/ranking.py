"""Select the rows of a results CSV to re-measure. Its scores decide nothing else."""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, groupby
from pathlib import Path
from statistics import correlation, median

import numpy as np

from validator.candidates import pareto
from validator.candidates.params import UnusableParamsError
from validator.candidates.results_csv import ResultsCsv, Row, Scores
from validator.errors import GateError
from validator.model.arms import Candidate, CandidateSet
from validator.settings.fields import MAX_ROW_COUNT, Settings

FAILURE_PENALTY = 1e10  # minimising searches use scores from here up to mark a failure
COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
MAX_SHOWN_POINTS = 200  # of a Pareto front: enough to draw its shape
MAX_SHOWN_LINES = 10
# Scores rise if Spearman's rho is at least moderate, and this many standard errors above zero.
RISING_RHO, RISING_Z = 0.3, 3


def select_best_rows(path: Path, settings: Settings) -> CandidateSet:
    """Return the best `settings.top` distinct rows of `path`, ranked as CompileIQ ranks them."""
    with path.open("rb", buffering=2**18) as file:
        return _RowSelector(ResultsCsv(file, settings.candidates), settings).select_candidates()


class _RowSelector:
    """Ranks the rows of one CSV, and counts those that it skips."""

    def __init__(self, table: ResultsCsv, settings: Settings) -> None:
        self._table, self._settings = table, settings
        _require_known_scores(settings, table.objective_count)
        self._signs = [
            -1 if settings.is_higher_better(index) else 1 for index in range(table.objective_count)
        ]
        self._rows = list(table.iter_rows())
        # Each machine has its own baseline, so only normalised scores compare across machines.
        self._is_normalized = any(
            _are_finite(row.normalized_scores) for row in self._rows if not row.is_baseline
        )
        self._skip_counts: Counter[str] = Counter()
        self._unusable_reasons: dict[int, str] = {}  # by line
        self._notes: list[str] = []
        sentinels = _find_failure_sentinels(row.scores[0] for row in self._rows)
        valid = [row for row in self._rows if self._accept_row(row, sentinels)]
        self._baseline = median([row.scores[0] for row in valid if row.is_baseline] or [math.nan])
        self._costs = {row: self._compute_cost(row) for row in valid if not row.is_baseline}

    def _accept_row(self, row: Row, sentinels: set[float]) -> bool:
        """Return whether `row` has usable scores. Count the reason if not."""
        score = row.scores[0]
        if not _are_finite(row.scores):
            reason = "failed in the search"
        elif self._signs[0] > 0 and score >= FAILURE_PENALTY:
            reason = f"with a score of {FAILURE_PENALTY:g} or more, which marks a failure"
        elif score in sentinels:
            reason = f"with a score of {score:g}, taken to mark a failure"
        elif self._is_normalized and not (row.is_baseline or _are_finite(row.normalized_scores)):
            reason = "with no normalised score"
        else:
            return True
        self._skip_counts[reason] += 1
        return False

    def _compute_cost(self, row: Row) -> Scores:
        scores = row.normalized_scores if self._is_normalized else row.scores
        return tuple(map(operator.mul, scores, self._signs, strict=False))

    def select_candidates(self) -> CandidateSet:
        """Return the candidates to measure, with notes on the skipped rows."""
        settings, costs = self._settings, self._costs
        if not settings.direction:
            _reject_rising_scores(costs, settings.candidates)
        rows = sorted(costs, key=costs.__getitem__)
        for name, symbol, bound in map(str.split, settings.limits):
            index, compare = int(name.removeprefix("score_")) - 1, COMPARISONS[symbol]
            rows = [row for row in rows if compare(row.scores[index], float(bound))]
        self._skip_counts["outside `limits`"] = len(costs) - len(rows)
        count = settings.initial_row_count
        if self._table.objective_count > 1:
            selected, front = self._select_from_front(rows, count)
        else:
            front, limit = [], count if settings.top == count else MAX_ROW_COUNT
            selected = self._select_distinct(rows, limit)
            selected[count:] = [item.replace_arm(is_deferred=True) for item in selected[count:]]
        notes = (*self._notes, *self._describe_skipped_rows())
        if not selected:
            raise GateError(
                "no-candidates",
                f"{settings.candidates} has no valid candidate: {len(costs)} of its "
                f"{len(self._rows)} rows have usable scores. {' '.join(notes)}".strip(),
                "Check that the search ran to its end and that its objective returns numbers.",
            )
        return CandidateSet(tuple(selected), notes, tuple(front))

    def _describe_skipped_rows(self) -> Iterator[str]:
        if skipped := +self._skip_counts:
            counts = "; ".join(f"{number:,} {reason}" for reason, number in skipped.most_common())
            yield f"Skipped {skipped.total():,} of {len(self._rows):,} rows: {counts}."
        lines_by_reason = defaultdict(list)
        for line, reason in sorted(self._unusable_reasons.items()):
            lines_by_reason[reason].append(str(line))
        for reason, lines in lines_by_reason.items():
            omitted_count = len(lines[MAX_SHOWN_LINES:])
            suffix = f" and {omitted_count:,} more" if omitted_count else ""
            yield f"Left out line {', '.join(lines[:MAX_SHOWN_LINES])}{suffix}: {reason}."

    def _select_from_front(
        self, rows: list[Row], count: int
    ) -> tuple[list[Candidate], list[Scores]]:
        """Return up to `count` candidates, and the scores of the front to plot."""
        if not rows:
            return [], []
        groups = {cost: list(tied) for cost, tied in groupby(rows, self._costs.__getitem__)}
        front = pareto.compute_front(np.array(list(groups)))

        def select_groups(count: int) -> list[list[Row]]:
            return [groups[tuple(point)] for point in pareto.select_spread_points(front, count)]

        front_rows = list(chain(*select_groups(count)))
        selected = self._select_distinct(front_rows, count)
        if any(row.line in self._unusable_reasons for row in front_rows):
            # Where one row is unusable, thousands may be, and each would cost a new front.
            return self._select_from_front(list(filter(self._load_candidate, rows)), count)
        if len(front) > count:
            self._notes.append(
                f"The Pareto front has {len(front)} points. `top` keeps {count}: "
                "the best of each score, then those farthest from the ones already kept."
            )
        shown_groups = select_groups(MAX_SHOWN_POINTS)
        return selected, sorted(min(row.scores for row in group) for group in shown_groups)

    def _select_distinct(self, rows: Iterable[Row], max_count: int) -> list[Candidate]:
        """Return the first `max_count` distinct candidates. Ties go by hash, not by row order."""
        selected: dict[str, Candidate] = {}
        for _, tied in groupby(rows, self._costs.__getitem__):
            remaining_count = max_count - len(selected)
            if not remaining_count:
                break
            best: dict[str, Candidate] = {}
            for candidate in filter(None, map(self._load_candidate, tied)):
                if candidate.arm.id not in selected:
                    best.setdefault(candidate.arm.id, candidate)
                if len(best) > remaining_count:
                    del best[max(best)]
            selected |= dict(sorted(best.items()))
        return list(selected.values())

    def _load_candidate(self, row: Row) -> Candidate | None:
        try:
            acf, knobs = self._table.read_params(row)
        except UnusableParamsError as reason:
            self._unusable_reasons[row.line] = str(reason)
            return None
        ratio = row.normalized_scores[0]
        if math.isnan(ratio) and self._baseline > 0:
            ratio = row.scores[0] / self._baseline
        claimed_gain = ratio ** -self._signs[0] - 1 if 1e-9 < ratio < 1e9 else None
        label = f"line {row.line}"
        return Candidate.create(acf, knobs, label, scores=row.scores, claimed_gain=claimed_gain)


def _require_known_scores(settings: Settings, count: int) -> None:
    columns = [f"score_{index + 1}" for index in range(count)]
    names = [*(limit.split()[0] for limit in settings.limits), settings.tie_break]
    unknown = next((name for name in names if name and name not in columns), None)
    if unknown or len(settings.direction) not in (0, 1, count):
        raise GateError(
            "unknown-score-column",
            f"{settings.candidates} has the scores {', '.join(columns)}.",
            f"`limits` or `tie-break` names {unknown}: correct it."
            if unknown
            else "Give one `direction` for all, or one for each.",
        )


def _are_finite(scores: Scores) -> bool:
    return all(map(math.isfinite, scores))


def _find_failure_sentinels(all_scores: Iterable[float]) -> set[float]:
    """Return the scores that mark a failure: a single negative value, or 0 among times.

    Among integers, 0 is a valid count, such as of spills.
    """
    scores = list(filter(math.isfinite, all_scores))
    positive = [score for score in scores if score > 0]
    negative = {score for score in scores if score < 0}
    if 2 * len(positive) <= len(scores) or len(negative) > 1:
        return set()
    return negative if all(score.is_integer() for score in positive) else negative | {0.0}


def _reject_rising_scores(costs: Mapping[Row, Scores], name: str) -> None:
    """Raise GateError if scores clearly rise with the generation: the search maximized them."""
    rows = [row for row in costs if row.generation >= 0]
    generations, scores = [row.generation for row in rows], [costs[row][0] for row in rows]
    if len(set(generations)) < 3 or len(set(scores)) < 2:
        return
    rho = correlation(generations, scores, method="ranked")
    if rho > RISING_RHO and rho * math.sqrt(len(rows) - 1) > RISING_Z:
        raise GateError(
            "direction-mismatch",
            f"The scores in {name} rise with the generations, as if higher were better.",
            'Set `direction` to "max", or to "min" if lower really is better.',
        )
