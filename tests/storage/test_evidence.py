"""Stored evidence opens in every release, and an edited pass is refused."""

import json
from dataclasses import replace
from functools import cache

import pytest

from tests.support import auditor
from tests.support.project import REPOSITORY, make_acf
from tests.support.scripted import ScriptedProject
from validator.decision.strategy import tuning
from validator.decision.verifier import verify_evidence
from validator.errors import GateError
from validator.settings import fields
from validator.storage.evidence import VERSION, read_evidence

STORED = sorted(REPOSITORY.glob("tests/stored/*/evidence/*.json"))
STORED += sorted(REPOSITORY.glob("tests/stored/releases/*/evidence.json"))
CONSTANTS = [name for name in vars(tuning) if name.isupper()]


def get_test_id(path):
    return "/".join(path.parts[-3:])


@pytest.mark.parametrize("path", STORED, ids=get_test_id)
def test_a_stored_file_reports_its_verdict(project, path):
    stored = json.loads(path.read_text())

    result = project.run_command("report", str(path), "--json", "--output", "pages")
    verdict = stored["verdict"] or {"outcomes": []}
    assert result.status == {True: 0, False: 1, None: 2}[verdict.get("passed")]
    assert [row["decision"].partition(":")[2] or None for row in result.target["candidates"]] == [
        outcome["reason"] for outcome in verdict["outcomes"]
    ]
    assert stored["target"] in (project.root / "pages/report.html").read_text()


@pytest.mark.parametrize("factor", [0.6, 1.6])
def test_stored_verdicts_are_independent_of_the_strategy(monkeypatch, factor):
    for name in CONSTANTS:
        value = getattr(tuning, name)
        changed = value[:2] if isinstance(value, tuple) else type(value)(value * factor)
        with monkeypatch.context() as patch:
            patch.setattr(tuning, name, changed)
            for evidence in read_stored_evidence():
                verify_evidence(evidence)
    assert len(CONSTANTS) > 30


@cache
def read_stored_evidence():
    return [read_evidence(path) for path in STORED if "single" not in path.name]


def test_stored_reports_are_independent_of_the_settings_model(project, monkeypatch):
    before = [project.run_command("report", str(path), "--json").stdout for path in STORED]
    specs = {key: spec for key, spec in fields.SPECS.items() if key not in ("tie", "check")}
    monkeypatch.setattr(fields, "SPECS", specs | {"new": replace(specs["top"], default=7)})
    assert [project.run_command("report", str(path), "--json").stdout for path in STORED] == before


@pytest.fixture(scope="module")
def validated_project(tmp_path_factory):
    project = ScriptedProject(tmp_path_factory.mktemp("validated"))
    project.configure(holdout="c")
    project.write_script(noise=0.01, samples=10, cases=dict.fromkeys("abc", 1))
    project.write_results(
        make_acf("lucky"), make_acf("fast", cases={"a": 1.03, "b": 1.05, "c": 1.01}), baseline=1
    )
    assert project.run().status == 0
    return project


def test_list_settings_are_redacted(project):
    token = "ghp_" + "a1" * 18
    project.configure(sources=["kernel.py", token], runs_on=[token], notes=token)
    project.write_results(make_acf("fast", 1.05))
    assert project.run().status == 0
    assert project.evidence["settings"]["sources"][0] == "kernel.py"
    assert token not in project.read_report("evidence.json") + project.read_report() + str(
        project.log
    )


def test_an_independent_auditor_gets_the_same_numbers(validated_project):
    winner = validated_project.evidence["verdict"]["outcomes"][0]
    recorded, recomputed = (
        winner["interval"] | winner["summary"],
        auditor.recompute_verdict(validated_project.evidence),
    )
    assert recomputed == pytest.approx({key: recorded[key] for key in recomputed}, rel=1e-4, abs=0)
    assert recomputed["low"] > 0.01 and winner["interval"]["error_rate"] < 0.01


def test_a_plan_is_on_disk_before_its_first_process(project):
    counts_path = project.parent_directory / "counts_path"
    evidence = project.root / ".acf-gate/evidence.json"
    record_plan_count = (
        f"print(len(json.load(open('{evidence}'))['plans']), file=open('{counts_path}', 'a'))"
    )
    project.write_results(make_acf("fast", 1.05, benchmark=record_plan_count))
    assert project.run().status == 0
    (plan,) = project.evidence["plans"]
    assert counts_path.read_text().split()[:4] == ["0", "0", "1", "1"]
    assert 0.007 < sum(analysis["error_rate"] for analysis in plan["looks"]) <= 0.008


def write_edited_evidence(path, edit, directory):
    document = json.loads(path.read_text())
    winner = document["verdict"]["outcomes"][0]
    arm = next(arm for arm in document["arms"] if arm["id"] == winner["arm"])
    names = {"document": document, "winner": winner, "arm": arm}
    for phase in ("screen", "confirm"):
        rounds = (round_ for round_ in reversed(document["rounds"]) if round_["stage"] == phase)
        names[phase] = next(rounds, None)
    exec(edit, names)
    (directory / "evidence.json").write_text(json.dumps(document))
    return directory / "evidence.json"


UNSUPPORTED = "unsupported-verdict"
INCONSISTENT_EDITS = [
    "confirm['launches'][0]['samples'][0] *= 1.01",
    "confirm['launches'][0]['samples'].pop()",
    "confirm['launches'].pop()",
    "confirm['launches'].reverse()",
    "document['rounds'].remove(confirm)",
    "document['rules']['seed'] += 1",
    "winner['interval']['low'] += 0.001",
    "winner['interval']['error_rate'] *= 2",
    "winner['interval']['pairs'] += 1",
    "winner['cases'][0]['low'] += 0.05",
    "winner['reason'] = 'slower'",
    "arm['sha256'] = '0' * 64",
    "arm['knobs'] = {'warps': 3}",
    "document['rules']['threshold'] = 0.001",
    "document['settings']['threshold'] = 0.2",
    "document['rules']['threshold'] = document['settings']['threshold'] = 0.2",
    "document['rules'].update(attempt=40, recheck=False)",
    "document['verdict']['ideal'] ^= True",
    "confirm['launches'][0]['failure'] = {'reason': 'wrong-result', 'message': ''}",
]
EDITS = dict.fromkeys(INCONSISTENT_EDITS, UNSUPPORTED) | {
    "document['version'] = 99": "unknown-version",
    "del document['rules']": "invalid-evidence",
    "document['rules']['attempt'] = 0": "invalid-evidence",
}


@pytest.mark.parametrize(("edit", "code"), EDITS.items(), ids=EDITS)
def test_an_edited_pass_of_any_version_is_refused(validated_project, tmp_path, edit, code):
    passes = [path for path in STORED if read_evidence(path).winner_outcome]
    assert len(passes) > 15
    for path in [*passes, validated_project.root / ".acf-gate/evidence.json"]:
        with pytest.raises(GateError, check=lambda error: error.code == code):
            verify_evidence(read_evidence(write_edited_evidence(path, edit, tmp_path)))


@pytest.mark.parametrize(
    "edit",
    [
        "screen['launches'][0]['samples'][0] *= 1.01",
        "arm['sha256'] = arm['sha256'][:-4] + '0000'",
        "document['plans'].clear()",
        "document['plans'][0]['looks'][-1]['error_rate'] = 0.01",
        "document['plans'][0]['looks'][0]['case_error_rate'] = 0.5",
        "document['plans'][0]['margins']['baseline'] = 0",
        "document['rules']['vetoes']['min_d'] = 99",
        "document['rules']['max_regression'] = 0; document['cases'][2]['higher_is_better'] = True",
        "for item in document['rounds']:\n"
        "    item['stage'] = item['stage'].replace('rebuild', 'warmup')",
    ],
)
def test_an_edited_plan_is_refused(validated_project, tmp_path, edit):
    assert validated_project.evidence["version"] == VERSION
    if "screen" in edit:
        edit = "[item for item in screen['launches'] if item['arm'] == 'baseline'][0]"
        edit += "['samples'][0] *= 1.01"
    path = write_edited_evidence(validated_project.root / ".acf-gate/evidence.json", edit, tmp_path)
    validated_project.run_command("report", str(path)).assert_error(UNSUPPORTED)


@pytest.mark.parametrize("name", ["fail", "recheck-slower"])
def test_a_fail_cannot_be_turned_into_a_pass(tmp_path, name):
    path = REPOSITORY / f"tests/stored/1/evidence/{name}.json"
    for edit in ("", "winner['reason'] = 'inconclusive'", "winner['reason'] = None"):
        with pytest.raises(GateError, check=lambda error: error.code == UNSUPPORTED):
            verify_evidence(
                read_evidence(
                    write_edited_evidence(
                        path, f"document['verdict']['passed'] = True; {edit}", tmp_path
                    )
                )
            )
