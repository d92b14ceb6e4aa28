"""The HTTP API: each route and status of docs/http-api.md."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest
from api import ALWAYS_ASK, PERMIT_AND_REVIEW, Api, Shop, expect, together
from clients import HANDSHAKE, HttpClient, ran
from project import eventually

HOST = ("--caller", "agent", "--host")
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]
BY_ORDER = PERMIT_AND_REVIEW + (
    '@id("no") forbid (principal, action, resource == Resource::"no");'
    '@id("ask") forbid (principal, action == Action::"shop.pay", resource) '
    'when { resource.id like "ask*" } unless { context.approved };'
)
CRM = '[servers.crm]\nhosted = true\n[tools."crm.close"]\nresource = "{ticket}"\n'
CLOSE = {
    "inputSchema": {"type": "object", "properties": {"ticket": {"type": "integer"}}, "required": ["ticket"]}
}


@pytest.fixture
def shop(project):
    return Shop(project, policy=BY_ORDER, http=True)


def test_every_route_needs_a_live_token_and_no_foreign_origin(project, shop):
    api, revoked = shop.api(), shop.api("--caller", "gone")
    id = expect(api.pay("ask"), 202)["id"]
    expect(revoked.http.get("tools"), 200)
    project.run("key", "revoke", "gone")
    anonymous = Api(shop.served, "none")
    del anonymous.http.headers["Authorization"]
    paths = expect(anonymous.http.get(f"{shop.served.url}/openapi.json"), 200)["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    assert len(routes) == 20

    for method, path in routes:
        url, body = shop.served.url + path.format(id=id, name="shop.pay"), {"tool": "shop.look"}
        for stranger in [anonymous, Api(shop.served, "wrong"), revoked]:
            assert list(expect(stranger.http.request(method, url, json=body), 401)) == ["error"]
        expect(api.http.request(method, url, json=body, headers={"Origin": "https://other.test"}), 403)
    assert shop.mock.effects() == []


def test_an_unknown_route_method_or_action_is_an_error(shop):
    api = shop.api()

    for response in [api.http.get("nothing"), api.get("nonsense"), api.get("act_zzzzzzz")]:
        assert list(expect(response, 404)) == ["error"]
    response = api.http.delete("actions")
    assert (response.status_code, response.headers["Allow"]) == (405, "POST")


def test_a_proposal_is_answered_with_its_action(project, shop):
    api = shop.api()

    done = expect(api.propose("shop.pay", {"order": "a"}, justification="Owed."), 200, state="succeeded")
    denied = expect(api.pay("no"), 403, verdict="deny", state="denied", gate="policy", rules=["no"])
    waiting = expect(api.pay("ask"), 202, verdict="ask", state="waiting", rules=["ask"], result=None)

    assert json.loads(done["result"]["content"][0]["text"]) == {"order": "a"}
    assert datetime.fromisoformat(waiting["expires"]) > datetime.now(UTC)
    for body, record in zip([done, denied, waiting], project.log(), strict=True):
        shared = {name: record[name] for name in ["id", "verdict", "gate", "reason", "rules"]}
        assert shared.items() <= body.items()
        assert {"message", "result", "receipt"} <= body.keys()
        expect(api.get(body["id"]), 200, **shared, state=body["state"], result=None, call=None)
    assert (project.log()[0]["justification"], project.log()[0]["source"]) == ("Owed.", "key")
    assert shop.payments() == [{"order": "a"}]


def test_a_proposal_that_cannot_be_admitted_is_recorded(project, shop):
    api = shop.api()
    bodies = [
        b"",
        b"{",
        b"[]",
        b"\xff",
        b'{"args":{}}',
        b'{"tool":"shop.pay","args":[]}',
        b'{"tool":"shop.pay","args":{"order":"no","order":"a"}}',
        b'{"tool":"shop.pay","args":{"order":"ask"},"approved":true}',
        b'{"tool":"shop.pay","args":{"order":"a"},"caller":"boss"}',
    ]

    for body in bodies:
        expect(api.http.post("actions", content=body), 400, gate="admission", state="denied")
    expect(api.pay(note="x" * (17 << 20)), 413, reason="message_too_large")
    expect(api.propose("shop.nothing", {}), 403, reason="unknown_tool")
    expect(api.pay(order=7), 403, reason="invalid_arguments")
    claim = {"fact": "order.total", "op": ">", "value": 1}
    expect(api.propose("shop.pay", {"order": "a"}, expect=[claim]), 403, reason="claim_unchecked")

    assert [record["verdict"] for record in project.log()] == ["deny"] * (len(bodies) + 4)
    assert shop.mock.effects() == []


def test_a_tools_error_an_unknown_outcome_and_an_outage_each_have_a_status(shop):
    api = shop.api()

    shop.behave("fail")
    expect(api.pay("a"), 200, state="failed", cause="tool_error")
    shop.behave("crash")
    expect(api.pay("b"), 502, state="unknown", cause="disconnected")
    shop.mock.stop()
    expect(api.pay("c"), 503, state="failed", cause="not_sent")
    assert len(shop.payments()) == 2


def test_a_caller_is_listed_the_tools_that_it_could_be_allowed(project):
    shop = Shop(
        project, policy='permit (principal == Caller::"agent", action == Action::"shop.pay", resource);'
    )

    (listed,) = expect(shop.api().http.get("tools"), 200)["tools"]

    assert (listed["name"], listed["inputSchema"]) == ("shop.pay", shop.mock.spec["tools"][0]["inputSchema"])
    expect(shop.api("--caller", "other").http.get("tools"), 200, tools=[])


def test_each_token_sees_and_does_only_what_is_its_own(shop):
    api, other, ana = shop.api(), shop.api("--caller", "other", "--host"), shop.ana()
    viewer, outsider = shop.api("--viewer", "eve"), shop.api("--approver", "outsider")
    id, done = expect(api.pay("ask"), 202)["id"], expect(api.pay(key="k"), 200)["id"]

    for stranger in [other, outsider]:
        expect(stranger.get(id), 404)
        expect(stranger.get(done), 404)
    for person in [ana, viewer]:
        assert expect(person.get(id), 200)["call"]["args"] == {"order": "ask"}
        assert [it["id"] for it in expect(person.http.get("approvals"), 200)["actions"]] == [id]
        expect(person.get(done), 200, result=None)
        expect(person.pay(), 403)
        expect(person.http.get("tools"), 403)
    assert expect(api.get(done), 200)["result"]
    expect(outsider.http.get("approvals"), 200, actions=[])
    expect(api.http.get("approvals"), 403)
    for powerless in [api, other, viewer, outsider]:
        for act in ["approve", "reject", "revoke"]:
            expect(powerless.post(id, act), 403)
        expect(powerless.post(id, "reconcile", happened=True), 403)
    assert (api.state(id), len(shop.payments())) == ("waiting", 1)


def test_an_approver_approves_rejects_revokes_and_reconciles(shop):
    api, ana = shop.api(), shop.ana()
    approved, rejected, revoked = (expect(api.pay(f"ask-{n}"), 202)["id"] for n in range(3))

    expect(ana.post(approved, "approve", approver="boss"), 400)
    expect(ana.http.post(f"actions/{approved}/approve"), 200, state="approved")
    expect(ana.post(rejected, "reject", note="Too much."), 200, state="rejected")
    expect(ana.post(revoked, "approve"), 200)
    expect(ana.post(revoked, "revoke"), 200, state="revoked")
    assert "ana" in expect(ana.post(rejected, "approve"), 409)["error"]
    assert "Too much." in expect(api.pay("ask-1"), 403)["message"]
    expect(api.pay("ask-2"), 202)
    assert shop.payments() == []

    shop.behave("crash")
    expect(api.pay("ask-0"), 502, id=approved)
    expect(ana.post(approved, "revoke"), 409)
    expect(ana.post(approved, "reconcile"), 400)
    expect(ana.post(approved, "reconcile", happened=False, note="Not in the books."), 200, state="failed")
    assert "ana" in expect(ana.post(approved, "reconcile", happened=True), 409)["error"]


def test_only_a_host_names_a_run(project, shop):
    api, host = shop.api(), shop.api(*HOST)
    over_mcp = HttpClient(f"{shop.served.url}/mcp", host.token, HANDSHAKE, None)
    over_mcp.http.headers["Sayso-Run"] = "tuesday"

    expect(api.pay(run="mine"), 403)
    expect(api.http.post(f"{shop.served.url}/mcp", json={}, headers={"Sayso-Run": "mine"}), 403)
    expect(host.pay(run="monday"), 200)
    expect(host.pay(), 200)
    assert ran(over_mcp.greet().call("pay", {"order": "a"}))

    assert [it["run"] for it in project.log() if it["verdict"] == "allow"] == ["monday", "default", "tuesday"]


def test_a_long_poll_ends_on_a_change_or_its_time_and_runs_nothing(project, shop):
    api, ana = shop.api(), shop.api("--approver", "ana", served=project.serve())
    id = expect(api.pay("ask"), 202)["id"]

    with ThreadPoolExecutor() as pool:
        poll = pool.submit(api.get, id, wait=300)
        expect(api.get(id, wait=1), 200, state="waiting")
        assert not poll.done()
        expect(ana.post(id, "approve"), 200)
        expect(poll.result(), 200, state="approved")

    expect(api.get(id, wait=300), 200, state="approved")
    for wait in [301, -1, 0.5, "soon"]:
        expect(api.get(id, wait=wait), 400)
    assert shop.payments() == []


@pytest.mark.parametrize(("act", "status", "payments"), [("approve", 200, 1), ("reject", 403, 0)])
def test_a_held_proposal_is_answered_when_a_person_decides(project, shop, act, status, payments):
    api, ana = shop.api(), shop.ana()
    id = expect(api.pay("ask", wait=1), 202)["id"]

    with ThreadPoolExecutor() as pool:
        held = pool.submit(api.pay, "ask", wait=300)
        eventually(lambda: len(project.log()) >= 2)
        expect(ana.post(id, act), 200)
        expect(held.result(), status)

    assert len(shop.payments()) == payments


def test_a_receipt_verifies_and_an_altered_one_does_not(project, shop):
    api, file, key = shop.api(), project.home / "answer.json", project.home / "sayso.pub"
    key.write_text(project.run("key", "public").stdout)
    answers = [api.pay(order).json() for order in ["a", "ask", "no"]]

    for answer in [*answers, api.get(answers[0]["id"]).json()]:
        assert json.loads(answer["receipt"]["leaf"])["id"] == answer["id"]
        file.write_text(json.dumps(answer))
        project.run("verify", file)
    file.write_text(json.dumps(receipt := answers[2]["receipt"]))
    project.run("verify", file, "--key", key, cwd=project.home)

    for change in [
        {"leaf": receipt["leaf"].replace('"deny"', '"allow"')},
        {"seq": receipt["seq"] - 1},
        {"proof": receipt["proof"][1:]},
        {"checkpoint": answers[0]["receipt"]["checkpoint"]},
    ]:
        file.write_text(json.dumps(answers[2] | {"receipt": receipt | change}))
        project.run("verify", file, status=1)


def test_an_answer_that_contradicts_its_own_receipt_does_not_verify(project, shop):
    file = project.home / "answer.json"
    file.write_text(json.dumps(shop.api().pay("no").json() | {"verdict": "allow", "state": "succeeded"}))

    project.run("verify", file, status=1)


# Hosted tools


def hosting(project, more="", policy=PERMIT_AND_REVIEW):
    shop = Shop(project, config=CRM + more, policy=policy)
    host = shop.api(*HOST)
    expect(host.http.put("tools/crm.close", json=CLOSE), 200)
    return shop, host


def close(api, ticket=7, **options):
    return api.propose("crm.close", {"ticket": ticket}, **options)


def test_only_a_live_host_acts_under_its_own_grants(project):
    shop, host = hosting(project)
    grant = expect(host.http.post("grants", json={"exercise": {"crm.close": "7"}}), 201)
    twin, stranger = shop.api(*HOST), shop.api("--caller", "stranger", "--host")

    def under(api, ticket=7, **headers):
        body = {"tool": "crm.close", "args": {"ticket": ticket}}
        return api.http.post("actions", json=body, headers={"Sayso-Grant": grant["id"], **headers})

    expect(under(twin, 8), 403, reason="RESOURCE_NOT_GRANTED")
    for refused in (under(stranger), under(shop.api()), under(host, **{"Sayso-Run": "other"})):
        expect(refused, 403, id=None)
    project.run("key", "revoke", project.json("key", "list")[1]["id"])
    expect(under(twin), 401)
    assert expect(under(host), 200)["permit"]["args"] == {"ticket": 7}


def test_a_hosted_fact_is_given_once_and_only_by_its_host(project):
    fact = 'facts.open = { tool = "crm.open", args = { ticket = "{ticket}" }, timeout = "2s" }\nlock = "all"'
    policy = 'permit (principal, action == Action::"crm.close", resource) when { context.facts.open };'
    shop, host = hosting(project, f'{fact}\n[tools."crm.open"]\neffect = "read"', policy)
    expect(host.http.put("tools/crm.open", json=CLOSE), 200)
    plain, stranger = shop.api(), shop.api("--caller", "stranger", "--host")
    yes = {"state": "succeeded", "result": True}

    # A host that walks away holds up the lock only until the fact's timeout.
    left = expect(close(host, 6), 428, tool="crm.open", args={"ticket": 6})["id"]
    asked = expect(close(host), 428, args={"ticket": 7})["id"]
    expect(plain.http.post(f"lookups/{asked}", json=yes), 403)
    expect(stranger.http.post(f"lookups/{asked}", json=yes), 404)
    expect(host.http.post(f"lookups/{asked}", json=yes), 200, state="running")
    expect(host.http.post(f"lookups/{asked}", json=yes), 404)
    expect(host.http.post(f"lookups/{left}", json=yes), 403, reason="state_unavailable")


def test_a_hosted_fact_vouches(project):
    tables = 'args.ticket.target = true\nfacts.open = { tool = "crm.open", args = { ticket = 1 } }\n'
    tables += '[tools."crm.open"]\neffect = "read"\nvouches = ["$[*].id"]'
    policy = 'permit (principal, action, resource) when { context.origin.weakest == "record" };'
    _, host = hosting(project, tables, policy)
    expect(host.http.put("tools/crm.open", json=CLOSE), 200)

    for ticket, status in [(7, 200), (8, 403)]:
        asked = expect(close(host, ticket), 428)["id"]
        expect(host.http.post(f"lookups/{asked}", json={"state": "succeeded", "result": [{"id": 7}]}), status)


def test_a_step_tells_a_replay_and_leaves_the_rules_for_repeats_in_force(project):
    shop = Shop(project)
    api = shop.api()

    def at(step, tool="shop.pay", **args):
        body = {"tool": tool, "args": {"order": "a", **args}}
        return api.http.post("actions", json=body, headers={"Sayso-Step": step})

    for execution, reasons in [("1", ["permitted"] * 2), ("2", ["repeat", "repeat", "permitted"])]:
        assert [expect(at(f"pay {execution}"), 200)["reason"] for _ in reasons] == reasons
    expect(at("pay 3", note="reworded"), 202, reason="repeat_after_resume")
    expect(at("pay 3", order="b"), 200, reason="permitted")
    expect(at("other 3", note="reworded again"), 200, reason="permitted")
    for execution in "12":
        expect(at(f"pay {execution}", "shop.look"), 200, reason="permitted")
    expect(at("pay"), 400)
    assert len(shop.mock.effects()) == 7

    shop = Shop(project, does="fail")
    api = shop.api()
    expect(at("fails 1"), 200, state="failed", reason="permitted")
    expect(at("fails 2"), 200, state="failed", reason="repeat")
    expect(at("fails 2"), 202, reason="repeat_after_failure")


def test_registering_a_tool_validates_the_rules_on_it(project):
    policy = 'permit (principal, action == Action::"crm.close", resource) when { context.args.ticket < 100 };'
    shop = Shop(project, config=CRM, policy=policy)
    host = shop.api(*HOST)
    as_text = json.loads(json.dumps(CLOSE).replace("integer", "string"))
    misspelt = json.loads(json.dumps(CLOSE).replace("ticket", "tikcet"))

    expect(shop.api().http.put("tools/crm.close", json=CLOSE), 403)
    expect(host.http.put("tools/crm.close", json={}), 400)
    for name, body in [
        ("crm.close", as_text),
        ("crm.close", misspelt),
        ("shop.pay", CLOSE),
        ("no.such", CLOSE),
    ]:
        expect(host.http.put(f"tools/{name}", json=body), 422)
    expect(close(host), 403, reason="unknown_tool")

    version = expect(host.http.put("tools/crm.close", json=CLOSE), 200)["version"]
    expect(host.http.put("tools/crm.close", json=CLOSE), 200, version=version)
    expect(close(host, 100), 403, gate="policy", permit=None)
    expect(close(shop.api()), 403, permit=None)
    assert "close" not in str(project.stdio().tools())
    project.run("apply")
    expect(close(host), 200, state="running")


def test_a_permit_goes_out_once_and_its_host_reports_once(project):
    shop, host = hosting(project)

    responses = together([lambda: close(host)] * 8)

    assert sorted(it.status_code for it in responses) == [200] + [409] * 7
    (body,) = (it.json() for it in responses if "permit" in it.json())
    id = body["id"]
    assert body["permit"]["args"] == {"ticket": 7}
    assert datetime.fromisoformat(body["permit"]["deadline"]) > datetime.now(UTC)
    expect(host.get(id), 200, state="running", permit=None)
    expect(shop.api().post(id, "outcome", state="succeeded"), 403)
    expect(shop.api("--caller", "other", "--host").post(id, "outcome", state="succeeded"), 404)
    expect(host.post(id, "outcome", state="fine"), 400)
    expect(host.post(id, "outcome", state="succeeded"), 200, state="succeeded")
    expect(host.post(id, "outcome", state="not_run"), 409)
    assert shop.states(id) == ["succeeded"]


def test_a_host_cannot_report_on_a_call_that_the_gateway_ran(project):
    shop = Shop(project, "crash", http=True)
    host = shop.api(*HOST)
    id = expect(host.pay(), 502)["id"]

    expect(host.post(id, "outcome", state="not_run"), 409)
    expect(host.pay(), 502, id=id)


@pytest.mark.parametrize(
    ("report", "status", "state"),
    [
        ("succeeded", 200, "succeeded"),
        ("failed", 200, "failed"),
        ("unknown", 502, "unknown"),
        ("not_run", 200, "running"),
    ],
)
def test_what_a_keyed_repeat_gets_after_each_report(project, report, status, state):
    shop, host = hosting(project, policy=ALWAYS_ASK)
    id = expect(close(host, key="k"), 202, permit=None)["id"]
    expect(shop.ana().post(id, "approve"), 200)
    expect(close(host, key="k"), 200, id=id, state="running")

    expect(host.post(id, "outcome", state=report, result="closed"), 200)

    repeat = expect(close(host, key="k"), status, state=state)
    assert ("permit" in repeat) == (report == "not_run")
    assert repeat["result"] == ("closed" if report in ("succeeded", "failed") else None)


def test_a_permit_outlives_its_gateway(project):
    shop, host = hosting(project)
    id = expect(close(host), 200)["id"]
    shop.served.process.kill()
    shop.served.process.wait()
    host = Api(project.serve(), host.token)

    expect(host.get(id, wait=2), 200, state="running")
    expect(host.post(id, "outcome", state="succeeded"), 200, state="succeeded")


def test_a_permit_past_its_deadline_is_unknown_until_a_late_report(project):
    shop, host = hosting(project, 'timeout = "1s"')
    id = expect(close(host), 200)["id"]

    expect(host.get(id, wait=40), 200, state="unknown")
    expect(close(host), 502, id=id, permit=None)
    expect(host.post(id, "outcome", state="succeeded"), 200, state="succeeded")

    assert shop.states(id) == ["unknown", "succeeded"]
    project.run("verify")


# The OpenAPI document


@pytest.mark.parametrize("holder", [("--caller", "agent"), HOST, ("--approver", "ana")], ids=" ".join)
def test_schemathesis_finds_no_server_error_and_no_response_outside_the_schema(project, holder):
    shop, host = hosting(project, policy=BY_ORDER)
    orders = ["a", "no", "ask-1", "ask-2", "ask-3"]
    ids = [host.pay(order).json()["id"] for order in orders] + [close(host, n).json()["id"] for n in range(3)]
    expect(host.post(ids[-1], "outcome", state="unknown"), 200)
    document = expect(host.http.get(f"{shop.served.url}/openapi.json"), 200)
    # Steers the inputs to real actions and tools, and away from long waits. The responses stay as served.
    steering = {
        "name": {"enum": ["crm.close", "crm.new", "shop.pay"]},
        "wait": {"enum": [0]},
    }
    grant = expect(host.http.post("grants", json={}), 201)["id"]
    for path, methods in document["paths"].items():
        steering["id"] = {"enum": [grant] if "/grants/" in path else ids}
        for operation in methods.values():
            for parameter in operation.get("parameters", []):
                parameter["schema"] = steering.get(parameter["name"], parameter["schema"])
    document["components"]["schemas"]["Proposal"]["properties"]["tool"]["enum"] = [
        "shop.look",
        "shop.pay",
        "crm.close",
    ]
    (project.home / "openapi.json").write_text(json.dumps(document))
    # An invalid value for that `enum` would be a valid wait.
    (project.home / "schemathesis.toml").write_text('[parameters]\n"query.wait" = 0\n')
    before = len(project.json("log"))

    command = [Path(sys.executable).parent / "schemathesis", "run", "openapi.json", "--url", shop.served.url]
    command += ["--header", f"Authorization: Bearer {project.token(*holder)}"]
    command += ["--checks", ",".join(CHECKS), "--phases", "fuzzing", "--seed", "1", "--max-examples", "20"]
    command += ["--generation-database", "none", "--suppress-health-check", "all", "--no-color"]
    command += ["--request-timeout", "30", "--max-redirects", "0"]
    process = project.spawn(
        command, cwd=project.home, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    shown, _ = process.communicate()

    assert process.returncode == 0, shown
    assert "Tested: 20" in shown, shown
    assert len(project.json("log")) > before + 1
    project.run("verify")


def test_arguments_sent_as_a_string_are_refused_without_being_recorded(project):
    api = Shop(project).api()

    refusal = api.propose("shop.pay", '{"order": "a", "note": "hunter2"}')

    assert "wrong type" in expect(refusal, 400, reason="malformed_message")["message"]
    assert "hunter2" not in refusal.text + project.run("log", "--json").stdout
