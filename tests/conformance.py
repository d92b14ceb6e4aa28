"""Runs the official MCP conformance suite against a server and reads its results."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import quote

TESTS = Path(__file__).resolve().parent
NODE = TESTS.parent / ".tools/node/bin/node"
SUITE = TESTS / "node_modules/@modelcontextprotocol/conformance"

REVISIONS = ("2025-11-25", "2026-07-28")

# Shorter than pytest's limit, so that a hang is reported with the suite's output.
TIMEOUT_SECONDS = 100

# The suite has no option for request headers, so Node preloads this. Unlike a relay it leaves the
# suite connected straight to the server: Host, Origin, streaming and disconnects are all its own.
# Most scenarios send through undici (which is also behind `fetch`), a few through node:http.
_ADD_BEARER_TOKEN = """
import { subscribe } from "node:diagnostics_channel";

const server = new URL(process.env.CONFORMANCE_URL);
const bearer = `Bearer ${process.env.CONFORMANCE_TOKEN}`;
subscribe("undici:request:create", ({ request }) => {
  if (new URL(request.origin).origin === server.origin) request.addHeader("authorization", bearer);
});
subscribe("http.client.request.created", ({ request }) => {
  if (request.getHeader("host") === server.host) request.setHeader("authorization", bearer);
});
"""

_RESULT_DIRECTORY = re.compile(r"server-(?P<scenario>.+)-\d{4}-\d\d-\d\dT[\d-]+Z")

Check = dict[str, Any]


class SuiteError(RuntimeError):
    """The suite gave no verdict on some required scenario."""


def required_scenarios(revision: str) -> list[str]:
    """The server scenarios that `revision` requires, from the list that the suite ships."""
    if not (SUITE.is_dir() and NODE.exists()):
        raise SuiteError("the conformance suite or its Node is not installed: run scripts/setup")
    path = SUITE / "requirements" / f"{revision}.yaml"
    if not path.is_file():
        raise SuiteError(f"the suite has no requirements for revision {revision!r}")
    section = re.search(r"^server:\n((?: +- \S+\n)+)\n", path.read_text(encoding="utf-8"), re.MULTILINE)
    if section is None:
        raise SuiteError(f"{path} has no plain `server:` list")
    return re.findall(r"- (\S+)", section[1])


def run_suite(
    url: str, revision: str, token: str | None = None, *, strict: bool = False
) -> dict[str, list[str]]:
    """Map each server scenario that `revision` requires to its failed checks, as "id: message".

    An empty list is a pass. The suite reports a broken SHOULD as a warning and skips checks of features
    that the server does not advertise; `strict` counts both as failures.
    """
    required = required_scenarios(revision)
    with tempfile.TemporaryDirectory(prefix="conformance-") as directory:
        output = _run(url, revision, token, Path(directory))
        results = _read_results(Path(directory))
    if missing := [scenario for scenario in required if not results.get(scenario)]:
        raise SuiteError(f"the suite reported no checks for {', '.join(missing)}\n{output}")

    passing = {"SUCCESS", "INFO"} if strict else {"SUCCESS", "INFO", "WARNING", "SKIPPED"}
    return {
        scenario: [_describe(check) for check in results[scenario] if check["status"] not in passing]
        for scenario in required
    }


def _run(url: str, revision: str, token: str | None, results: Path) -> str:
    """Run the suite, which writes its results under `results`, and return what it printed."""
    command = [str(NODE)]
    environment = dict(os.environ)
    if token is not None:
        command += ["--import", f"data:text/javascript,{quote(_ADD_BEARER_TOKEN)}"]
        environment |= {"CONFORMANCE_URL": url, "CONFORMANCE_TOKEN": token}
    command += [str(SUITE / "dist/index.js"), "server", "--url", url]
    command += ["--requirements", revision, "--output-dir", str(results)]
    try:
        process = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as timeout:
        output = (timeout.output or b"").decode(errors="replace")
        raise SuiteError(f"the suite did not finish in {TIMEOUT_SECONDS} s\n{output}") from None

    output = process.stdout.decode(errors="replace")
    # Status 1 means failed checks, but also a crash; only a finished run prints the summary.
    if process.returncode not in (0, 1) or "=== SUMMARY ===" not in output:
        raise SuiteError(f"the suite stopped early with status {process.returncode}\n{output}")
    return output


def _read_results(directory: Path) -> dict[str, list[Check]]:
    return {
        match["scenario"]: json.loads(path.read_bytes())
        for path in directory.glob("*/checks.json")
        if (match := _RESULT_DIRECTORY.fullmatch(path.parent.name))
    }


def _describe(check: Check) -> str:
    status = "" if check["status"] == "FAILURE" else f" ({check['status'].lower()})"
    return f"{check['id']}{status}: {check.get('errorMessage') or check['description']}"
