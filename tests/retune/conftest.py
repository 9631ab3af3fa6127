import pytest

from tests.support.fake_retune_github import RetuneGitHub, RetuneWorkflow


@pytest.fixture
def fake_github(tmp_path):
    fake_github = RetuneGitHub(tmp_path / "remote.git")
    yield fake_github
    fake_github.close()
    assert fake_github.protocol_errors == []


@pytest.fixture
def workflow(runner):
    return RetuneWorkflow(runner)
