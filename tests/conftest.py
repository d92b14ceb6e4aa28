import pytest
from project import BINARY, Project
from provider import Provider


@pytest.fixture
def project(tmp_path):
    assert BINARY.exists(), "build sayso first: scripts/test does"
    project = Project(tmp_path)
    yield project
    project.close()


@pytest.fixture(params=["stdio", "http"])
def door(request):
    return request.param


@pytest.fixture
def provider():
    provider = Provider()
    yield provider
    provider.close()
