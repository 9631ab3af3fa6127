"""`top = "auto"`: further rows of a search, measured if its ranking is unreliable."""

import math
from statistics import median, quantiles

from validator.decision.stats.estimate import Estimate
from validator.decision.strategy import forecast, tuning
from validator.decision.strategy.session import Session
from validator.model.arms import Arm
from validator.model.reasons import Reason
from validator.model.verdict import Outcome

# Rejections that a search's score cannot predict, so they say nothing about the next rows.
UNPREDICTED_REASONS = (Reason.CASE_REGRESSION, Reason.HIGHER_VARIANCE)


def activate_deferred_candidates(session: Session, deadline: float, can_compare: bool) -> bool:
    """Prepare the next batch of deferred candidates if needed, as many as fit before `deadline`.

    `can_compare` says whether screening has had enough rounds of all active candidates.
    Return whether any were activated.
    """
    if not session.deferred:
        return False
    rows = [arm for arm in session.arms.values() if arm.scores and arm.id not in session.deferred]
    is_first_batch = not any(arm.is_deferred for arm in rows)
    batch = session.deferred[: tuning.FIRST_BATCH_SIZE if is_first_batch else None]
    outcomes = [session.outcomes.get(arm.id) for arm in rows if session.is_new_candidate(arm.id)]
    if not can_compare:
        is_needed = all(outcomes)  # each failed, or was rejected without screening
    else:
        is_needed = (
            all(map(_is_unpredicted, outcomes))
            or (is_first_batch and _is_claim_refuted(session, rows))
            or _is_ranking_noisy(session, rows, session.arms[batch[-1]].scores[0])
        )
    if not is_needed:
        return False
    round_count = 2 * tuning.MIN_ROUNDS  # the minimum that can rank them
    active_count = len(session.get_active_candidates()) + 1
    available = deadline - session.elapsed - session.estimate_seconds(round_count * active_count)
    seconds_each = session.estimate_seconds(round_count, build_count=1)
    if seconds_each * len(batch) > available:
        batch = batch[: int(max(available, 0) / seconds_each)]
    session.deferred = session.deferred[len(batch) :]
    if batch:
        session.measure_round("prepare", batch, len(batch) * round_count)
    return bool(batch)


def _is_unpredicted(outcome: Outcome | None) -> bool:
    return outcome is not None and bool(outcome.failure or outcome.reason in UNPREDICTED_REASONS)


def _estimate_gains(session: Session, rows: list[Arm]) -> list[tuple[Arm, Estimate]]:
    """Return each of `rows` that has two screening rounds or more, with its measured gain."""
    gains = ((arm, session.screening_series.compute_gains(arm.id)) for arm in rows)
    return [(arm, forecast.estimate_gain(values)) for arm, values in gains if len(values) >= 2]


def _is_claim_refuted(session: Session, rows: list[Arm]) -> bool:
    """Return whether most of the gain that the search claimed for `rows` is not reproduced."""
    measured = _estimate_gains(session, rows)
    if not measured or not all(arm.claimed_gain for arm, _ in measured):
        return False
    claimed = median(math.log1p(arm.claimed_gain or 0) for arm, _ in measured)
    error = session.estimate_pooled_spread().spread / math.sqrt(measured[0][1].pair_count)
    best_gain = max(gain.log_gain for _, gain in measured) + error
    return claimed > session.rules.threshold and best_gain < claimed * tuning.MIN_REPRODUCED_SHARE


def _is_ranking_noisy(session: Session, rows: list[Arm], last_score: float) -> bool:
    """Return whether noise may have ranked `rows` above better ones, down to `last_score`."""
    typical_score = median(arm.scores[0] for arm in rows)
    scale = abs(typical_score) or 1
    gap, spread = abs(typical_score - last_score) / scale, session.estimate_pooled_spread().spread
    if spread > max(tuning.NOISY_SPREAD, gap * tuning.NOISY_SPREAD_PER_GAP):
        return True
    # The search may have been noisier than this run: its scores then mispredict these gains.
    errors = [
        gain.log_gain - abs(arm.scores[0] - last_score) / scale
        for arm, gain in _estimate_gains(session, rows)
    ]
    if len(errors) < 2:
        return False
    # Only the upper half counts: a few overrated rows do not invalidate the order of the rest.
    return quantiles(errors, n=8, method="inclusive")[-1] - median(errors) > tuning.MAX_SCORE_ERROR
