"""Screening: choose the next finalist. These rounds never count toward its confirmation."""

import math

from validator.decision.diagnosis import Findings
from validator.decision.stats.estimate import Estimate
from validator.decision.strategy import forecast, tuning
from validator.decision.strategy.deferred import activate_deferred_candidates
from validator.decision.strategy.halving import eliminate_candidates
from validator.decision.strategy.rejection import reject_screened
from validator.decision.strategy.session import Session
from validator.model.arms import BASELINE


def screen_candidates(session: Session) -> str | None:
    """Return the next new candidate to confirm, or None if none can win."""
    series, budget = session.screening_series, session.rules.budget
    end_time = session.elapsed + tuning.SCREENING_TIME_SHARE * (budget - session.elapsed)
    first_round = 0  # the first one that has every active candidate
    round_limit, needs_halving = tuning.MAX_ROUNDS, False
    while True:
        deadline = min(end_time, budget - session.estimate_confirmation_seconds())
        can_compare = series.round_count >= first_round + tuning.MIN_ROUNDS
        if activate_deferred_candidates(session, deadline, can_compare):
            session.eliminated.clear()
            first_round, needs_halving = series.round_count, True
            continue
        if can_compare and needs_halving:
            eliminate_candidates(session, first_round, deadline)
            round_limit, needs_halving = series.round_count + tuning.DEFERRED_ROUNDS, False
        estimates = ScreeningEstimates(session)
        contenders = session.get_surviving_candidates()
        if len(contenders) == len(session.get_active_candidates()) == 1 and not series.round_count:
            return contenders[0]
        if can_compare:
            _reject_futile(session, estimates)
            contenders = estimates.select_contenders()
        if not contenders:
            return None
        arms = {*contenders, *session.get_margins(contenders[0])}
        is_late = session.estimate_end_time(len(arms)) > deadline
        is_done = can_compare and (
            series.round_count >= round_limit or estimates.is_decided(contenders)
        )
        if is_done or (is_late and series.round_count > first_round):
            return estimates.choose_finalist(contenders)
        session.measure_screening_round(arms)


def _reject_futile(session: Session, estimates: ScreeningEstimates) -> None:
    # The published ACF goes first: once it is rejected, it is no reference for the others.
    for arm in sorted(session.get_active_candidates(), key=session.is_new_candidate):
        for reference, margin in session.get_margins(arm).items():
            if forecast.should_stop(estimates.estimate_gain(arm, reference), math.log1p(margin)):
                findings = Findings(behind_published=reference != BASELINE)
                session.record_outcome(reject_screened(session, arm, findings))
                break


class ScreeningEstimates:
    """The estimated gains between arms after the screening rounds so far."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._tie = math.log1p(session.rules.tie)
        self._pooled = session.estimate_pooled_spread()
        self._cache: dict[tuple[str, str], Estimate] = {}

    def estimate_gain(self, arm: str, reference: str = BASELINE) -> Estimate:
        """Return the log gain of `arm` over `reference`."""
        if (arm, reference) not in self._cache:
            gains = self._session.ranking_series.compute_gains(arm, reference)
            # A reinstated candidate may share no round with a deferred one.
            self._cache[arm, reference] = (
                forecast.estimate_gain(gains, self._pooled)
                if gains
                else self.estimate_gain(arm).subtract(self.estimate_gain(reference))
            )
        return self._cache[arm, reference]

    def _find_leader(self, arms: list[str]) -> str:
        return max(arms, key=lambda arm: round(self.estimate_gain(arm).log_gain, 9))

    def select_contenders(self) -> list[str]:
        """Return the new candidates to measure. The others are paused while they trail."""
        arms = self._session.get_surviving_candidates()
        leader = self._find_leader(arms) if arms else ""
        return [arm for arm in arms if arm == leader or not self._is_trailing(arm, leader)]

    def _is_trailing(self, arm: str, leader: str) -> bool:
        gap = self.estimate_gain(leader, arm)
        return gap.log_gain - gap.compute_half_width(tuning.TRAILING_Z) > self._tie

    def is_decided(self, contenders: list[str]) -> bool:
        """Return whether more rounds are unlikely to change the choice among `contenders`."""
        leader = self._find_leader(contenders)
        if len(self._session.get_active_candidates()) > 1:
            for reference, margin in self._session.get_margins(leader).items():
                gain = self.estimate_gain(leader, reference)
                lower_bound = gain.log_gain - gain.compute_half_width(tuning.PROMISING_Z)
                if lower_bound <= math.log1p(margin):
                    return False
        for arm in contenders:
            if arm != leader:
                gap = self.estimate_gain(leader, arm)
                half_width = gap.compute_half_width(tuning.LEADING_Z)
                may_be_better = gap.log_gain - half_width < -self._tie
                may_tie = abs(gap.log_gain - self._tie) < half_width
                wins_tie = self._get_tie_break_cost(arm) < self._get_tie_break_cost(leader)
                if may_be_better or (may_tie and wins_tie):
                    return False
        return True

    def choose_finalist(self, contenders: list[str]) -> str:
        """Return the leader, or a contender within `tie` of it with a better `tie-break` score."""
        leader = self._find_leader(contenders)
        tied = [arm for arm in contenders if self.estimate_gain(leader, arm).log_gain <= self._tie]
        return min(tied, key=lambda arm: (self._get_tie_break_cost(arm), arm != leader))

    def _get_tie_break_cost(self, arm: str) -> float:
        """Return the `tie-break` score of `arm`, signed so that lower is better."""
        rules, scores = self._session.rules, self._session.arms[arm].scores
        if rules.tie_break is None or rules.tie_break >= len(scores):
            return math.inf
        return -scores[rules.tie_break] if rules.tie_break_higher else scores[rules.tie_break]
