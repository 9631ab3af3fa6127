"""Many targets from few settings: `matrix`, shared variants and default directories."""

import json
import re
import subprocess
import tomllib

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.project import make_acf, make_config
from validator.errors import GateError
from validator.settings.fields import build_json_schema
from validator.settings.load import Options, parse_targets, select_targets
from validator.settings.matrix import substitute_setting

COMMANDS = 'benchmark = "b"\ncheck = "c"\n'
VARIANTS = '[variants.h100]\ngpu = "H100"\ntop = 3\n[variants.b200]\ngpu = "B200"\n'


def load_by_name(text, **options):
    targets = parse_targets(text.encode(), Options(**options))
    jsonschema.validate(tomllib.loads(text), build_json_schema())
    return {target.name: target.settings for target in select_targets(targets, Options(**options))}


def test_matrix_declares_a_target_for_each_combination():
    targets = load_by_name(
        """
        check = "awk '{print}' ${size} {other} {dtype}"
        top = "{size}"
        [targets."gemm-{size}-{dtype}"]
        matrix = { size = [128, 256], dtype = ["f16", "a, b"] }
        benchmark = "python bench.py {size}"
        sources = "common.py, {dtype}.py"
        cases = ["{dtype}*"]
        score-regex = '{dtype}: (\\d{3})'
        """
    )
    assert list(targets) == ["gemm-128-f16", "gemm-128-a-b", "gemm-256-f16", "gemm-256-a-b"]
    last = targets["gemm-256-a-b"]
    assert (last.benchmark, last.top) == ("python bench.py 256", 256)
    assert last.check == "awk '{print}' ${size} {other} 'a, b'"
    assert (last.sources, last.cases) == (("common.py", "a, b.py"), ("a, b*",))
    assert last.score_regex == re.escape("a, b") + r": (\d{3})"
    assert last.candidates == "tuning/gemm-256-a-b/results.csv"


def test_shared_variants_apply_to_every_kernel():
    kernels = json.dumps([f"k{index}" for index in range(500)])
    text = f'{COMMANDS}{VARIANTS}[targets."{{kernel}}"]\nmatrix.kernel = {kernels}\ntop = 9'
    assert len(load_by_name(text)) == 1000
    targets = load_by_name(text, targets=["k7"], overrides={"notes": "{kernel}"})
    assert [
        (name, target.candidates, target.published_directory, target.top, target.notes)
        for name, target in targets.items()
    ] == [
        ("k7/h100", "tuning/k7/h100.csv", "tuning/k7/h100", 3, "k7"),
        ("k7/b200", "tuning/k7/b200.csv", "tuning/k7/b200", 9, "k7"),
    ]


def test_target_selects_or_extends_shared_variants():
    tables = '[targets.a]\nvariants = ["b200"]\n[targets.b]\nvariants = []\n'
    targets = load_by_name(f"{COMMANDS}{VARIANTS}{tables}[targets.c.variants.h100]\ntop = 4")
    assert list(targets) == ["a/b200", "b", "c/h100", "c/b200"]
    assert (targets["c/h100"].gpu, targets["c/h100"].top) == (("H100",), 4)


@pytest.mark.parametrize(
    ("text", "code", "value"),
    [
        ('[targets."k-{n}"]', "invalid-setting", "`n`"),
        ('[targets."k-{n}"]\nmatrix = { n = [1], m = [2] }', "invalid-setting", "`m`"),
        ('[targets."k-{n}"]\nmatrix = { n = [] }', "invalid-setting", "`n`"),
        ('[targets."k-{n}"]\nmatrix = { n = 1 }', "invalid-setting", "`n`"),
        ('[targets."k-{n}"]\nmatrix = { n = ["a\\nb"] }', "invalid-setting", "`n`"),
        ('[targets."k-{n}"]\nmatrix = { n = [1] }\ntop = "{m}"', "invalid-setting", "`top`"),
        ('[targets."{n}"]\nmatrix = { n = [".."] }', "invalid-setting", "'..'"),
        ("[targets.k]\nmatrix = [1]", "invalid-setting", "`matrix`"),
        ("matrix = { n = [1] }", "unknown-setting", "`matrix`"),
        ('[targets.k]\nvariants = ["x"]', "invalid-setting", "`x`"),
        ('[targets.k]\nmatrix = { n = [1, 2] }\nnotes = "{n}"', "duplicate-target", "`k`"),
        ('[targets.k1]\n[targets."k{n}"]\nmatrix = { n = [1] }', "duplicate-target", "`k1`"),
        (
            '[targets."{a}{b}{c}{d}"]\n'
            + "".join(f"matrix.{key} = {[*range(99)]}\n" for key in "abcd"),
            "limit-exceeded",
            "10,000",
        ),
        (
            '[targets."k{n}"]\nmatrix = { n = ["a b"] }\nbuild = "echo `echo {n}`"',
            "invalid-setting",
            "'a b'",
        ),
    ],
)
def test_invalid_matrix_is_refused(text, code, value):
    with pytest.raises(GateError) as error:
        parse_targets((COMMANDS + text).encode(), Options())
    assert error.value.code == code and value in str(error.value)


@settings(max_examples=40)
@given(st.lists(st.sampled_from([*"'\"\\$`;&|() #*~!aé", "{v}", "$HOME"])).map("".join))
def test_value_stays_text_in_any_quotes(value):
    arguments = ["{v}", "'{v}'", '"{v}"', "$'{v}'", "$UNSET{v}", '"$UNSET{v}"', '"${UNSET}{v}"']
    arguments += ['"$(printf %s {v})"', '"$(printf %s "{v}")"', "\"$(printf %s '{v}')\""]
    template = "# it's a comment\n: \\' \"'\" '\"'; printf '%s\\n' " + " ".join(arguments)
    command = substitute_setting("benchmark", template, {"v": value})
    output = subprocess.check_output(["bash", "-c", command], text=True)
    assert output.splitlines() == [value] * len(arguments)


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ("[targets.a]\n[targets.b]", ["t/a", "t/b"]),
        ('[targets.a]\noutput-dir = "t"\n[targets.b]', ["t", "t/b"]),
        ('[targets.a]\n[targets.b]\ncandidates = "u/r.csv"', ["t", "u"]),
        (f"{VARIANTS}[targets.a]\n[targets.b]", ["t/a/h100", "t/a/b200", "t/b/h100", "t/b/b200"]),
    ],
)
def test_colliding_default_directories_get_the_target_name(tables, expected):
    targets = load_by_name(f'{COMMANDS}candidates = "t/pack.zip"\n{tables}')
    assert [target.published_directory for target in targets.values()] == expected


def test_matrix_targets_with_shared_candidates_publish_separately(project):
    table = '[targets."k{n}"]\nmatrix = { n = [1, 2] }\nnotes = "size {n}"'
    project.write({"acf-gate.toml": make_config() + table})
    project.write_results(winner := make_acf("fast", 1.05))
    assert project.run().status == 0
    for index in (1, 2):
        assert (project.root / f"tuning/k{index}/best.acf").read_bytes() == winner
        assert f"size {index}" in (project.root / f"tuning/k{index}/validation-log.csv").read_text()
