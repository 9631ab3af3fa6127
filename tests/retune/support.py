"""Scripted targets for retune, whose machine code is unknown, so their sources identify them."""

from tests.support.project import format_toml, make_acf, make_config

FAST, SAME = make_acf("fast", 1.05), make_acf("same")


def make_targets_config(*names, **settings):
    """Return a config in which the target `a` has the source `a.txt` and the directory `a`."""
    return make_config(candidates=None, **settings) + "".join(
        f"[targets.{name}]\n" + format_toml(candidates=f"{name}/r.csv", sources=[f"{name}.txt"])
        for name in names
    )


def assert_status(job, expected_status):
    assert job.status == expected_status, job.log
