"""Approvals: what one covers, who may give it, what a person sees, and how a call waits over MCP."""

import http.client
import json
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from api import Api
from approving import ASKS, LEADS_APPROVE, POLICY, REFUND, Shop
from clients import STATELESS, grounds_of, ran, text_of
from project import BINARY, eventually

OTHER = {"order": "B-2", "cents": 700}
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
FORMS, PAGES = {"elicitation": {"form": {}}}, {"elicitation": {"url": {}}}
FORM_APPROVER = '[callers.agent]\nform_approver = "ana"'
YES = {"action": "accept", "content": {"approve": True}}


@pytest.fixture
def shop(project):
    return Shop(project)


def refusals(project):
    return [record for record in project.log("approval") if "refused" in record]


# What an approval covers


def test_an_approval_covers_only_its_exact_arguments_and_only_once(project, shop, door):
    """B24"""
    client = project.connect(door)
    id = shop.approve(shop.ask(client))
    assert shop.ask(client, REFUND | {"cents": 50000}) != id
    assert shop.ask(client, REFUND | {"memo": ""}) != id
    assert shop.attempt(client, dict(reversed(REFUND.items()))) == "ran"
    assert shop.ask(client) != id
    assert shop.mock.effects() == [REFUND]


def test_an_approval_is_bound_to_its_caller_run_and_source(project, shop):
    """B24"""
    client = project.stdio("--run", "default")
    id = shop.approve(shop.ask(client))
    for other in project.stdio(caller="other"), project.stdio("--run", "other"), project.serve().client():
        assert shop.ask(other) != id
    assert shop.attempt(client) == "ran"


def test_a_replayed_batch_runs_each_call_once(project, shop, door):
    """B25"""
    client = project.connect(door)

    def resend():
        return [
            client.call("refund", args, _meta={"sayso/idempotency-key": args["order"]})
            for args in (REFUND, OTHER)
        ]

    x, y = (grounds_of(response)["id"] for response in resend())
    shop.approve(x)
    first, waiting = resend()
    assert grounds_of(waiting)["id"] == y
    shop.approve(y)
    for _ in range(2):
        assert [text_of(response) for response in resend()] == [text_of(first), json.dumps(OTHER)]
    assert shop.mock.effects() == [REFUND, OTHER]


@pytest.mark.parametrize("meta", [{}, {"sayso/idempotency-key": "second"}], ids=["no key", "another key"])
def test_a_key_gets_its_actions_result_whichever_call_claimed_it(project, shop, meta):
    """B25"""
    client, first = project.stdio(), {"sayso/idempotency-key": "first"}
    id = shop.approve(shop.ask(client, _meta=first))
    assert ran(client.call("refund", REFUND, _meta=meta))
    assert project.log()[-1]["id"] == id
    assert text_of(client.call("refund", REFUND, _meta=first)) == json.dumps(REFUND)
    assert shop.mock.effects() == [REFUND]


def test_a_request_and_its_approval_survive_a_kill(project, shop):
    """B26"""

    def restart(client):
        client.process.kill()
        client.process.wait()
        return project.stdio()

    client = project.stdio()
    id, before = shop.ask(client), project.json("approvals")
    client = restart(client)
    assert shop.ask(client) == id
    assert project.json("approvals") == before
    shop.approve(id)
    assert "by ana" in shop.people.run("ben", "approve", id, status=1).stderr
    assert shop.attempt(restart(client)) == "ran"
    late = Api(project.serve(), shop.people.token("ben")).post(id, "approve")
    assert late.status_code == 409
    assert "by ana" in late.text
    assert shop.mock.effects() == [REFUND]


@pytest.mark.parametrize("leaving", ["cancels", "hangs up"])
def test_nothing_runs_for_a_client_that_gave_up(project, leaving):
    """B27"""
    shop, client = Shop(project, hold="60s"), project.stdio()
    request = client.start_call("refund", REFUND)
    id = shop.held()
    if leaving == "cancels":
        client.notify("notifications/cancelled", {"requestId": request})
        client.request("ping")
        shop.approve(id)
        assert ran(client.call("quote", OTHER))
        client.close()
    else:
        client.close()
        shop.approve(id)
    assert shop.open() == {id: "approved"}
    assert REFUND not in shop.mock.effects()
    assert shop.attempt(project.stdio()) == "ran"
    assert shop.open() == {}


def test_nothing_runs_for_an_http_client_that_has_gone(project, shop):
    """B27"""
    served = project.serve()
    agent = Api(served, project.token("--caller", "agent"))
    id = agent.propose("pay.refund", REFUND).json()["id"]
    body = json.dumps({"tool": "pay.refund", "args": REFUND})
    connection = http.client.HTTPConnection(urlsplit(served.url).netloc)
    connection.request("POST", "/v1/actions?wait=60", body, dict(agent.http.headers))
    eventually(lambda: len(project.log()) == 2)
    connection.close()
    shop.approve(id)
    assert agent.propose("pay.quote", OTHER).status_code == 200
    assert agent.state(id) == "approved"
    assert shop.mock.effects() == [OTHER]
    assert agent.propose("pay.refund", REFUND).json()["id"] == id
    assert shop.mock.effects() == [OTHER, REFUND]


def test_a_denial_is_not_lifted_by_an_approval_and_does_not_spend_it(project, shop):
    """B27"""
    client = project.stdio()
    id = shop.approve(shop.ask(client))
    shop.apply(POLICY + '@id("freeze") forbid (principal, action == Action::"pay.refund", resource);')
    assert shop.attempt(client) == "forbidden"
    assert shop.open() == {id: "approved"}
    shop.apply()
    assert shop.attempt(client) == "ran"
    assert (project.log()[-1]["id"], project.log()[-1]["approval"]) == (id, "validated")


def test_an_approval_is_invalid_once_another_rule_asks(project, shop):
    client = project.stdio()
    id = shop.approve(shop.ask(client))
    audit = '@id("audit") forbid (principal, action in Action::"pay", resource) unless { context.approved };'
    shop.apply(POLICY + audit)
    again = shop.ask(client, reason="invalid")
    assert again != id
    assert "audit" in project.log()[-1]["rules"]
    assert shop.open() == {again: "waiting"}
    shop.approve(again)
    assert shop.attempt(client) == "ran"


def test_a_rejection_is_told_once_with_its_note(project, shop, door):
    client = project.connect(door)
    id = shop.ask(client)
    assert shop.people.decide("ana", "reject", id, "--note", "Offer a voucher.") == "rejected"
    assert "by ana" in shop.people.run("ben", "approve", id, status=1).stderr
    response = client.call("refund", REFUND)
    assert (grounds_of(response)["verdict"], grounds_of(response)["reason"]) == ("deny", "rejected")
    assert "Offer a voucher." in text_of(response)
    assert shop.ask(client) != id
    assert shop.mock.effects() == []


def test_an_approval_can_be_revoked_until_it_is_claimed(project, shop):
    client = project.stdio()
    id = shop.approve(shop.ask(client))
    assert shop.people.decide("ben", "revoke", id) == "revoked"
    shop.people.run("ana", "approve", id, status=1)
    again = shop.approve(shop.ask(client, reason="revoked"))
    assert shop.attempt(client) == "ran"
    assert "succeeded" in shop.people.run("ben", "revoke", again, status=1).stderr


def test_a_caller_can_have_only_so_many_waiting(project):
    shop, client = Shop(project, top="max_waiting = 2"), project.stdio()
    first, _, third = shop.ask(client), shop.ask(client, OTHER), {"order": "C-3"}
    assert shop.attempt(client, third) == "too_many_waiting"
    assert shop.ask(client) == first
    shop.ask(project.stdio(caller="other"), third)
    shop.people.decide("ana", "reject", first)
    shop.ask(client, third)


# Who may approve


def test_an_agent_cannot_approve_by_naming_someone_else(project, shop):
    """B29"""
    token = project.token("--caller", "agent")
    agent = Api(project.serve(), token)
    id = agent.propose("pay.refund", REFUND).json()["id"]
    assert agent.post(id, "approve", approver="ana").status_code == 403
    assert len(refusals(project)) == 1
    project.run("approve", id, env=project.env | {"SAYSO_TOKEN": token}, status=1)
    assert "terminal" in project.run("approve", id, "--yes", status=1).stderr
    assert [record["id"] for record in refusals(project)] == [id] * 3
    assert not {"ana", "owner"} & {record["approver"] for record in refusals(project)}
    assert agent.propose("pay.refund", REFUND).status_code == 202
    assert shop.mock.effects() == []


def test_nobody_approves_their_own_call(project, shop):
    client = project.stdio(caller="ana")
    id = shop.ask(client)
    assert "own call" in shop.people.run("ana", "approve", id, status=1).stderr
    assert shop.attempt(client) == "ask"
    assert shop.people.decide("ben", "approve", id) == "approved"
    assert shop.attempt(client) == "ran"


def test_only_a_rule_that_names_approve_gives_authority(project):
    shop = Shop(project, policy=ASKS + '@id("all") permit (principal, action, resource);')
    id = shop.ask(project.stdio())
    for act in "approve", "reject", "revoke":
        assert "no rule permits" in shop.people.run("ana", act, id, status=1).stderr
    assert [record["act"] for record in refusals(project)] == ["approve", "reject", "revoke"]
    assert shop.open() == {id: "waiting"}


def test_two_approvers_must_be_two_people(project):
    shop, client = Shop(project, refund="approval = { count = 2 }"), project.stdio()
    id = shop.ask(client)
    assert shop.people.decide("ana", "approve", id) == "waiting"
    second_token = project.env | {"SAYSO_TOKEN": project.token("--approver", "ana")}
    assert "another approver" in project.run("approve", id, env=second_token, status=1).stderr
    assert shop.ask(client) == id
    assert "1 of 2: ana" in project.run("approvals").stdout
    assert shop.people.decide("ben", "approve", id) == "approved"
    assert shop.attempt(client) == "ran"
    assert project.log()[-1]["approvers"] == ["ana", "ben"]


@pytest.mark.parametrize("change", ["policy", "key"])
def test_authority_is_checked_again_at_the_claim(project, shop, change):
    client = project.stdio()
    id = shop.approve(shop.ask(client))
    if change == "policy":
        shop.apply(ASKS + LEADS_APPROVE.replace('in Role::"leads"', '== Approver::"ben"'))
    else:
        project.run("key", "revoke", "ana")
    assert shop.ask(client, reason="unauthorized_approver") == id
    assert shop.people.decide("ben", "approve", id) == "approved"
    assert shop.attempt(client) == "ran"
    assert project.log()[-1]["approvers"] == ["ben"]


def test_the_owner_needs_a_terminal_and_no_permit(project):
    shop, client = Shop(project, policy=ASKS), project.stdio()
    id = shop.ask(client)
    project.run("approve", id, stdin=None, input="y\n", status=1)
    assert '"cents": 500' in project.terminal("approve", id, typed="n\n", status=1)
    assert shop.open() == {id: "waiting"}
    project.terminal("approve", id, typed="y\n")
    record = project.log("approval")[-1]
    assert (record["approver"], record["source"], record["state"]) == ("owner", "local", "approved")
    assert shop.attempt(client) == "ran"


def test_no_token_can_be_the_owners(project, shop):
    assert "terminal" in project.run("key", "add", "--approver", "owner", status=2).stderr


def test_a_rule_can_forbid_the_owner(project):
    rule = '@id("not-alone") forbid (principal == Approver::"owner", action == Action::"approve", resource);'
    shop = Shop(project, policy=POLICY + rule)
    id = shop.ask(project.stdio())
    assert "not-alone" in project.terminal("approve", id, "--yes", status=1)
    assert shop.open() == {id: "waiting"}


# What a person is told and shown


def test_notify_runs_once_for_each_request_with_none_of_the_agents_words(project):
    notes = project.home / "notes"
    script = """import json, os, sys
print(json.dumps([sys.argv[2:], dict(os.environ)]), file=open(sys.argv[1], "a"))"""
    shop = Shop(project, top=f"notify = {json.dumps([sys.executable, '-S', '-c', script, str(notes)])}")
    client, args = project.stdio(), {"order": "AGENT-WORDS"}
    id = shop.ask(client, args, _meta={"sayso/justification": "AGENT-WORDS"})
    assert shop.ask(client, args) == id
    assert ran(client.call("quote"))
    last = shop.ask(client)
    eventually(lambda: notes.exists() and all(it in notes.read_text() for it in (id, last)))
    told = [json.loads(line) for line in notes.read_text().splitlines()]
    assert sorted(env["SAYSO_ACTION"] for _, env in told) == sorted([id, last])
    for (message,), env in told:
        assert f"sayso approve {env['SAYSO_ACTION']}" in message
        assert (env["SAYSO_CALLER"], env["SAYSO_TOOL"]) == ("agent", "pay.refund")
        assert env["SAYSO_STORE"] == str(project.store)
    assert "AGENT-WORDS" not in notes.read_text()


def test_a_broken_notifier_is_reported_and_the_call_still_waits(project):
    shop, client = Shop(project, top='notify = ["./missing"]'), project.stdio()
    shop.approve(shop.ask(client))
    eventually(lambda: "`notify`" in client.stderr)
    assert shop.attempt(client) == "ran"


def test_approvals_shows_the_whole_call_with_nothing_hidden(project, shop):
    hidden = "\u202e\u200b\x1b\r\x9b\U000e0041"
    args = {"order": f"A{hidden}\n  tool         pay.quote", "memo": "x" * 5000 + "the end"}
    words = f"The user agreed.{hidden}\n  approvals    1 of 1"
    id = shop.ask(project.stdio(), args, _meta={"sayso/justification": words})
    shown = project.run("approvals").stdout
    assert not set(hidden) & set(shown)
    for part in json.dumps(args["order"]), args["memo"], "refunds-need-a-person", f"sayso approve {id}":
        assert part in shown
    lines = [line.strip() for line in shown.split("\n")]
    assert [line.split() for line in lines if line.startswith(("tool", "approvals"))] == [
        ["tool", "pay.refund"],
        ["approvals", "0", "of", "1"],
    ]
    (says,) = [line for line in lines if "The user agreed." in line]
    assert says.startswith("agent says")
    assert "its own words" in says
    (listed,) = project.json("approvals")
    assert (listed["args"], listed["justification"]) == (args, words)


@pytest.mark.parametrize("first_run", ["approved", "allowed"])
def test_approvals_says_when_the_same_call_has_already_run(project, first_run):
    shop = Shop(
        project, policy=POLICY if first_run == "approved" else "permit (principal, action, resource);"
    )
    client = project.stdio()
    if first_run == "approved":
        shop.approve(shop.ask(client))
    assert shop.attempt(client) == "ran"
    earlier = project.log()[-1]["id"]
    shop.apply()
    shop.ask(client)
    shop.ask(client, OTHER)
    runs = [action["earlier_run"] for action in project.json("approvals")]
    assert runs == [{"id": earlier, "state": "succeeded"}, None]
    assert f"YES, as {earlier}" in project.run("approvals").stdout


def test_a_repeat_with_no_justification_does_not_hide_the_first(project, shop):
    client = project.stdio()
    id = shop.ask(client, _meta={"sayso/justification": "It arrived broken."})
    assert shop.ask(client) == id
    assert "It arrived broken." in project.run("approvals").stdout


def test_an_approver_is_shown_only_what_they_could_act_on(project, shop):
    assert "Nothing waits" in project.run("approvals").stdout
    id = shop.ask(project.stdio())
    assert id in shop.people.run("ana", "approvals").stdout
    assert id not in shop.people.run("visitor", "approvals").stdout


def test_watch_follows_a_request_to_its_end(project, shop):
    watch, client = (
        project.spawn([BINARY, "approvals", "--watch", "--json"], stdout=subprocess.PIPE),
        project.stdio(),
    )

    def shown():
        line = json.loads(watch.stdout.readline())
        return line["id"], line["state"]

    id = shop.ask(client)
    assert shown() == (id, "waiting")
    shop.approve(id)
    assert shown() == (id, "approved")
    shop.people.decide("ana", "revoke", id)
    assert shown() == (id, "revoked")


# The kill switch


def test_a_halt_holds_in_every_process_and_keeps_the_approval(project, shop):
    clients = [project.stdio(), project.serve().client()]
    shop.approve(shop.ask(clients[0]))
    project.run("halt", "--note", "Under audit.")
    clients.append(project.stdio())
    assert [shop.mock.attempt(client, "quote") for client in clients] == ["halted"] * 3
    assert "Under audit." in text_of(clients[0].call("refund", REFUND))
    assert shop.mock.effects() == []
    project.run("resume")
    assert [shop.mock.attempt(client, "quote") for client in clients] == ["ran"] * 3
    assert shop.attempt(clients[0]) == "ran"


def test_a_halt_can_be_for_one_caller_run_or_tool(project, shop):
    agent, other, night = project.stdio(), project.stdio(caller="other"), project.stdio("--run", "night")
    calls = [(agent, "quote"), (other, "quote"), (night, "quote"), (agent, "refund")]
    for scope, expected in [
        (["--caller", "other"], ["ran", "halted", "ran", "ask"]),
        (["--run", "night"], ["ran", "ran", "halted", "ask"]),
        (["--tool", "pay.ref*"], ["ran", "ran", "ran", "halted"]),
    ]:
        project.run("halt", *scope)
        project.run("resume", status=1)
        assert [shop.mock.attempt(client, name, REFUND) for client, name in calls] == expected
        project.run("resume", *scope)


# Waiting over MCP


def test_the_waiting_answer_says_what_to_do_next(project, shop, door):
    response = project.connect(door).call("refund", REFUND)
    assert grounds_of(response)["rules"] == ["refunds-need-a-person"]
    for part in "has not run", f"sayso approve {grounds_of(response)['id']}", "exactly these arguments":
        assert part in text_of(response)


def test_a_held_call_reports_progress_and_runs_when_approved(project, door):
    shop, client = Shop(project, hold="60s"), project.connect(door)
    request = client.start_call("refund", REFUND, _meta={"progressToken": "mine"})
    first, second = (client.message("notifications/progress")["params"] for _ in range(2))
    assert first["progressToken"] == "mine"
    assert first["progress"] < second["progress"]
    assert shop.mock.effects() == []
    assert shop.approve(shop.held()) in first["message"]
    assert ran(client.answer_to(request))
    assert shop.mock.effects() == [REFUND]


def test_a_hold_ends_with_the_waiting_answer(project):
    shop = Shop(project, hold="1s")
    assert shop.ask(project.stdio()) == shop.held()


def hold_calls(project, count):
    """That many gateways, each holding the same call under the id "held"."""
    clients = [project.stdio() for _ in range(count)]
    for client in clients:
        client.start_call("refund", REFUND, id="held", _meta={"progressToken": 1})
        client.message("notifications/progress")
    return clients


@pytest.mark.parametrize("count", [1, 2])
def test_every_held_call_is_told_of_its_rejection_and_none_asks_anew(project, count):
    shop, clients = Shop(project, hold="20s"), hold_calls(project, count)
    shop.people.decide("ana", "reject", shop.held(), "--note", "Offer a voucher.")
    answers = [text_of(client.answer_to("held")) for client in clients]
    assert shop.open() == {}
    assert all("rejected" in answer for answer in answers)
    assert any("Offer a voucher." in answer for answer in answers)
    assert shop.mock.effects() == []


def test_a_rejected_held_call_does_not_run_even_if_it_would_no_longer_ask(project):
    shop, (client,) = Shop(project, hold="20s"), hold_calls(project, 1)
    id = shop.held()
    shop.apply(POLICY.replace("context.approved", "context.approved || true"), hold="20s")
    shop.people.decide("ana", "reject", id)
    assert "rejected" in text_of(client.answer_to("held"))
    assert shop.mock.effects() == []


def test_of_several_held_calls_one_runs(project):
    shop, clients = Shop(project, hold="60s"), hold_calls(project, 3)
    shop.approve(shop.held())
    assert [ran(client.answer_to("held")) for client in clients].count(True) == 1
    assert shop.mock.effects() == [REFUND]


def poll(client, task):
    return client.request("tasks/get", {"taskId": task["taskId"]})["result"]


def finish(client, task):
    eventually(lambda: poll(client, task)["status"] != "working")
    return poll(client, task)


def test_a_task_claims_its_approval_at_the_next_poll(project, shop, door):
    client = project.connect(door, revision=STATELESS, capabilities=TASKS)
    task = client.call("refund", REFUND)["result"]
    assert (task["resultType"], poll(client, task)["status"]) == ("task", "working")
    id = shop.approve(shop.held())
    assert shop.open() == {id: "approved"}
    assert shop.mock.effects() == []
    done = finish(client, task)
    assert (done["status"], json.loads(text_of(done))) == ("completed", REFUND)
    assert shop.mock.effects() == [REFUND]


def test_a_call_too_large_for_a_task_is_told_to_call_again(project, shop):
    client = project.stdio(revision=STATELESS, capabilities=TASKS)
    shop.ask(client, REFUND | {"memo": "x" * (16 << 10)})


def test_a_cancelled_task_claims_nothing(project, shop):
    client = project.stdio(revision=STATELESS, capabilities=TASKS)
    task = client.call("refund", REFUND)["result"]
    client.request("tasks/cancel", {"taskId": task["taskId"]})
    id = shop.approve(shop.held())
    assert finish(client, task)["status"] == "cancelled"
    assert shop.open() == {id: "approved"}
    assert shop.mock.effects() == []


def test_a_task_is_only_for_its_caller_and_for_a_client_that_declares_tasks(project, shop):
    served = project.serve()
    task = served.client("agent", STATELESS, TASKS).call("refund", REFUND)["result"]
    shop.approve(shop.held())
    assert "error" in served.client("other", STATELESS, TASKS).request(
        "tasks/get", {"taskId": task["taskId"]}
    )
    shop.ask(served.client("agent", STATELESS), OTHER)
    assert shop.mock.effects() == []


def test_going_to_the_approval_page_holds_the_call_and_approves_nothing(project, door):
    shop = Shop(project, top='approval_url = "https://approvals.example/{id}"')
    client = project.connect(door, capabilities=PAGES)
    request = client.start_call("refund", REFUND, _meta={"progressToken": 1})
    page, id = client.message("elicitation/create"), shop.held()
    assert (page["params"]["mode"], page["params"]["url"]) == ("url", f"https://approvals.example/{id}")
    client.reply(page, result=YES)
    client.message("notifications/progress")
    assert shop.open() == {id: "waiting"}
    shop.approve(id)
    assert ran(client.answer_to(request))
    complete = client.message("notifications/elicitation/complete")
    assert complete["params"]["elicitationId"] == page["params"]["elicitationId"]
    assert shop.mock.effects() == [REFUND]


def test_nothing_is_elicited_unless_both_config_and_client_allow_it(project):
    shop = Shop(project, tables=FORM_APPROVER)
    both = {"elicitation": {"form": {}, "url": {}}}
    for client, args in [
        (project.stdio(caller="other", capabilities=both), REFUND),
        (project.stdio(capabilities=PAGES), REFUND),
        (project.stdio(), REFUND),
        (project.stdio(capabilities=FORMS), REFUND | {"memo": "too long for a form " * 250}),
    ]:
        shop.ask(client, args)
        assert "elicitation/create" not in "".join(client.transcript)


@pytest.mark.parametrize(
    ("approver", "answer", "expected"),
    [
        ("ana", YES, "ran"),
        ("ana", {"action": "accept", "content": {"approve": False}}, "rejected"),
        ("ana", {"action": "decline"}, "rejected"),
        ("ana", {"action": "cancel"}, "missing"),
        ("visitor", YES, "missing"),
    ],
)
def test_a_form_is_answered_as_the_configured_approver(project, approver, answer, expected):
    shop = Shop(project, tables=FORM_APPROVER.replace("ana", approver) + "\n[approvers.visitor]")
    client = project.stdio(capabilities=FORMS)
    request = client.start_call("refund", REFUND)
    form = client.message("elicitation/create")
    assert '"cents": 500' in form["params"]["message"]
    client.reply(form, result=answer)
    response = client.answer_to(request)
    assert ("ran" if ran(response) else grounds_of(response)["reason"]) == expected
    assert shop.mock.effects() == [REFUND] * (expected == "ran")
    reviewers = [(record["approver"], record["source"]) for record in project.log("approval")]
    assert reviewers == [(approver, "form")] * (answer["action"] != "cancel")


def test_a_form_is_a_round_of_input_for_a_stateless_client(project, door):
    shop = Shop(project, tables=FORM_APPROVER)
    client = project.connect(door, revision=STATELESS, capabilities=FORMS)
    needed = client.call("refund", REFUND)["result"]
    assert needed["resultType"] == "input_required"
    (name,) = needed["inputRequests"]
    response = client.call("refund", REFUND, requestState=needed["requestState"], inputResponses={name: YES})
    assert json.loads(text_of(response)) == REFUND
    assert shop.mock.effects() == [REFUND]


def test_a_form_that_is_never_answered_claims_nothing_when_the_gateway_stops(project):
    shop = Shop(project, hold="20s", tables=FORM_APPROVER)
    client = project.stdio(revision=STATELESS, capabilities=FORMS)
    assert client.call("refund", REFUND)["result"]["resultType"] == "input_required"
    id = shop.approve(shop.held())
    client.close()
    assert shop.open() == {id: "approved"}
    assert shop.mock.effects() == []
