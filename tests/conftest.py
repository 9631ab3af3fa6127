import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support.fake_github import FakeGitHub  # noqa: E402
from tests.support.project import Project  # noqa: E402
from tests.support.runner import Runner  # noqa: E402
from tests.support.scripted import ScriptedProject  # noqa: E402

shared = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=100, derandomize=True, **shared)
settings.register_profile("fuzz", max_examples=20_000, **shared)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture
def project(tmp_path, request):
    real = request.node.get_closest_marker("real_processes")
    return Project(tmp_path) if real else ScriptedProject(tmp_path)


@pytest.fixture
def fake_github(tmp_path, request):
    fake_github = FakeGitHub(tmp_path / "remote.git", getattr(request, "param", ""))
    yield fake_github
    fake_github.close()
    assert fake_github.protocol_errors == []


@pytest.fixture
def runner(project, fake_github):
    return Runner(project, fake_github)


@pytest.fixture
def stand_in_compileiq():
    """Return the variables under which `import compileiq` searches just these ACFs."""
    return lambda *acfs: {
        "PYTHONPATH": str(Path(__file__).parent / "support/stand_ins"),
        "STAND_IN_CANDIDATES": " ".join(acf.hex() for acf in acfs),
    }
