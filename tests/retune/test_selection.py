"""The cause of a search, and whether the published ACF is removed or must be beaten."""

from datetime import UTC, datetime

import pytest

from validator.model.history import ArtifactStatus, Measurement, MeasurementKind
from validator.model.kernels import BoundKernel
from validator.model.machine import Machine
from validator.model.observation import CodeObservation, OutdatedAcf
from validator.pipeline.published_state import PublishedState
from validator.retune.selection import SearchNeed, find_search_need
from validator.schema.provenance import decode_provenance

GAIN = 0.2
WIN = Measurement(datetime(2027, 1, 1, tzinfo=UTC), MeasurementKind.WIN, gain=GAIN)
KERNEL = BoundKernel("sm_90a", "sha", ("kernel",), "triton")


@pytest.mark.parametrize(
    ("outdated_cause", "new_release", "knobs", "expected"),
    [
        (None, "", "{}", None),
        (None, "13.4", "{}", SearchNeed("new-compiler", GAIN, min_gain=GAIN)),
        ("compiler-missing", "13.4", "{}", SearchNeed("new-compiler", GAIN, removes_acf=True)),
        ("compiler-missing", "", "{}", SearchNeed("new-compiler", GAIN)),
        ("kernel-changed", "", "{}", SearchNeed("outdated", GAIN, removes_acf=True)),
        ("kernel-changed", "", '{"block": 64}', SearchNeed("outdated", GAIN)),
        ("some-kernels-changed", "", "{}", SearchNeed("outdated", GAIN)),
    ],
)
def test_only_files_that_no_longer_apply_are_removed(outdated_cause, new_release, knobs, expected):
    outdated = outdated_cause and OutdatedAcf(outdated_cause, "sha", "13.3", GAIN, ())
    observation = CodeObservation("arm", "code", (), (), "", () if outdated else (KERNEL,))
    state = PublishedState(observation, outdated, new_release, Machine())
    status = ArtifactStatus("k", "tuning", (), initial_measurement=WIN)
    provenance = decode_provenance(f'{{"knobs": {knobs}}}'.encode(), "path")
    assert find_search_need(state, status, provenance) == expected
