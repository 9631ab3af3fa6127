"""Restarting a measurement when its benchmark stops using a fork server partway through."""

from collections.abc import Callable

from validator.forkserver.servers import StartModeChangedError


def retry_on_start_mode_change[T](
    measure: Callable[[], T], on_retry: Callable[[], None] = lambda: None
) -> T:
    """Return the result of a call of `measure` whose processes all started in the same way."""
    while True:  # each retry permanently disables the fork server of one of the two commands
        try:
            return measure()
        except StartModeChangedError:
            on_retry()
