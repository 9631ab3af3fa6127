from collections import namedtuple

BackendCandidate = namedtuple("BackendCandidate", ["param_id", "params"])


class BackendError(RuntimeError):
    pass


class BackendCapabilityError(BackendError):
    pass


class CheckpointValidationError(BackendError):
    pass


class SearchSpaceExhaustedError(BackendError, ValueError):
    pass
