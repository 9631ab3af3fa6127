"""Errors in a benchmark's output. Each class carries its rejection reason."""

from validator.model.reasons import Reason


class BadOutputError(Exception):
    """The benchmark's output cannot be used as data."""

    reason = Reason.BAD_OUTPUT


class CorruptOutputError(BadOutputError):
    """The output is not what its harness writes."""

    def __init__(self, detail: str) -> None:
        super().__init__(f"The harness's results are truncated or corrupt: {detail[:200]}.")


class HarnessError(BadOutputError):
    """A harness recorded a failure, whatever its exit status."""

    reason = Reason.RUN_FAILED


class WrongResultError(HarnessError):
    """A harness checked a result and found it wrong, whatever its exit status."""

    reason = Reason.WRONG_RESULT


class MissingCaseError(BadOutputError):
    """A case was reported on one side only."""

    reason = Reason.MISSING_CASE


class NoSamplesError(BadOutputError):
    """A harness ran a case and kept no sample, as under throttling. The arm is not the cause."""
