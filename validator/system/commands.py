"""Convert the result of a user's command into an arm's failure."""

import re

from validator.model.reasons import Failure, Reason
from validator.redact import mask_output
from validator.system.files import MIB
from validator.system.process import MAX_OUTPUT_BYTES, CommandResult

ACF_REJECTION = re.compile(
    r"invalid compiler controls file|controls file.{0,300}not in expected format"
    r"|apply-controls is not supported|unknown option '-+apply-controls",
    re.IGNORECASE,
)
DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")


def classify_failure(result: CommandResult, name: str, reason: Reason) -> Failure | None:
    """Return the failure of the command `name`, or None. `reason` is for a nonzero status."""
    if result.ok:
        return None
    if result.timed_out:
        reason, description = Reason.TIMEOUT, f"was stopped after {result.seconds:.0f} s"
    elif result.exceeded_output_limit:
        reason = Reason.BAD_OUTPUT
        description = f"printed more than the limit of {MAX_OUTPUT_BYTES // MIB} MiB"
    elif result.status < 0:
        description = f"was killed by signal {-result.status}"
    else:
        description = f"exited with status {result.status}"
    tail, full_output = result.tail, result.text + result.stderr.decode(errors="replace")
    # pytest prints pages after the root cause.
    causes = [
        pattern.search(full_output)
        for pattern in (ACF_REJECTION, DISK_FULL)
        if not pattern.search(tail)
    ]
    output = "".join(f"… {mask_output(cause[0])} …\n" for cause in causes if cause) + tail
    return Failure(reason, f"`{name}` {description}.", output)
