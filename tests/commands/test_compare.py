"""`acf-gate compare`."""

import csv

from tests.support.project import format_csv
from validator.storage.log import WELCH_COLUMNS


def run_compare(project, baseline, optimized, *flags):
    project.write({"k.acf": b"bytes"})
    commands = ["--baseline-cmd", baseline, "--opt-cmd", optimized]
    return project.run_command("compare", "--acf", "k.acf", *commands, *flags)


def test_compare_keeps_rejects_and_appends_to_an_old_log(project):
    project.write({"old.csv": format_csv([WELCH_COLUMNS[:15], ["x"] * 15], lineterminator="\r\n")})
    flags = ["--trials", "20", "--warmup", "5", "--output", "old.csv", "--notes", "n"]
    flags += [
        "--score-regex",
        "mean: ([0-9.]+)",
        "--manifest",
        "",
        "--framework",
        "f",
        "--input-shape",
        "8",
    ]
    kept = run_compare(project, "echo mean: 1.0", "X=1; echo mean: 0.9; echo mean: 7", *flags)
    assert kept.status == 0 and kept.stdout.startswith("KEPT:speedup=1.1111x,p=")
    rejected = run_compare(project, "echo mean: 4.5e-04", "echo mean: 9e-04", *flags)
    assert (rejected.status, rejected.stdout) == (1, "REJECTED:slower\n")

    with (project.root / "old.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["decision"] for row in rows] == ["x", "KEPT", "REJECTED:slower"]
    assert (rows[2]["opt_cmd"], rows[2]["input_shape"]) == ("echo mean: 9e-04", "8")
    assert not list(project.root.rglob("best.*"))


def test_compare_keeps_the_users_compiler_variables_and_tree(project):
    project.variables |= {"PTXAS_OPTIONS": "--apply-controls=k.acf", "ACF_FILE": "k.acf"}
    prefix = (
        'test "$PTXAS_OPTIONS $ACF_FILE $ACF_GATE_TARGET" = "--apply-controls=k.acf k.acf " '
        "&& rm k.acf && echo mean:"
    )
    assert run_compare(project, f"{prefix} 1.0", f"{prefix} 2.0").stdout == "REJECTED:slower\n"
    assert (project.root / "k.acf").exists()


def test_compare_exits_2_with_no_scores_or_no_commands(project):
    run_compare(project, "true", "echo mean: 1").assert_error("compare-failed", "--baseline-cmd")
    assert run_compare(project, "echo mean: 1", "false").status == 2
    project.run_command("compare").assert_error("invalid-argument", "--acf")
    assert not (project.root / "validation-log.csv").exists()
    assert project.run_command("compare", "--self-test").stdout.endswith("SELF-TEST PASS\n")
