"""One kernel on several GPUs and toolkits."""

import json
import shlex
import tomllib

import jsonschema
import pytest

from tests.support.project import (
    make_config,
)
from tests.support.variants import (
    FILES,
    SECOND_ACF,
    make_variant_config,
    select_fake_gpu,
)
from validator.errors import GateError
from validator.settings.fields import build_json_schema
from validator.settings.load import Options, parse_targets, select_targets


def test_a_variant_overrides_its_target_and_publishes_in_a_subdirectory():
    text = make_variant_config(
        'threshold = "2%"\ncandidates = "r.csv"\n',
        a={"gpu": "A"},
        b={"gpu": "B", "threshold": "3%"},
    )
    a, b = targets = parse_targets(text.encode(), Options())
    assert [
        (target.name, target.kernel, target.settings.published_directory, target.report_dir)
        for target in targets
    ] == [
        ("matmul/a", "matmul", "out/a", ".acf-gate/matmul/a"),
        ("matmul/b", "matmul", "out/b", ".acf-gate/matmul/b"),
    ]
    assert (a.settings.threshold, b.settings.threshold) == (0.02, 0.03)
    assert select_targets(targets, Options(targets=["matmul"])) == targets
    assert select_targets(targets, Options(targets=["matmul/b"])) == [b]
    assert jsonschema.Draft7Validator(build_json_schema()).is_valid(tomllib.loads(text))


@pytest.mark.parametrize(
    ("first", "second", "has_conflict"),
    [
        ({"gpu": "NVIDIA H100*"}, {"gpu": "NVIDIA H100 PCIe"}, True),
        ({"gpu": "NVIDIA H*"}, {"gpu": "NVIDIA H200*"}, True),
        ({}, {"gpu": "NVIDIA B200"}, True),
        ({"gpu": "*H100*"}, {"gpu": "*B200*"}, False),
        ({"ptxas": "/13.3/ptxas"}, {"ptxas": "/13.4/ptxas"}, False),
    ],
)
def test_two_variants_cannot_share_a_gpu_and_compiler(first, second, has_conflict):
    text = make_variant_config('candidates = "r.csv"\n', a=first, b=second).encode()
    if has_conflict:
        with pytest.raises(GateError) as error:
            parse_targets(text, Options())
        assert error.value.code == "variant-conflict"
    else:
        assert len(parse_targets(text, Options())) == 2


@pytest.mark.parametrize(
    ("text", "code", "value"),
    [
        ("[targets.k]\nvariants = 1", "invalid-setting", "[targets.k.variants.NAME]"),
        ('[targets.k.variants."a/b"]', "invalid-setting", "a/b"),
        ("[targets.k.variants.a]\ngpus = 'x'", "unknown-setting", "`gpu`"),
        (
            "[targets.k.variants.a]\ngpu = 'A'\ncandidates = 'x/r.csv'\n"
            "[targets.k.variants.b]\ngpu = 'B'\ncandidates = 'y/r.csv'",
            "output-directory-conflict",
            "`output-dir`",
        ),
    ],
)
def test_invalid_variants_are_refused(text, code, value):
    with pytest.raises(GateError) as error:
        parse_targets((make_config() + text).encode(), Options())
    assert error.value.code == code and value in str(error.value)


@pytest.mark.real_processes
def test_each_command_selects_the_variant_for_the_gpu(project):
    project.write(FILES | {"two.acf": SECOND_ACF})
    project.write_script(benchmark="assert env['ACF_GATE_TARGET'] == 'matmul'")
    for command in ("run", "doctor", "score"):
        project.run_command(command).assert_error("gpu-mismatch", "matmul/first", "matmul/second")
    select_fake_gpu(project, 1)
    assert project.run().target["target"] == "matmul/second"
    assert (project.root / "out/second/best.acf").read_bytes() == SECOND_ACF
    provenance = json.loads((project.root / "out/second/best.provenance.json").read_text())
    assert (provenance["target"], provenance["variant"], provenance["gpus"]) == (
        "matmul",
        "second",
        ["Fake GPU 2"],
    )
    project.run("--target", "matmul/first").assert_error("gpu-mismatch", "Fake GPU 2")
    assert float(project.run_command("score", "two.acf").stdout) == pytest.approx(1 / 1.1, rel=0.02)

    lines = project.read_report("matmul/second/report.md").splitlines()
    reproduce_command = next(line for line in lines if line.startswith("acf-gate run"))
    assert project.run_command(*shlex.split(reproduce_command)[1:]).status == 0
    assert not (project.root / "out/second/second").exists()
