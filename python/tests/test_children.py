"""Delegation and the return gate."""

import asyncio

import pytest
from project import tool

import sayso

CONFIG = '[tools."app.read"]\neffect = "read"\nresource = "{name}"\n'
VERDICT = {"type": "verdict", "fields": {"valid": "boolean"}}


@pytest.fixture
def files(start):
    gate, opened = start(CONFIG), []

    @gate.tool("app.read")
    def read(name: str) -> str:
        opened.append(name)
        return f"the {name}"

    @gate.tool("app.summarise")
    def summarise(name: str) -> str:
        return read(name).upper()

    return gate, read, opened


def reason(function, *args, **options):
    with pytest.raises(sayso.Denied) as denied:
        function(*args, **options)
    return denied.value.reason


def test_a_child_reads_what_its_parent_cannot_and_returns_one_boolean(files, project):
    gate, read, opened = files
    with gate.run("trip").delegate(exercise={"app.read": "notes"}, delegate={"app.read": "*"}) as agent:
        assert reason(read, "passport") == "NOT_EXERCISABLE_DELEGATE_ONLY"
        with gate.delegate(
            "check", exercise={"app.read": "passport"}, returns=VERDICT, inputs={"to": "JP"}
        ) as child:
            assert (read("passport"), child.context()) == ("the passport", {"to": "JP"})
            assert reason(read, "notes") == "RESOURCE_NOT_GRANTED"
            assert reason(child.result) == "ARTIFACT_NOT_PUBLISHED"
            assert reason(child.publish, {"valid": True, "number": "P-1"}) == "ARTIFACT_SCHEMA_VIOLATION"
            assert child.publish({"valid": True}) == {"valid": True}
        assert (child.result(), agent.context()) == ({"valid": True}, {"check": {"valid": True}})
        assert child.standing()["state"] == "finished"
        assert reason(agent.delegate, exercise={"app.summarise": "*"}) == "CHILD_EXCEEDS_PARENT"
        with pytest.raises(sayso.Refused, match="fixes its run"):
            gate.run("other")
    assert reason(agent.call, "app.read", {"name": "notes"}) == "PARENT_GRANT_REVOKED"
    assert opened == ["passport"]
    assert {it["run"] for it in project.log()} == {"trip"}
    assert read("notes") == "the notes"


def test_a_function_has_the_authority_of_the_gate_that_called_it(files):
    gate, _, opened = files
    child = gate.delegate(exercise={"app.summarise": "*", "app.read": "notes"})
    assert asyncio.run(child.acall("app.summarise", {"name": "notes"})) == "THE NOTES"
    with pytest.raises(sayso.OutcomeUnknown) as unknown:
        child.call("app.summarise", {"name": "passport"})
    assert unknown.value.__cause__.reason == "RESOURCE_NOT_GRANTED"
    assert opened == ["notes"]


def test_a_childs_token_works_elsewhere_and_runs_no_function(start, project):
    mock = project.mock([tool("ping")])
    gate = start(mock.toml)
    gate.tool("app.own")(lambda: 0)
    child = gate.delegate(exercise={"*": "*"}, budget={"tool_calls": 1, "tokens": 10})
    elsewhere = sayso.connect(gate.url, child.token)
    assert [it.name for it in elsewhere.tools()] == ["mock.ping"]
    assert reason(elsewhere.call, "app.own") == "unknown_tool"
    elsewhere.call("mock.ping")
    assert reason(child.call, "mock.ping", {"n": 2}) == "BUDGET_EXCEEDED"
    assert reason(child.spend, tokens=11) == "BUDGET_EXCEEDED"
    assert mock.effects() == [{}]


def test_a_childs_block_narrows_every_gate_above_it(start):
    gate = start(CONFIG)
    run, early = gate.run("ticket"), gate.run("early")
    write = run.tool("app.write")(lambda: "ran")
    parent = run.delegate(exercise={"*": "*"}, delegate={"*": "*"})
    with parent.delegate(exercise={"app.write": "elsewhere"}):
        assert reason(write) == "RESOURCE_NOT_GRANTED"
        for above in (gate, run, early, parent):
            assert reason(above.call, "app.write") == "RESOURCE_NOT_GRANTED"
        with early:
            assert reason(write) == "RESOURCE_NOT_GRANTED"
    assert write() == "ran"
