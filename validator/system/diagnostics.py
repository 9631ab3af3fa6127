"""Where the package's `logging` output goes."""

import logging
import re
import sys

from validator.redact import redact_secrets


class _SafeFormatter(logging.Formatter):
    """Keeps each record on one line, without secrets or workflow commands."""

    def format(self, record: logging.LogRecord) -> str:
        text = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", redact_secrets(super().format(record)))
        return text.replace("##[", "## [")


def configure_logging(verbose: bool) -> None:
    """Send warnings to stderr and, if `verbose`, debug records too."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_SafeFormatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("validator")
    logger.handlers = [handler]
    logger.setLevel(logging.DEBUG if verbose else logging.WARNING)
