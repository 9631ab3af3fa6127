"""The soak: further processes and checks of a winner alone, to detect intermittent faults."""

from validator.decision.stats.series import Series
from validator.decision.strategy import tuning
from validator.decision.strategy.session import Session
from validator.model.samples import Phase, count_soak_executions


def soak_arm(session: Session, arm: str) -> Series:
    """Benchmark and check `arm` until it has had `soak` of each, fails, or runs out of time."""
    rules, series = session.rules, Series(session.cases)
    deadline = min(session.elapsed + tuning.SOAK_TIME_SHARE * rules.budget, rules.budget)
    process_count, check_count = count_soak_executions(session.rounds, arm)
    remaining_processes = rules.soak - process_count
    remaining_checks = rules.soak - check_count if session.has_check_command else 0
    max_duration = session.estimate_seconds(1)
    while max(remaining_processes, remaining_checks) > 0 and arm not in session.failures:
        start_time = session.elapsed
        if start_time + max_duration > deadline:
            session.truncated_soaks.add(arm)
            break
        # The two alternate, so that a truncated soak has had both.
        phase: Phase = "soak" if remaining_processes >= remaining_checks else "check"
        round_ = session.measure_round(phase, [arm], max(remaining_processes, 0))
        max_duration = max(max_duration, session.elapsed - start_time)
        if phase == "check":
            remaining_checks -= 1
        else:
            remaining_processes -= 1
            if not round_.interference:
                series.add_round(round_)
    return series
