"""`acf-gate doctor`."""

import re

from tests.support.project import CommandResult


def test_doctor_gives_the_gain_that_this_noise_allows(project):
    def get_min_gain(noise):
        project.write_script(noise=noise)
        result = project.run_command("doctor")
        assert (
            result.status == 0 and "SELF-TEST PASS" in result.stdout and "verified" in result.stdout
        )
        assert "A run takes" in result.stdout and ("lock the clocks" in result.stdout) == (
            noise > 0.01
        )
        return float(re.search(r"a gain of ([\d.]+)% in 10 pairs", result.stdout)[1])

    assert 1 < get_min_gain(0.002) < 2 and 4 < get_min_gain(0.03) < 10
    assert not (project.root / "tuning").exists()


def test_doctor_prints_a_step_before_it_ends(project):
    release_file = project.parent_directory / "release"
    project.write_script(benchmark=f"while not os.path.exists('{release_file}'): time.sleep(0.01)")
    project.configure(timeout=60)
    process = project.start("doctor")
    assert any("benchmarking" in line for line in process.stderr) and process.poll() is None
    release_file.touch()
    assert CommandResult.from_process(process).status == 0


def test_doctor_finds_an_unapplied_acf_and_works_with_no_config(project):
    project.write_script(unwired={"check": True})
    project.run_command("doctor").assert_error("acf-not-applied", "`check`")
    project.write({"acf-gate.toml": None})
    result = project.run_command("doctor")
    assert result.status == 0 and "acf-gate init" in result.stdout


def test_doctor_shows_what_it_read_or_how_it_could(project):
    project.write_script(cases={"small": 1, "large": 2})
    assert "large: ms, lower is better, 100 samples" in project.run_command("doctor").stdout
    project.write_script(benchmark="lines = [f'took {level:.5f} ms']")
    result = project.run_command("doctor")
    assert result.status == 2 and "score-regex = 'took" in result.stdout
