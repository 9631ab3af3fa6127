"""A project with two variants, for two fake GPUs."""

from tests.support.project import (
    build_fake_nvml,
    format_toml,
    make_acf,
    make_config,
    make_results_csv,
)

FIRST_ACF, SECOND_ACF = make_acf("one", 1.05), make_acf("two", 1.1)


def make_variant_config(shared="", **variants):
    tables = (
        f"[targets.matmul.variants.{name}]\n{format_toml(**values)}"
        for name, values in variants.items()
    )
    return (
        f'{make_config(candidates=None)}[targets.matmul]\noutput-dir = "out"\n{shared}'
        + "".join(tables)
    )


TWO_VARIANT_CONFIG = make_variant_config(
    first={"gpu": ["Fake GPU 1*"], "runs_on": ["self-hosted", "one"], "candidates": "a.csv"},
    second={"gpu": "Fake GPU 2", "runs_on": ["self-hosted", "two"], "candidates": "b.csv"},
)
FILES = {
    "acf-gate.toml": TWO_VARIANT_CONFIG,
    "a.csv": make_results_csv(FIRST_ACF),
    "b.csv": make_results_csv(SECOND_ACF),
}


def select_fake_gpu(project, index):
    if not (project.parent_directory / "libnvidia-ml.so.1").exists():
        build_fake_nvml(project.parent_directory)
    project.variables |= dict.fromkeys(
        ("LD_LIBRARY_PATH", "FAKE_NVML"), str(project.parent_directory)
    )
    project.variables["CUDA_VISIBLE_DEVICES"] = str(index)
