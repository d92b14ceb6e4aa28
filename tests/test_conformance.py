"""The official conformance suite, directly against a fixture server and then through the gateway."""

import json
import subprocess
import sys

import pytest
from conformance import REVISIONS, run_suite
from project import TESTS

FIXTURE = [sys.executable, str(TESTS / "servers/conformance_fixture.py")]


def start_fixture(project):
    return project.spawn([*FIXTURE, "--port", "0"], stdout=subprocess.PIPE).stdout.readline().decode().strip()


def failures(results):
    return {scenario: failed for scenario, failed in results.items() if failed}


@pytest.mark.parametrize("revision", REVISIONS)
def test_the_fixture_passes_directly(project, revision):
    assert failures(run_suite(start_fixture(project), revision, strict=True)) == {}


@pytest.mark.parametrize("upstream", ["http", "stdio"])
@pytest.mark.parametrize("revision", REVISIONS)
def test_every_required_scenario_passes_through_the_gateway(project, revision, upstream):
    if upstream == "http":
        server = f'url = "{start_fixture(project)}"'
    else:
        # One process speaks one era, and some scenarios look at a server's own input rounds.
        server = f'command = "{FIXTURE[0]}"\nargs = {json.dumps(FIXTURE[1:])}\nprotocol = "{revision}"'
    project.apply(f"[servers.fixture]\n{server}")
    served = project.serve()
    served.client().tools()

    results = run_suite(f"{served.url}/mcp", revision, project.token("--caller", "suite"), strict=True)

    assert failures(results) == {}
    assert len(results) == {"2025-11-25": 30, "2026-07-28": 37}[revision]
    project.run("verify")
