"""The settings model that defines the file, the flags, the inputs, the schema and the docs."""

import tomllib

import jsonschema
import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.project import REPOSITORY
from tools.generate import generate_files
from validator.action import OUTPUTS, OWN_INPUTS
from validator.commands.arguments import build_parser, get_setting_flags
from validator.errors import GateError
from validator.model.rules import Rules
from validator.settings.fields import SPECS, build_json_schema, format_flags
from validator.settings.load import Options, parse_targets
from validator.storage.evidence import create_rules

BASE = 'candidates = "t/r.csv"\nbenchmark = "b"\ncheck = "c"\n'


def load_settings(text="", **overrides):
    (target,) = parse_targets(text.encode() if isinstance(text, str) else text, Options(overrides))
    return target.settings


def test_flags_override_the_table_and_the_table_overrides_shared_keys():
    text = BASE + "top = 1\nseed = 1\ntrials = 101\n[targets.k]\ntop = 2\nseed = 2\n"
    actual = load_settings(text, seed="3")
    assert (actual.trials, actual.top, actual.seed, actual.published_directory) == (101, 2, 3, "t")


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ('threshold = "1,5 %"', 0.015),
        ("threshold = 0", 0),
        ('budget = "1.5 hours"', 5400),
        ('timeout = "90s"', 90),
        ("timeout = 90", 90),
        ('top = " 7 "', 7),
        ('direction = "MAX"', ("max",)),
        ('sources = "a.py, b/*.cu"', ("a.py", "b/*.cu")),
        ('sources = ["a,b.cu", "c"]', ("a,b.cu", "c")),
        (r"sources = 'a\,b.cu, c'", ("a,b.cu", "c")),
        ('holdout = "m=1,n=2"', ("m=1,n=2",)),
        ("output-dir = '.\\out\\k\\'", "out/k"),
        ('lock-clocks = "On"', True),
    ],
)
def test_value_spellings_are_parsed(line, value):
    windows_text = ("\ufeff" + BASE + line).replace("\n", "\r\n")
    assert load_settings(windows_text).to_dict()[line.split()[0]] == value


@pytest.mark.parametrize(
    ("text", "code", "value"),
    [
        ("threshold = 1", "invalid-setting", "`threshold`"),
        ("threshold = 1%", "invalid-config", "line 4"),
        ("notes = “hello”", "invalid-config", "line 4"),
        ("warmup = 49", "invalid-setting", "50"),
        ("trials = 99", "invalid-setting", "100"),
        ('budget = "5 ms"', "invalid-setting", "`budget`"),
        ("max_regression = 0", "unknown-setting", "`max-regression`"),
        ("[target.k]", "unknown-setting", "`targets`"),
        ("[[targets]]", "invalid-setting", "[targets.NAME]"),
        ('[targets."a b"]', "invalid-setting", "'a b'"),
        ('[targets."a/b"]', "invalid-setting", "'a/b'"),
        ('output-dir = "out"\n[targets.a]\n[targets.b]', "output-directory-conflict", "out"),
        ('report-dir = "t"', "output-directory-conflict", "`report-dir`"),
        ('score-regex = "mean"', "invalid-setting", "`score-regex`"),
        ('limits = ["regs < 3"]', "invalid-setting", "regs < 3"),
        ("<<<<<<< HEAD", "invalid-config", "line 4"),
    ],
)
def test_invalid_settings_are_refused(text, code, value):
    with pytest.raises(GateError) as error:
        parse_targets((BASE + text).encode(), Options())
    assert error.value.code == code and value in str(error.value)


@given(
    st.sampled_from(sorted(SPECS)),
    st.from_regex(r"[0-9]{1,6}(\.[0-9]{1,6})? ?(h|%|min|)", fullmatch=True)
    | st.text()
    | st.integers()
    | st.floats()
    | st.lists(st.text() | st.integers()),
)
@example("sources", ["a,b", "c\\,d", "e\\"])
@example("cases", ["a,b", "c\\,d"])
@example("preload", [])
def test_any_value_is_refused_or_round_trips_through_flags(key, value):
    try:
        expected = load_settings(BASE, **{key: value}).to_dict()
    except GateError:
        return
    flags = format_flags(expected)
    reparsed = load_settings(**get_setting_flags(build_parser().parse_args(["run", *flags])))
    assert format_flags(reparsed.to_dict()) == flags
    if isinstance(expected[key], tuple):
        assert reparsed.to_dict() == expected


def test_the_rules_defaults_are_the_settings_defaults():
    assert create_rules(load_settings(BASE, seed=0)) == Rules()


def test_the_generated_files_are_current():
    assert {name: (REPOSITORY / name).read_text() for name in generate_files()} == generate_files()


@pytest.mark.parametrize("path", ["action.yml", "native/action.yml"])
def test_the_actions_inputs_are_the_settings(path):
    action = yaml.safe_load((REPOSITORY / path).read_text())
    assert (
        action["inputs"].keys() == {*SPECS, *OWN_INPUTS}
        and action["outputs"].keys() == OUTPUTS.keys()
    )
    assert [key for key, definition in action["inputs"].items() if "default" in definition] == [
        "github-token"
    ]


def test_the_schema_accepts_the_examples_and_refuses_invalid_documents():
    validator = jsonschema.Draft7Validator(build_json_schema())
    examples = sorted(REPOSITORY.glob("examples/*/acf-gate.toml"))
    assert examples and all(
        validator.is_valid(tomllib.loads(path.read_text())) for path in examples
    )
    for document in ({"threshold": 1}, {"targets": {"k": {"treshold": "1%"}}}, {"warmup": 5}):
        assert not validator.is_valid(document)
