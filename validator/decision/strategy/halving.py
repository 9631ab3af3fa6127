"""Successive halving: reduce many noisy candidates to a few contenders with few processes."""

import math

import numpy as np

from validator.decision.stats.estimate import compute_trimmed_mean
from validator.decision.strategy import forecast, tuning
from validator.decision.strategy.session import Session


def eliminate_candidates(session: Session, first_round: int, deadline: float) -> None:
    """Screen the new candidates in stages, and add the slowest of each to `session.eliminated`.

    All of them must be in every screening round from the index `first_round` on.
    """
    series, survivors = session.screening_series, session.get_new_candidates()
    stage_end = series.round_count - first_round
    while len(survivors) > tuning.HALVING_SURVIVORS:
        if series.round_count - first_round == stage_end:
            session.eliminated.update(survivors)
            survivors = _select_survivors(session, survivors, first_round)
            session.eliminated.difference_update(survivors)
            stage_end = math.ceil(stage_end * tuning.HALVING_ROUND_GROWTH)
            continue
        arms = {*survivors, *session.get_margins(survivors[0])}
        if session.estimate_end_time(len(arms)) > deadline:
            return
        session.measure_screening_round(arms)
        survivors = [arm for arm in survivors if arm not in session.outcomes]


def _select_survivors(session: Session, arms: list[str], first_round: int) -> list[str]:
    """Return the best share of `arms`, without those that clearly trail or are futile."""
    series, pooled = session.screening_series, session.estimate_pooled_spread()
    # The reference is each round's median: one baseline process would add its noise to every arm.
    indices = range(first_round, series.round_count)
    costs = np.array([[series.observations[arm][index].cost for index in indices] for arm in arms])
    gains = np.median(costs, axis=0) - costs
    estimates = {
        arm: compute_trimmed_mean(values, tuning.HALVING_TRIM, pooled, tuning.MAX_POOLED_WEIGHT)
        for arm, values in zip(arms, gains.tolist(), strict=True)
    }
    ranked = sorted(arms, key=lambda arm: -round(estimates[arm].log_gain, 9))
    # The cutoff is not the best estimate, which may be an outlier.
    cutoff = estimates[ranked[tuning.HALVING_CUTOFF_RANK - 1]].log_gain
    survivors = [
        arm
        for arm in ranked[: math.ceil(len(ranked) * tuning.HALVING_KEPT_SHARE)]
        if estimates[arm].log_gain + estimates[arm].compute_half_width(tuning.TRAILING_Z) >= cutoff
    ]
    if len(indices) < tuning.HALVING_FUTILITY_ROUNDS:
        return survivors
    margin = math.log1p(session.rules.threshold)
    return [
        arm
        for arm in survivors
        if not forecast.is_futile(forecast.estimate_gain(series.compute_gains(arm), pooled), margin)
    ]
