"""The 2x2 ablation of a winner that has knobs and an ACF: neither, knobs only, ACF only, both."""

from validator.decision.stats.ranks import compute_rank_interval
from validator.decision.stats.series import Series
from validator.decision.strategy import tuning
from validator.decision.strategy.session import Session
from validator.model.arms import BASELINE
from validator.model.verdict import Ablation, Interval


def run_ablation(session: Session, winner: str) -> Ablation | None:
    """Measure the parts of `winner`, if it has both and the budget allows.

    The times do not affect the verdict, but a failure of `winner` rejects it.
    """
    arm, rules, pair_count = session.arms[winner], session.rules, tuning.MIN_PAIRS
    end_time = session.estimate_end_time(4 * pair_count, build_count=2)
    if rules.recheck or not (arm.knobs and arm.sha256) or end_time > rules.budget:
        return None
    knobs, acf = (part.id for part in arm.split_parts())
    arms = {BASELINE, winner, knobs, acf}
    series = Series(session.cases)
    round_ = session.rebuild_arms(arms)
    while series.round_count < pair_count and winner not in session.outcomes:
        if round_:
            arms -= {process.arm for process in round_.processes if process.failure}
        remaining_count = len(arms) * (pair_count - series.round_count)
        round_ = session.measure_round("ablate", arms, remaining_count)
        series.add_round(round_)

    def compute_interval(gains: list[float]) -> Interval | None:
        if len(gains) < pair_count:
            return None
        return compute_rank_interval(gains, tuning.ABLATION_ERROR_RATE)

    with_knobs, without_knobs = series.compute_gains(winner, knobs), series.compute_gains(acf)
    interactions = [both - alone for both, alone in zip(with_knobs, without_knobs, strict=False)]
    return Ablation(
        knobs_only=compute_interval(series.compute_gains(knobs)),
        acf_only=compute_interval(without_knobs),
        both=compute_interval(series.compute_gains(winner)),
        acf_adds=compute_interval(with_knobs),
        interaction=compute_interval(interactions),
    )
