"""`sayso replay`, what `apply` says of recent calls, and `sayso erase`."""

import json
import sqlite3

import pytest
from api import expect
from clients import text_of
from fleet import ASK, DB, FACT, HANDLE, KEEP_ONE, MASK, WEB, Fleet, structured
from project import PERMIT_ALL, eventually

KEEP_TWO = KEEP_ONE.replace("keep-one", "keep-two").replace("<= 1", "<= 2")


@pytest.fixture
def fleet(project):
    """With three decisions: a termination that ran, one that was denied, and a read."""
    fleet = Fleet(project).apply()
    client = project.stdio()
    assert [fleet.attempt(client), fleet.attempt(client, DB["id"])] == ["ran", "forbidden"]
    client.call("list")
    client.close()
    fleet.ids = [it["id"] for it in project.log()]
    return fleet


def replay(project, policy, *args, status):
    (project.root / "new.cedar").write_text(policy)
    *lines, summary = project.json("replay", "--policy", "new.cedar", *args, status=status)
    changes = {it["id"]: (it["was"], it["verdict"], it["rules"]) for it in lines if "id" in it}
    return changes, [it for it in lines if "rule" in it], summary


def test_each_decision_replays_under_the_version_of_its_time_and_nothing_runs(project, fleet):
    client, budget = project.stdio(), '[budgets.two]\ntools = ["cloud.tag"]\nlimit = 1\nover = "ask"'
    project.env |= {"STAGE": "blue"}
    fleet.apply(
        policy=PERMIT_ALL + KEEP_TWO + ASK.replace('in Action::"write"', '== Action::"cloud.list"'),
        more=budget,
    )
    assert fleet.attempt(client) == "forbidden"
    for name, args in [
        ("tag", {}),
        ("tag", {"note": "over"}),
        ("list", {}),
        ("nothing", {}),
        ("tag", {"x": 1}),
    ]:
        client.call(name, args)
    for waiting in project.json("approvals"):
        fleet.as_ana("approve", waiting["id"])
    client.call("list")
    client.call("tag", {"note": "over"})
    project.run("halt")
    client.call("tag")
    client.send(b"not json")
    client.answer_to(None)
    client.close()
    decisions, before = project.log(), (len(fleet.mock.journal()), project.json("log"))
    assert {it["gate"] for it in decisions} == {"admission", "halt", "policy", "budget", "approval"}
    (project.root / "policy.cedar").unlink()

    assert project.json("replay", "--strict") == [
        {"ok": True, "decisions": len(decisions), "changed": 0, "undetermined": {}}
    ]
    assert (len(fleet.mock.journal()), project.json("log")) == before


def test_a_new_policy_is_reported_by_action_and_by_rule(project, fleet):
    ran, denied, read = fleet.ids
    assert replay(project, PERMIT_ALL + KEEP_ONE, status=0)[0] == {}

    changes, groups, summary = replay(project, PERMIT_ALL + KEEP_TWO, status=1)
    assert changes == {ran: ("allow", "deny", ["keep-two"])}
    assert groups == [{"rule": "keep-two", "was": "allow", "verdict": "deny", "decisions": 1, "first": ran}]
    assert (summary["ok"], summary["changed"], summary["decisions"]) == (False, 1, 3)
    shown = project.run("replay", "--policy", "new.cedar", status=1).stdout
    assert (ran in shown, "keep-two" in shown, denied in shown) == (True, True, False)

    assert replay(project, PERMIT_ALL, status=1)[0] == {denied: ("deny", "allow", ["keep-one"])}
    assert replay(project, PERMIT_ALL + KEEP_ONE + ASK, status=1)[0] == {ran: ("allow", "ask", ["ask"])}
    assert replay(project, "", status=1)[0] == dict.fromkeys([ran, read], ("allow", "deny", ["all"]))
    assert replay(project, "", "--since", "2999-01-01", status=0)[2]["decisions"] == 0
    for broken in ["permit (", PERMIT_ALL + KEEP_TWO.replace("terminate", "terminat")]:
        (project.root / "new.cedar").write_text(broken)
        assert "new.cedar:" in project.run("replay", "--policy", "new.cedar", status=2).stderr


def test_a_replay_that_lacks_a_fact_is_undetermined(project, fleet):
    ran, denied, _ = fleet.ids
    other = FACT + '\nfacts.all = { tool = "cloud.list", type = { all = [{}] } }'
    for condition in ["context.facts.all.all.isEmpty()", "context.facts.instance.disks > 1"]:
        policy = PERMIT_ALL + KEEP_ONE.replace("context.facts.instance.replicas <= 1", condition)
        fleet.write(other)
        changes, _, summary = replay(project, policy, status=1)
        assert changes == {ran: ("allow", "undetermined", []), denied: ("deny", "undetermined", [])}
        assert (summary["changed"], summary["undetermined"]) == (1, {"fact_not_recorded": 2})


def test_a_fact_that_is_now_defined_otherwise_is_not_taken_from_the_record(project, fleet):
    ran, denied, _ = fleet.ids
    kind = FACT.replace("} }", '}, type = { replicas = "integer", "frozen?" = "boolean" } }')
    frozen = "context.facts.instance has frozen && context.facts.instance.frozen"
    for config, condition in [
        (FACT.replace("} }", '}, select = "$.spare" }'), "context.facts.instance.replicas <= 1"),
        (
            FACT.replace("{id}", "{id}-b"),
            "context.facts has instance && context.facts.instance.replicas <= 1",
        ),
        (kind, frozen),
    ]:
        fleet.write(config)
        policy = PERMIT_ALL + KEEP_ONE.replace("context.facts.instance.replicas <= 1", condition)
        changes = replay(project, policy, status=1)[0]
        assert changes == {ran: ("allow", "undetermined", []), denied: ("deny", "undetermined", [])}


def test_a_new_policy_is_tried_with_the_config_that_comes_with_it(project, fleet):
    ran, _, read = fleet.ids
    fleet.write(more='[callers.agent]\nroles = ["interns"]')
    interns = 'principal in Role::"interns", action, resource'
    assert replay(project, f"permit ({interns});" + KEEP_ONE, status=0)[0] == {}
    changes = replay(project, f'{PERMIT_ALL}@id("no") forbid ({interns});', status=1)[0]
    assert changes == dict.fromkeys([ran, read], ("allow", "deny", ["no"]))
    fleet.write(more="[callers.agent")
    assert "sayso.toml:" in project.run("replay", "--policy", "new.cedar", status=2).stderr


def test_an_export_replays_with_no_store_and_an_altered_or_cut_one_does_not(project, fleet, tmp_path):
    export, elsewhere = project.run("export", "-").stdout, {"cwd": tmp_path, "env": {}}
    path = tmp_path / "log.jsonl"
    (tmp_path / "new.cedar").write_text(PERMIT_ALL + KEEP_TWO)
    path.write_text("\ufeff" + export.replace("\n", "\r\n"))
    assert project.json("replay", path, **elsewhere)[0]["decisions"] == 3
    assert fleet.ids[0] in project.run("replay", path, "--policy", "new.cedar", status=1, **elsewhere).stdout
    for text, status, said in [
        (export.replace('"replicas":1', '"replicas":3'), 1, "was edited"),
        (export.rsplit("\n", 2)[0], 2, "no final checkpoint"),
        ("hello", 2, "not a whole export"),
    ]:
        path.write_text(text)
        assert said in project.run("replay", path, status=status, **elsewhere).stderr


def test_a_verdict_that_its_own_inputs_do_not_give_is_found(project, fleet):
    export = project.run("export", "-").stdout.replace('"verdict":"deny"', '"verdict":"allow"')
    (project.root / "log.jsonl").write_text(export)
    assert fleet.ids[1] in project.run("replay", "log.jsonl", status=1).stdout


def test_apply_shows_what_this_change_would_do_to_recent_calls(project, fleet):
    def groups():
        return [(it["rule"], it["was"], it["verdict"]) for it in project.json("apply") if "rule" in it]

    fleet.write(policy=PERMIT_ALL + KEEP_TWO)
    shown = project.run("apply", "--dry-run").stdout
    assert "Of the last 3 decisions, 1 would come out differently" in shown
    assert fleet.ids[0] in shown
    assert groups() == [("keep-two", "allow", "deny")]

    staging = '@id("staging") forbid (principal, action, resource) when { context.environment == "staging" };'
    fleet.write(policy=PERMIT_ALL + KEEP_TWO + staging)
    assert groups() == []
    fleet.write(policy=PERMIT_ALL + KEEP_TWO + staging, server='environment = "staging"')
    assert groups() == [("staging", "allow", "deny")]


def test_erasing_a_run_leaves_no_copy_and_the_log_verifies_and_says_what_is_gone(project):
    fleet = Fleet(project).apply(f"{FACT}\n{HANDLE}", describe=MASK)
    fleet.say("describe", any=structured(WEB))
    host, other = fleet.api("--caller", "host", "--host"), project.stdio("--run", "other")
    assert text_of(other.call("tag", {"note": "stays"}))
    shown = expect(host.propose("cloud.describe", {"id": "any"}, run="case"), 200)["result"][
        "structuredContent"
    ]
    args = {"id": shown["id"], "note": "private words " * 1000}
    done = expect(host.propose("cloud.terminate", args, "k", "case", justification="private reason"), 200)
    (project.root / "before").write_text(project.run("checkpoint").stdout)
    private = [b"private words", b"private reason", WEB["owner"].encode(), WEB["id"].encode()]
    assert all(words in project.stored_bytes() for words in private)
    assert project.json("erase", "--run", "case", "--dry-run") == [{"dry_run": True, "records": 2}]
    assert project.json("erase", "--run", "case", "--caller", "else")[0]["records"] == 0

    assert project.json("erase", "--run", "case") == [
        {"records": 2, "open": 0, "live_grants": 0, "handles": 1, "handles_kept": 0, "scrubbed": True}
    ]

    assert [words for words in private if words in project.stored_bytes()] == []
    assert [(it["args"], it.get("erased")) for it in project.log()] == [
        ({"note": "stays"}, None),
        *[(None, True)] * 2,
    ]
    project.run("export", "log.jsonl")
    for file in [[], ["log.jsonl"]]:
        assert project.json("verify", *file, "--checkpoint", "before")[0]["erased"] == 2
        assert project.json("replay", *file)[-1]["undetermined"] == {"erased": 2}
    assert "2 decisions whose payload is erased" in project.run("replay", "--strict", status=1).stdout
    assert "erased" in project.run("explain", done["id"]).stdout
    assert "2 payloads" in project.run("log").stdout
    expect(host.get(done["id"]), 200, state="succeeded", result=None)
    expect(host.propose("cloud.terminate", args, run="case"), 403, reason="unknown_handle")

    expect(host.propose("cloud.describe", {"id": "any"}, run="case"), 200)
    expect(host.propose("cloud.terminate", args, "k", "case"), 200, reason="repeat", result=None)
    assert len(fleet.calls("terminate")) == 1


def test_erasing_by_age_leaves_open_actions_whole_and_able_to_go_on(project):
    asks = ASK.replace("resource) unless", "resource) when { context.args has note } unless")
    fleet, gate = Fleet(project).apply(policy=PERMIT_ALL + asks), project.home / "gate"
    client = project.stdio()
    assert [fleet.attempt(client, note=note) for note in ["waits", "is rejected"]] == ["ask"] * 2
    waiting, rejected = (it["id"] for it in project.log())
    fleet.as_ana("reject", rejected, "--note", "a private note")
    running = client.start_call("tag", {"until": str(gate)})
    eventually(lambda: fleet.calls("tag"))
    assert project.json("erase", "--older-than", "1h")[0]["records"] == 0

    assert project.json("erase", "--older-than", "0s") == [
        {"records": 2, "open": 2, "live_grants": 0, "handles": 0, "handles_kept": 0, "scrubbed": True}
    ]

    assert b"a private note" not in project.stored_bytes()
    gate.touch()
    assert text_of(client.answer_to(running))
    fleet.as_ana("approve", waiting)
    fleet.as_ana("approve", rejected, status=1)
    assert [fleet.attempt(client, note=note) for note in ["waits", "is rejected"]] == ["ran", "rejected"]
    project.run("verify")
    project.run("erase", status=2)


def test_a_run_keeps_its_handles_while_an_action_needs_them(project):
    more = f'[tools."cloud.tag"]\neffect = "read"\n{HANDLE}'
    fleet, gate = Fleet(project).apply(HANDLE, PERMIT_ALL + ASK, MASK, more), project.home / "gate"
    fleet.say("describe", any=structured(WEB))
    client = project.stdio()
    handle = json.loads(text_of(client.call("describe", {"id": "any"})))["id"]
    assert fleet.attempt(client, handle) == "ask"
    assert "handles of 1 run are kept" in project.run("erase", "--run", "default").stdout
    fleet.as_ana("approve", fleet.last()["id"])
    assert fleet.attempt(client, handle) == "ran"

    # Nothing tracks a plain read, so this one loses its handles under it.
    reading = client.start_call("tag", {"id": handle, "until": str(gate)})
    eventually(lambda: fleet.calls("tag"))
    assert project.json("erase", "--run", "default")[0]["handles"] == 1
    gate.touch()
    assert handle in text_of(client.answer_to(reading))
    assert WEB["id"] not in "".join(client.transcript)


def test_a_payload_that_goes_with_no_record_of_it_fails_verify(project, fleet):
    project.stdio("--run", "case").call("list")
    project.run("erase", "--run", "case")
    lines = [json.loads(line) for line in project.run("export", "-").stdout.splitlines()]
    for kind in ["decision", "erase", "apply"]:
        victim = next(it for it in lines if it.get("leaf", {}).get("kind") == kind and "payload" in it)
        stripped = [{"leaf": it["leaf"], "peak": it["peak"]} if it is victim else it for it in lines]
        (project.root / "log.jsonl").write_text(
            "".join(json.dumps(it, separators=(",", ":"), ensure_ascii=False) + "\n" for it in stripped)
        )
        assert "no record says that it was erased" in project.run("verify", "log.jsonl", status=1).stderr
    with sqlite3.connect(project.store) as database:
        database.execute("UPDATE records SET payload = NULL, salt = NULL WHERE seq = 1")
    assert "record 1 is missing" in project.run("verify", status=1).stderr
