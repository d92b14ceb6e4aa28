import os
import sys

import pytest
from approving import Approvers
from driving import Shop
from project import PERMIT_ALL, Project
from provider import Provider
from triage.worker import NO_TELEMETRY

import sayso

os.environ.update(NO_TELEMETRY)
os.environ.pop("SAYSO_TOKEN", None)

# scripts/test runs these tests in both environments.
IS_CREWAI = sys.prefix.endswith("crewai")
FRAMEWORKS = ["crewai"] if IS_CREWAI else ["langgraph", "llamaindex", "agno"]
HOSTED = "notify = []\n[servers.app]\nhosted = true\n"
APPROVERS = (
    '\npermit (principal == Approver::"ana", action in [Action::"approve", Action::"reconcile"], resource);'
)


def pytest_ignore_collect(collection_path):
    if not collection_path.name.startswith("test_"):
        return None
    if collection_path.stem in ("test_adapters", "test_conformance_table", "test_prompts", "test_span"):
        return None
    return (collection_path.stem == "test_crewai") != IS_CREWAI or None


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    monkeypatch.setenv("HOME", str(project.home))
    for name in ("XDG_STATE_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    yield project
    project.close()


@pytest.fixture
def provider():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def start(project):
    """Starts a gate on a hosted server `app`, with more config."""
    gates = []

    def start(config="", policy=PERMIT_ALL, **options):
        project.write(HOSTED + config, policy + APPROVERS)
        gates.append(sayso.local(project.root / "sayso.toml", **{"caller": "agent", "apply": True} | options))
        return gates[-1]

    yield start
    for gate in gates:
        gate.close()


@pytest.fixture
def shop(start):
    return Shop(start)


@pytest.fixture
def ana(project):
    """Runs `sayso ARGS` as an approver."""
    people = Approvers(project)
    return lambda *args: people.run("ana", *args)


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return __import__(f"with_{request.param}")
