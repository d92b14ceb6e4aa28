"""One table of calls, through every door: the same answers, the same effects, the same evidence."""

import json
import subprocess
from dataclasses import dataclass

import pytest
from api import Api
from approving import Approvers, wait_past
from clients import grounds_of, ran
from project import BINARY, Project, tool

AGENT, FINDING, TOOL = "remediation-agent", "finding:demo-001", "findings.acknowledge_finding"
EMBEDDED = BINARY.parent / "examples/embedded"
ACKNOWLEDGE = tool(
    "acknowledge_finding",
    required=["resource", "environment"],
    resource="string",
    environment={"type": "string", "enum": ["test", "staging", "production"]},
)


def policy(source):
    scope = f'(principal == Caller::"{AGENT}", action == Action::"{TOOL}", resource == Resource::"{FINDING}")'
    where = f'principal.source == "{source}" && context.environment =='
    return f"""
@id("test-is-allowed") permit {scope} when {{ {where} "test" }};
@id("staging-is-forbidden") forbid {scope} when {{ {where} "staging" }};
@id("production-needs-a-person") permit {scope} when {{ {where} "production" && context.approved }};
@id("security-reviews")
permit (principal == Approver::"security-reviewer", action == Action::"approve", resource)
when {{ context.tool == "{TOOL}" && context.caller == Caller::"{AGENT}" && context.source == "{source}"
    && context.environment == "production" }};
"""


class Door:
    """`call` returns the verdict, or "unknown", and the reason if the call did not run."""

    is_hosted = False

    def __init__(self, project, mock):
        self.project, self.mock, self.raises = project, mock, False

    def effects(self):
        return self.mock.effects()

    def break_tool(self):
        """From now on the tool has its effect and gives no answer."""
        self.raises = True
        self.mock.update(tools=[ACKNOWLEDGE | {"does": "crash"}])


def summary(verdict, state, reason):
    return {"succeeded": ("allow", None), "unknown": ("unknown", None)}.get(state, (verdict, reason))


class Mcp(Door):
    client = None

    def call(self, caller, args):
        self.client = self.client or self.project.connect(self.transport, caller=caller)
        response = self.client.call("acknowledge_finding", args)
        if ran(response):
            return "allow", None
        # Only a JSON-RPC error reaches the host rather than the model.
        if "error" in response:
            return grounds_of(response)["state"], None
        return grounds_of(response)["verdict"], grounds_of(response)["reason"]


class McpStdio(Mcp):
    transport, source = "stdio", "local"


class McpHttp(Mcp):
    transport, source = "http", "key"


class HttpApi(Door):
    source, api = "key", None

    def call(self, caller, args):
        self.api = self.api or Api(self.project.serve(), self.project.token("--caller", caller))
        response = self.api.propose(TOOL, args)
        body = response.json()
        statuses = {"succeeded": 200, "waiting": 202, "denied": 403, "unknown": 502}
        assert response.status_code == statuses[body["state"]]
        return summary(body["verdict"], body["state"], body["reason"])


class Library(Door):
    source = "local"

    def call(self, caller, args):
        assert EMBEDDED.exists(), "build the examples first: scripts/test does"
        done = subprocess.run(
            [EMBEDDED, self.project.store, caller, self.source, self.project.home / "effects"],
            input=json.dumps({"tool": TOOL, "args": args, "raise": self.raises}) + "\n",
            env=self.project.env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        reply = json.loads(done.stdout)
        return summary(reply["verdict"], reply["state"], reply["reason"])

    def effects(self):
        assert self.mock.effects() == []
        return [json.loads(line) for line in (self.project.home / "effects").read_text().splitlines()]


@dataclass
class Row:
    environment: str
    answer: tuple
    calls: int = 0
    approval: str = "not_applicable"
    rules: tuple | None = None
    caller: str = AGENT
    resource: str = FINDING
    wrong_source: bool = False
    # Who does what between a first call, which asks, and the call that counts; and the exit status.
    reviews: tuple = ()
    expires: bool = False
    raises: bool = False


RAN, NO_RULE = ("allow", None), ("deny", "no_matching_rule")
APPROVE, REVOKE = ("security-reviewer", "approve", 0), ("security-reviewer", "revoke", 0)
ROWS = {
    "test": Row("test", RAN, 1, rules=("test-is-allowed",)),
    "staging": Row("staging", ("deny", "forbidden"), rules=("staging-is-forbidden",)),
    "no approval": Row("production", ("ask", "missing"), 0, "missing", ("production-needs-a-person",)),
    "approved": Row("production", RAN, 1, "validated", reviews=(APPROVE,)),
    "unprivileged reviewer": Row(
        "production",
        ("ask", "unauthorized_approver"),
        approval="unauthorized_approver",
        reviews=(("unprivileged-reviewer", "approve", 1),),
    ),
    "expired": Row("production", ("ask", "expired"), 0, "expired", reviews=(APPROVE,), expires=True),
    "revoked": Row("production", ("ask", "revoked"), 0, "revoked", reviews=(APPROVE, REVOKE)),
    "unprivileged agent": Row("test", NO_RULE, rules=(), caller="unprivileged-agent"),
    "wrong source": Row("test", NO_RULE, rules=(), wrong_source=True),
    "other finding": Row("test", NO_RULE, rules=(), resource="finding:demo-999"),
    "no answer": Row("test", ("unknown", None), 1, raises=True),
}


def comparable(records):
    """Without sources, times and digests, and with ids numbered in order of appearance."""
    varying = {"seq", "time", "now", "expires", "source", "payload", "digest"}
    records = [record for record in records if record["kind"] not in ("apply", "key")]
    text = json.dumps([{k: v for k, v in record.items() if k not in varying} for record in records])
    for number, id in enumerate(dict.fromkeys(record["id"] for record in records)):
        text = text.replace(id, f"action {number}")
    return json.loads(text)


def play(project, door_type, row):
    """Checks one row at one door, and returns its evidence."""
    mock, people = project.mock([ACKNOWLEDGE], "findings"), Approvers(project)
    server = "[servers.findings]\nhosted = true" if door_type.is_hosted else mock.toml
    config = f"""hold = "0s"
{server}
[tools."{TOOL}"]
resource = "{{resource}}"
environment = "{{environment}}"
approval = {{ ttl = "{"3s" if row.expires else "15m"}" }}
"""
    door, args = door_type(project, mock), {"resource": row.resource, "environment": row.environment}
    other_source = {"local": "key", "key": "local"}[door.source]
    project.apply(config, policy(other_source if row.wrong_source else door.source))
    if row.raises:
        door.break_tool()
    if row.reviews:
        people.token(row.reviews[0][0])
        assert door.call(row.caller, args) == ("ask", "missing")
        id = project.log()[0]["id"]
        for approver, act, status in row.reviews:
            people.run(approver, act, id, status=status)
    if row.expires:
        wait_past(project.log("approval")[0]["expires"])

    assert door.call(row.caller, args) == row.answer
    assert door.effects() == [args] * row.calls

    records = project.json("log")
    decision = [record for record in records if record["kind"] == "decision"][-1]
    assert (decision["caller"], decision["source"], decision["tool"]) == (row.caller, door.source, TOOL)
    assert (decision["args"], decision["resources"]) == (args, [row.resource])
    assert (decision["environment"], decision["approval"]) == (row.environment, row.approval)
    assert row.rules in (None, tuple(decision["rules"]))
    outcomes = [record for record in records if record["kind"] == "outcome"]
    assert [it["state"] for it in outcomes] == ["unknown" if row.raises else "succeeded"] * row.calls
    if row.raises:
        assert outcomes[0]["execution_attempted"] is True
        assert outcomes[0]["external_side_effect_state"] == "unknown"
        # How the answer was lost is all that tells a function from a server.
        assert outcomes[0].pop("reason") == (
            "raised" if door_type is Library or door.is_hosted else "disconnected"
        )
        assert door.call(row.caller, args) == row.answer
        assert door.effects() == [args]
    project.run("verify")
    return comparable(records)


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_every_door_gives_the_same_effects_and_evidence(tmp_path, row):
    evidence = {}
    for door_type in (McpStdio, McpHttp, HttpApi, Library):
        (folder := tmp_path / door_type.__name__).mkdir()
        project = Project(folder)
        try:
            evidence[door_type.__name__] = play(project, door_type, row)
        finally:
            project.close()
    for name, records in evidence.items():
        assert records == evidence["McpStdio"], name
