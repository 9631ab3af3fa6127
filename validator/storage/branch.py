"""The branch that stores re-checks, in one log per month so that each commit stays small."""

from datetime import datetime

from validator.system.git import Clone

LOG_BRANCH_NAME, LOG_DIRECTORY = "acf-gate-log", "log"


def get_log_path(timestamp: datetime) -> str:
    """Return the path of the log for rows written at `timestamp`."""
    return f"{LOG_DIRECTORY}/{timestamp:%Y-%m}.csv"


def read_logs(clone: Clone, commit: str) -> dict[str, bytes]:
    """Return the content of every log in `commit`, by path."""
    files = clone.list_tree(commit, from_top=True).files
    paths = [
        path for path in files if path.startswith(f"{LOG_DIRECTORY}/") and path.endswith(".csv")
    ]
    clone.prefetch_blobs(files[path] for path in paths)
    return {path: clone.read_blob(files[path]) for path in paths}
