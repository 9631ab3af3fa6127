"""Candidate files, settings and steps that the tests of the action share."""

import json

from tests.support.project import format_toml, make_acf, make_config, make_results_csv

FAST, CSV, BEST = make_acf("fast", 1.05), "tuning/results.csv", "tuning/best.acf"
WINNER, LOSER = (
    {CSV: make_results_csv(make_acf("noise"), FAST, baseline=1)},
    {CSV: make_results_csv(make_acf("same"))},
)
TWO_TARGETS = make_config(candidates=None) + "".join(
    f"[targets.{name}]\n" + format_toml(candidates=f"{name}/r.csv") for name in "ab"
)


def merge_validated(runner, fake_github, files=WINNER, **options):
    """Merge `files` through a passing pull request, and return the previous tip of main."""
    fake_github.commit(files)
    assert runner.run(**options).status == 0
    return fake_github.merge()


def list_due_targets(runner, *event, **options):
    return json.loads(runner.run(*event, command="plan", **options).outputs["matrix"])["target"]
