"""Runs in one checkout are serialized."""

import json

from tests.support.project import CommandResult, make_acf, make_results_csv, wait_until
from validator.commands.run import WAITING_MESSAGE


def test_a_second_run_is_compared_with_the_first_ones_winner(project):
    release_file = project.parent_directory / "go"
    wait_script = f"while not os.path.exists('{release_file}'): time.sleep(0.01)"
    project.write({"tuning/a.csv": make_results_csv(make_acf("A", 1.2, benchmark=wait_script))})
    project.write({"tuning/b.csv": make_results_csv(make_acf("B", 1.05))})
    first = project.start("run", "--candidates", "tuning/a.csv")
    wait_until(project.read_calls)
    second = project.start("run", "--candidates", "tuning/b.csv")
    first_line = second.stderr.readline()
    release_file.touch()
    assert [CommandResult.from_process(process).status for process in (first, second)] == [0, 0]
    assert first_line.strip() == WAITING_MESSAGE
    assert json.loads(project.published_files["best.acf"])["name"] == "A"
    decisions = [row["decision"] for row in project.log]
    assert decisions == ["KEPT", "KEPT", "REJECTED:shipped-is-as-good"]
