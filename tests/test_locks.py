"""Locks: writes that share one are decided and run one at a time, in any process."""

import time

import pytest
from api import Api, expect, together
from clients import grounds_of, ran
from fleet import ANA, ASK, DB, FACT, KEEP_ONE, LOCK, WEB, Fleet, text
from project import PERMIT_ALL, eventually, tool

TWIN = WEB | {"id": "i-89abcdef"}


@pytest.fixture
def fleet(project):
    fleet = Fleet(project, http=True)
    fleet.describe(TWIN)
    fleet.describe(DB, replicas=2)
    return fleet.apply(f"{FACT}\n{LOCK}", PERMIT_ALL + KEEP_ONE + ANA)


def shelf(project, lock, stock):
    """`take` may run while `stock` says that more than one is left."""
    mock = project.mock([tool("stock", "stock"), tool("take", "take", n="integer")], http=True, stock=stock)
    take = f'[tools."mock.take"]\nfacts.stock.tool = "mock.stock"\n{lock}'
    rule = (
        'forbid (principal, action == Action::"mock.take", resource) when { context.facts.stock.left < 2 };'
    )
    project.apply(f'{mock.toml}[tools."mock.stock"]\neffect = "read"\n{take}', PERMIT_ALL + rule)
    return mock


def hold(fleet, client, instance=WEB):
    """Starts a termination that lasts until the returned function is called."""
    gate, before = fleet.project.home / f"gate-{instance['id']}", len(fleet.calls("terminate"))
    call = client.start_call("terminate", {"id": instance["id"], "until": str(gate)})
    eventually(lambda: len(fleet.calls("terminate")) > before)
    return lambda: (gate.touch(), client.answer_to(call))


@pytest.mark.parametrize(
    ("lock", "is_kept"), [('lock = "{facts.stock.shelf}"', True), ('lock = "shelf"', True), ("", False)]
)
def test_writes_that_are_each_safe_and_together_unsafe_do_not_all_run(project, lock, is_kept):
    mock = shelf(project, lock, 10)
    clients = [project.stdio(caller=f"agent-{number}") for number in range(4)]
    for client in clients:
        client.call("stock")
    calls = [(client, client.start_call("take", {"n": n})) for n in range(12) for client in clients]
    responses = [client.answer_to(call) for client, call in calls]

    taken = sum(call["params"]["name"] == "take" for call in mock.received("tools/call"))
    assert (taken == 9) == is_kept
    assert {grounds_of(it)["reason"] for it in responses if not ran(it)} <= {"forbidden"}
    project.run("replay", "--strict")


def test_a_write_waits_for_its_lock_and_is_then_judged_on_what_the_holder_did(project, fleet):
    first, second = project.stdio(), project.stdio()
    release = hold(fleet, first)
    waiting = second.start_call("terminate", {"id": TWIN["id"]})
    eventually(lambda: {"id": TWIN["id"]} in fleet.calls("describe"))
    assert fleet.attempt(second, DB["id"]) == "ran"

    fleet.describe(TWIN, replicas=1)
    release()
    assert grounds_of(second.answer_to(waiting))["rules"] == ["keep-one"]
    assert (fleet.last()["locks"], len(fleet.last()["fetches"])) == (["web"], 2)


def test_it_starts_over_if_the_name_of_its_lock_has_moved(project, fleet):
    client = project.stdio()
    release = hold(fleet, project.stdio(), DB)
    fleet.say("describe", **{WEB["id"]: [text(WEB), text(WEB | {"service": "db"})]})
    moved = client.start_call("terminate", {"id": WEB["id"]})
    eventually(lambda: fleet.calls("describe").count({"id": WEB["id"]}) == 2)
    assert fleet.attempt(client, TWIN["id"]) == "ran"
    assert {"id": WEB["id"]} not in fleet.calls("terminate")

    release()
    assert ran(client.answer_to(moved))
    assert (fleet.last()["locks"], len(fleet.last()["fetches"])) == (["db"], 3)


def test_a_slow_fact_does_not_count_as_waiting_for_the_lock(project, fleet):
    gate = project.home / "gate"
    fleet.apply(FACT.replace("} }", f', until = "{gate}" }}, timeout = "30s" }}\n{LOCK}'))
    client = project.stdio()
    call = client.start_call("terminate", {"id": WEB["id"]})
    eventually(lambda: fleet.calls("describe"))
    time.sleep(10.2)
    gate.touch()
    assert ran(client.answer_to(call))


def test_the_same_call_is_refused_at_once_rather_than_run_after_its_twin(project, fleet):
    client, gate = project.stdio(), project.home / "gate"
    calls = {client.start_call("terminate", {"id": WEB["id"], "until": str(gate)}) for _ in range(6)}
    for _ in range(5):
        assert grounds_of(client.wait_for(lambda it: it.get("id") in calls))["reason"] == "already_running"
    gate.touch()
    assert ran(client.wait_for(lambda it: it.get("id") in calls))
    assert len(fleet.calls("terminate")) == 1


@pytest.mark.parametrize("how", ["the server hangs up", "the gateway is killed"])
def test_an_unknown_outcome_keeps_the_lock_until_it_is_reconciled(project, fleet, how):
    client, args = project.stdio(), {"id": WEB["id"]}
    fleet.behave("crash" if how == "the server hangs up" else "hang")
    client.start_call("terminate", args)
    eventually(lambda: fleet.calls("terminate"))
    if how == "the gateway is killed":
        client.process.kill()
        client.process.wait()
    (unknown,) = eventually(lambda: project.json("approvals"))
    fleet.behave("echo")
    api, other = fleet.api(), fleet.api("--caller", "other")

    expect(api.propose("cloud.terminate", args), 502, id=unknown["id"])
    began = time.monotonic()
    denial = expect(
        other.propose("cloud.terminate", {"id": TWIN["id"]}), 409, reason="locked", gate="consistency"
    )
    assert time.monotonic() - began > 9.9
    assert "web" not in denial["message"]
    assert unknown["id"] in fleet.last()["detail"]

    fleet.as_ana("reconcile", unknown["id"], "--did-not-happen")
    expect(other.propose("cloud.terminate", {"id": TWIN["id"]}), 200)
    assert len(fleet.calls("terminate")) == 2


def test_waiting_for_a_person_holds_no_lock_and_a_failure_releases_it(project, fleet):
    asks = ASK.replace("resource) unless", "resource) when { context.args has note } unless")
    client = fleet.apply(f"{FACT}\n{LOCK}", PERMIT_ALL + asks).project.stdio()
    assert fleet.attempt(client, note="ask") == "ask"
    fleet.behave("fail")
    assert (
        client.call("terminate", {"id": TWIN["id"]})["result"]["content"][0]["text"] == "the tool's own error"
    )
    fleet.behave("echo")
    assert fleet.attempt(client) == "ran"


def test_a_busy_process_does_not_keep_another_from_the_lock(project):
    mock = shelf(project, 'lock = "shelf"', 10**9)
    served, token, lone, done = project.serve(), project.token("--caller", "busy"), project.stdio(), []

    def keep_busy(n):
        api = Api(served, token)
        while not done:
            expect(api.propose("mock.take", {"n": n}), 200)

    def get_in():
        eventually(lambda: len(mock.effects()) > 20)
        done.append([lone.call("take", {"n": n}) for n in range(5)])

    together([get_in, *(lambda n=n: keep_busy(n) for n in range(4))])
    assert all(map(ran, done[0]))


def test_a_hosted_tool_has_facts_and_holds_its_lock_until_it_reports(project, fleet):
    fleet.apply(more=f'[servers.app]\nhosted = true\n[tools."app.stop"]\n{FACT}\n{LOCK}')
    host = fleet.api("--caller", "host", "--host")
    schema = {"type": "object", "properties": {"id": {"type": "string"}}}
    expect(host.http.put("tools/app.stop", json={"inputSchema": schema}), 200)
    expect(host.propose("app.stop", {"id": "i-nowhere"}), 403, reason="target_missing")
    first = expect(host.propose("app.stop", {"id": WEB["id"]}), 200, state="running")

    def report():
        eventually(lambda: {"id": TWIN["id"]} in fleet.calls("describe"))
        assert fleet.last()["id"] == first["id"]
        return host.post(first["id"], "outcome", state="succeeded")

    second, _ = together([lambda: host.propose("app.stop", {"id": TWIN["id"]}), report])
    expect(second, 200, state="running")
