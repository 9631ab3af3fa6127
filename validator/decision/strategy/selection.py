"""The top level of the strategy, which `run`, `compare` and the replay benchmarks share."""

import math
from collections.abc import Callable, Sequence

from validator.decision.diagnosis import Findings
from validator.decision.rule import is_above
from validator.decision.strategy import tuning
from validator.decision.strategy.ablation import run_ablation
from validator.decision.strategy.confirm import confirm_finalist
from validator.decision.strategy.rejection import reject_screened
from validator.decision.strategy.screen import screen_candidates
from validator.decision.strategy.session import Session
from validator.model.arms import Arm
from validator.model.reasons import Reason
from validator.model.rules import Rules
from validator.model.samples import Case, Round, RoundRequest
from validator.model.verdict import Ablation, Outcome, Verdict


def select_winner(
    rules: Rules,
    arms: Sequence[Arm],
    cases: Sequence[Case],
    prepared: Round,
    measure: Callable[[RoundRequest], Round],
) -> Verdict:
    """Return the verdict on `arms`, calling `measure` for each round after `prepared`."""
    session = Session(rules, arms, cases, prepared, measure)
    winner, ablation = _find_winner(session)
    findings = Findings(outranked=winner is not None)
    for arm in session.get_active_candidates():
        session.record_outcome(reject_screened(session, arm, findings))
    outcomes = sorted(session.outcomes.values(), key=_get_sort_key)
    is_harmless = all(
        outcome.reason in rules.acceptance_limits.harmless_reasons for outcome in outcomes
    )
    return Verdict(
        passed=winner is not None or (rules.recheck and is_harmless),
        winner=winner.arm if winner else None,
        ideal=winner is not None and is_above(winner.interval, rules.ideal),
        outcomes=tuple(outcomes),
        budget_spent=session.budget_spent,
        ablation=ablation,
        is_soak_truncated=(winner.arm if winner else session.published_arm)
        in session.truncated_soaks,
    )


def _find_winner(session: Session) -> tuple[Outcome | None, Ablation | None]:
    """Test new candidates, best first, and then the published ACF, until one passes."""
    rules, published = session.rules, session.published_arm
    error_rate = tuning.ERROR_RATE * rules.attempt_share
    new_count = len(session.get_new_candidates()) + len(session.deferred)
    published_share = 0.0
    if published in session.get_active_candidates():
        published_share = tuning.PUBLISHED_ERROR_SHARE if new_count else 1.0
    shares = [1.0] if new_count == 1 and not published_share else list(tuning.FINALIST_SHARES)

    while True:
        end_time = session.elapsed + session.estimate_confirmation_seconds()
        has_time = end_time <= rules.budget or not session.rebuilt
        if session.get_active_candidates() and not has_time:
            session.budget_spent = True
        finalist = screen_candidates(session) if shares and has_time else None
        outcome = None
        if finalist:
            deadline = rules.budget
            if published in session.get_active_candidates():
                deadline -= tuning.PUBLISHED_TIME_SHARE * (rules.budget - session.elapsed)
            may_switch = len(shares) > len(tuning.FINALIST_SHARES) - tuning.MAX_SWITCHES
            rate = error_rate * (shares[0] * (1 - published_share))
            outcome = confirm_finalist(session, finalist, rate, deadline, may_switch)
            if not outcome or outcome.phase != "rebuild":
                shares.pop(0)
        elif published in session.get_active_candidates():
            rate = error_rate * published_share
            outcome = confirm_finalist(session, published, rate, rules.budget)
        if outcome:
            ablation = None if outcome.reason else run_ablation(session, outcome.arm)
            session.record_outcome(outcome)
            if session.outcomes[outcome.arm].reason is None:
                return outcome, ablation
        # A rejected published ACF is no reference, so the candidates that it beat are reinstated.
        if published in session.outcomes and session.reinstate_arms(Reason.SHIPPED_IS_AS_GOOD):
            continue
        if not (outcome or finalist):
            return None, None


def _get_sort_key(outcome: Outcome) -> tuple[bool, float, str]:
    """Return a key that puts the winner first, and the others by descending gain."""
    gain = round(outcome.interval.gain, 9) if outcome.interval else -math.inf
    return outcome.reason is not None, -gain, outcome.arm
