"""The exit statuses, and the verdict name of each."""

PASSED, FAILED, ERRORED = 0, 1, 2
VERDICTS = {PASSED: "pass", FAILED: "fail", ERRORED: "error"}
