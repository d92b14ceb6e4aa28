"""Delegation, context and the return gate, through the HTTP API."""

import json
import time

import pytest
from api import Api, expect, together
from clients import HttpClient, grounds_of, text_of
from governed import ASK_TO_PAY, CANARY, EVERYTHING, Governed
from project import eventually

ALL = {"exercise": EVERYTHING, "delegate": EVERYTHING}
FLAG = {"type": "check", "fields": {"ok": "boolean"}}
PASSPORT = {"shop.read": "passport"}


class Holder(Api):
    def delegate(self, status=201, reason=None, **terms):
        made = expect(self.http.post("grants", json=terms), status, reason=reason)
        if status == 201:
            child = Holder(self.served, made["token"])
            child.served, child.id, child.terms = self.served, made["id"], made
            return child
        return made

    def read(self, id):
        return self.propose("shop.read", {"id": id})

    def standing(self):
        return expect(self.http.get("grants/self"), 200)

    def publish(self, value, **more):
        return self.http.post("artifacts", json={"value": value, **more})


def program(project, **options):
    """The caller `agent`, with a key of its own."""
    shop, served = Governed(project, **options), project.serve()
    holder = Holder(served, project.token("--caller", "agent", "--host"))
    holder.served = served
    return shop, holder


def test_the_grant_gate_allows_what_is_granted_and_names_what_is_not(project):
    shop, own = program(
        project, policy=ASK_TO_PAY + 'forbid (principal, action, resource == Resource::"docs/banned");'
    )
    root = own.delegate(exercise={"shop.read": ["docs/*", "menu"]}, delegate=PASSPORT)

    for tool, resource, reason in [
        ("read", "menu", "permitted"),
        ("read", "menus", "RESOURCE_NOT_GRANTED"),
        ("read", "docs/a/b", "permitted"),
        ("read", "docs", "RESOURCE_NOT_GRANTED"),
        ("read", "docs/../passport", "RESOURCE_NOT_GRANTED"),
        ("read", "docs/%2e%2E%2fpassport", "RESOURCE_NOT_GRANTED"),
        ("read", "docs/a\\..\\..\\passport", "RESOURCE_NOT_GRANTED"),
        ("read", "passport", "NOT_EXERCISABLE_DELEGATE_ONLY"),
        ("pay", "menu", "ACTION_NOT_GRANTED"),
        ("pay", "other", "RESOURCE_NOT_GRANTED"),
        ("read", "docs/banned", "forbidden"),
    ]:
        answer = root.propose(f"shop.{tool}", {"id" if tool == "read" else "order": resource})
        expect(answer, 200 if reason == "permitted" else 403, reason=reason)

    assert (shop.calls("read"), shop.calls("pay")) == ([{"id": "menu"}, {"id": "docs/a/b"}], [])
    assert {it["grant"] for it in project.log()} == {root.id}
    assert [it["name"] for it in root.http.get("tools").json()["tools"]] == ["shop.read"]
    project.run("replay", "--strict")


def test_a_grant_holds_over_mcp_and_in_observe_mode(project):
    shop, own = program(project)
    config = project.root / "sayso.toml"
    config.write_text(config.read_text().replace("[servers.shop]", '[servers.shop]\nmode = "observe"'))
    project.run("apply")
    client = HttpClient(
        f"{own.served.url}/mcp",
        own.delegate(exercise={"shop.read": "menu"}, budget={"tool_calls": 1}).token,
        "2025-11-25",
        None,
    ).greet()

    assert [it["name"] for it in client.request("tools/list")["result"]["tools"]] == ["read"]
    assert grounds_of(client.call("read", {"id": "passport"}))["gate"] == "grant"
    assert text_of(client.call("read", {"id": "menu"})) == "plain"
    assert grounds_of(client.call("read", {"id": "menu"}))["reason"] == "BUDGET_EXCEEDED"
    assert len(shop.calls("read")) == 1


def test_what_may_only_be_delegated_is_out_of_the_delegator_s_reach_by_every_road(project):
    _, own = program(project)
    root = own.delegate(exercise={"shop.look": "*"}, delegate=EVERYTHING)

    root.delegate(403, "NOT_EXERCISABLE_DELEGATE_ONLY", exercise=PASSPORT)
    own.delegate(
        403,
        "ARTIFACT_SCHEMA_VIOLATION",
        parent=root.id,
        exercise=PASSPORT,
        returns={"type": "t", "fields": {"a": "string"}},
    )
    child = own.delegate(parent=root.id, exercise=PASSPORT, returns=FLAG)
    action = child.propose("shop.read", {"id": "passport"}, key="k")
    assert CANARY in action.text

    assert CANARY in child.get(action.json()["id"]).text
    expect(root.get(action.json()["id"]), 404)
    expect(
        root.propose("shop.read", {"id": "passport"}, key="k"), 403, reason="NOT_EXERCISABLE_DELEGATE_ONLY"
    )
    root.delegate(403, parent=child.id)
    expect(child.propose("shop.read", {"id": "passport"}, run="other"), 403)


def test_a_child_is_clamped_to_its_parent_and_refused_in_the_stated_order(project):
    _, own = program(project)
    budget = {"tokens": 100, "money": "5", "tool_calls": 9, "time": "1m", "concurrency": 2}
    root = own.delegate(
        exercise=EVERYTHING, delegate={"shop.read": "docs/*"}, depth=2, children=3, ttl="10m", budget=budget
    )
    docs, wide = {"shop.read": "docs/a/*"}, {"shop.read": "*"}

    root.delegate(403, "CHILD_EXCEEDS_PARENT", exercise=wide)
    root.delegate(403, "CHILD_EXCEEDS_PARENT", delegate={"shop.*": "docs/a"})
    child = root.delegate(
        exercise=docs, delegate=docs, depth=9, children=99, ttl="9h", budget={"tokens": 999, "money": 1}
    )
    assert [child.terms[key] for key in ("depth", "children", "expires")] == [1, 3, root.terms["expires"]]
    assert child.terms["budget"] == budget | {"money": "1"}
    child.delegate(delegate=docs, exercise=docs).delegate(403, "DELEGATION_CEILING_REACHED")

    expect(root.http.post("spend", json={"tokens": 100}), 200)
    root.delegate(403, "BUDGET_EXCEEDED", budget={"tokens": 1})
    for _ in range(2):
        expect(root.delegate(returns=FLAG).publish({"ok": True}), 201)
    root.delegate(403, "MAX_CHILDREN_EXCEEDED", budget={"tokens": 1})


@pytest.mark.parametrize("ending", ["revoked", "expired", "finished", "key revoked"])
def test_ending_a_grant_ends_its_descendants_in_every_process(project, ending):
    shop, own = program(project)
    root = own.delegate(**ALL, depth=40)
    chain = [root.delegate(**ALL, returns=FLAG, ttl="4s" if ending == "expired" else "1h")]
    while len(chain) < 6:
        chain.append(chain[-1].delegate(**ALL))
    elsewhere = Api(project.serve(), chain[-1].token)
    expect(elsewhere.pay("before"), 200)

    if ending == "revoked":
        expect(root.http.post(f"grants/{chain[0].id}/revoke"), 200)
    elif ending == "finished":
        expect(chain[0].publish({"ok": True}), 201)
    elif ending == "key revoked":
        project.run("key", "revoke", "agent")
    else:
        eventually(lambda: root.http.get(f"grants/{chain[0].id}").json()["state"] == "expired")

    if ending == "key revoked":
        expect(elsewhere.pay("after"), 401)
    else:
        reason = "PARENT_GRANT_EXPIRED" if ending == "expired" else "PARENT_GRANT_REVOKED"
        expect(elsewhere.pay("after"), 403, reason=reason)
        expect(elsewhere.http.get("context"), 403, reason=reason)
        own.delegate(403, reason, parent=chain[-1].id)
        expect(root.propose("shop.look", {}), 200)
    assert shop.calls("pay") == [{"order": "before"}]


def test_an_approval_does_not_outlast_the_grant_and_no_grant_approves(project):
    shop, own = program(project)
    root = own.delegate(**ALL)
    id = expect(root.pay("dear"), 202)["id"]
    expect(root.post(id, "approve"), 403)
    shop.as_ana("approve", id)

    expect(own.http.post(f"grants/{root.id}/revoke"), 200)

    expect(root.pay("dear"), 403, reason="PARENT_GRANT_REVOKED")
    assert shop.calls("pay") == []


# Budgets


def test_b31_twenty_children_in_four_processes_share_their_ancestor_s_budget(project):
    shop, own = program(project, pay='cost = "{amount}"')
    root = own.delegate(**ALL, depth=2, budget={"money": 100})
    parents, gateways = [root.delegate(**ALL) for _ in range(4)], [project.serve() for _ in range(4)]
    children = [Api(gateways[n // 5], parents[n % 4].delegate(**ALL).token) for n in range(20)]

    answers = together([lambda n=n: children[n].pay(f"o{n}", amount=30) for n in range(20)])

    assert sorted(it.json()["reason"] for it in answers) == ["BUDGET_EXCEEDED"] * 17 + ["permitted"] * 3
    expect(children[0].pay("back", amount=-30), 403, reason="invalid_amount")
    assert len(shop.calls("pay")) == 3
    assert root.standing()["left"] == {"money": "10"}
    assert sum(int(it.standing()["used"].get("money", 0)) for it in parents) == 90
    project.run("replay", "--strict")


def test_b31_an_unknown_outcome_stays_charged_until_it_is_known_not_to_have_happened(project):
    shop, own = program(project, pay='cost = "{amount}"', does="crash")
    root = own.delegate(**ALL, budget={"money": 100, "concurrency": 1})

    id = expect(root.delegate(**ALL).pay("a", amount=80), 502)["id"]

    assert root.standing()["left"] == {"money": "20", "concurrency": "1"}
    expect(root.delegate(**ALL).pay("b", amount=30), 403, reason="BUDGET_EXCEEDED")
    shop.as_ana("reconcile", id, "--did-not-happen")
    assert root.standing()["used"] == {}


def test_concurrency_is_given_back_and_time_is_what_the_calls_took(project):
    shop, own = program(project)
    root = own.delegate(**ALL, budget={"concurrency": 1, "time": "2s"})
    first, second = root.delegate(**ALL), root.delegate(**ALL)

    def meanwhile():
        eventually(lambda: shop.calls("look"))
        refused = second.read("menu")
        time.sleep(2)
        shop.gate.touch()
        return refused

    held, refused = together([lambda: first.propose("shop.look", {"until": str(shop.gate)}), meanwhile])

    expect(held, 200)
    assert "`concurrency`" in expect(refused, 403, reason="BUDGET_EXCEEDED")["message"]
    assert "`time`" in expect(second.read("menu"), 403, reason="BUDGET_EXCEEDED")["message"]
    assert root.standing()["left"] == {"time": "0", "concurrency": "1"}
    assert float(first.standing()["used"]["time"]) >= 2


# Context and the return gate


def test_context_goes_down_by_name_and_one_artifact_comes_up(project):
    _, own = program(project)
    root = own.delegate(**ALL, depth=2, inputs={"brief": "go", "private": 1})
    root.delegate(403, "INPUT_MISSING", needs=["check"])
    checker = root.delegate(name="check", needs=["brief"], returns=FLAG, visible_to=["writer"])
    sibling, twin = root.delegate(), root.delegate(name="check", returns=FLAG)
    root.delegate(403, "ARTIFACT_NAME_TAKEN", name="brief", returns=FLAG)

    assert expect(checker.http.get("context"), 200)["inputs"] == {"brief": "go"}
    expect(root.http.get(f"grants/{checker.id}/artifact"), 404, reason="ARTIFACT_NOT_PUBLISHED")
    expect(sibling.publish({"ok": True}), 403, reason="ARTIFACT_TYPE_NOT_GRANTED")
    expect(checker.publish({"ok": True}, type="other"), 403, reason="ARTIFACT_TYPE_NOT_GRANTED")
    expect(checker.publish({"ok": "yes"}), 403, reason="ARTIFACT_SCHEMA_VIOLATION")
    expect(checker.publish({"ok": True}), 201)
    expect(checker.publish({"ok": False}), 403, reason="PARENT_GRANT_REVOKED")
    expect(twin.publish({"ok": False}), 403, reason="ARTIFACT_NAME_TAKEN")
    expect(twin.http.post("grants/self/revoke"), 200)
    assert [it["kind"] for it in project.json("log", "--grant", twin.id)] == [
        "grant",
        "context",
        "artifact",
        "grant",
    ]

    expect(root.http.get(f"grants/{checker.id}/artifact"), 200, value={"ok": True}, type="check")
    expect(sibling.http.get(f"grants/{checker.id}/artifact"), 403, reason="ARTIFACT_NOT_RECIPIENT")
    root.delegate(403, "INPUT_MISSING", name="reader", needs=["check"])
    assert root.delegate(name="writer", needs=["check"]).http.get("context").json()["inputs"] == {
        "check": {"ok": True}
    }
    assert [it["state"] for it in project.log("artifact")] == ["given"] * 2 + ["refused"] * 3 + [
        "published",
        "refused",
        "refused",
    ]


def test_an_artifact_is_written_afresh_so_that_its_spelling_carries_nothing(project):
    _, own = program(project)
    score = {"type": "number", "minimum": 0, "maximum": 1, "places": 2}
    returns = {
        "type": "t",
        "max_bytes": 60,
        "fields": {"score": score, "tags": {"type": "array", "items": ["a", "b"]}},
    }
    child = own.delegate(**ALL).delegate(returns=returns)

    for value in [
        {"score": 0.123, "tags": []},
        {"score": 2, "tags": []},
        {"score": 1, "tags": ["c"]},
        {"score": 1, "tags": ["a"] * 20},
    ]:
        expect(child.publish(value), 403, reason="ARTIFACT_SCHEMA_VIOLATION")
    passed = child.http.post("artifacts", content='{"value": {"tags": ["\\u0061"], "score": 50.000e-2}}')

    assert passed.text.endswith('"value":{"score":0.5,"tags":["a"]}}')


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ({"exercise": {"shop.read": "docs*"}}, "`prefix/*`"),
        ({"exercise": {"*.read": "*"}}, "only at the end"),
        ({"exercise": {"shop.read": [str(n) for n in range(257)]}}, "256 resources"),
        ({"budget": {"money": -1}}, "not negative"),
        ({"budget": {"token": 1}}, "unknown field `token`"),
        ({"ttl": 60}, "`ttl` has the wrong type"),
        ({"budget": {"tokens": -1}}, "`budget.tokens`"),
        ({"exercise": {"shop.raed": "*"}}, "no applied tool matches `shop.raed`"),
        ({"depth": 257}, "at most 256"),
        ({"name": "a\nb"}, "cannot be a name"),
        (
            {"returns": {"type": "t", "fields": {"a": {"type": "string", "pattern": "x"}}}},
            "unknown field `pattern`",
        ),
    ],
)
def test_bad_terms_are_named(project, terms, said):
    assert said in program(project)[1].delegate(400, **terms)["error"]


def test_a_child_cannot_crowd_out_a_sibling_s_session(project):
    _, own = program(project)
    quiet, noisy = own.delegate(**ALL), own.delegate(**ALL)
    client = HttpClient(f"{own.served.url}/mcp", quiet.token, "2025-11-25", None).greet()
    params = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "n", "version": "1"},
    }

    for id in range(1001):
        greeting = {"jsonrpc": "2.0", "id": id, "method": "initialize", "params": params}
        assert "mcp-session-id" in noisy.http.post(f"{own.served.url}/mcp", json=greeting).headers

    assert text_of(client.call("read", {"id": "menu"})) == "plain"


def test_another_caller_s_key_reaches_no_grant_and_no_token_is_stored(project):
    _, own = program(project)
    root, other = own.delegate(**ALL), Holder(own.served, project.token("--caller", "other", "--host"))

    other.delegate(404, parent=root.id)
    expect(other.http.post(f"grants/{root.id}/revoke"), 404)
    expect(other.http.get(f"grants/{root.id}"), 404)

    assert root.token.split(".")[1].encode() not in project.stored_bytes()
    assert root.id not in json.dumps(project.json("key", "list"))
