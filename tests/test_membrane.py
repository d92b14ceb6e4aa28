"""The membrane: the agent is shown handles, and no real value by any road."""

import json
import re
import sys
from pathlib import Path

import anyio
import pytest
from api import expect
from clients import STATELESS, grounds_of, ran, text_of
from fleet import ASK, DB, FACT, HANDLE, KEEP_ONE, MASK, WEB, Fleet, claim, structured, text
from mcp import Client, StdioServerParameters
from project import BINARY, PERMIT_ALL, eventually, tool

REAL = [WEB["id"], WEB["owner"]]
TAG = '[tools."cloud.tag"]\nargs."options.owners" = { handle = "email" }\n'


@pytest.fixture
def fleet(project):
    fleet = Fleet(project)
    fleet.say("describe", any=structured(WEB))
    return fleet.apply(f"{FACT}\n{HANDLE}", describe=MASK, more=TAG)


def look(client):
    """WEB as the agent is shown it, from a call that holds none of its values."""
    return json.loads(text_of(client.call("describe", {"id": "any"})))


def assert_unseen(client, values=REAL):
    heard = "".join(client.transcript)
    assert [value for value in values if value in heard] == []


def test_a_handle_outlives_a_restart_and_is_swapped_back_before_policy(project, fleet, door):
    """B39"""
    rule = """@id("pat") forbid (principal, action == Action::"cloud.tag", resource)
        when { context.args has note && context.args has options.owners }
        when { context.args.options.owners.contains("pat@example.test") };"""
    fleet.apply(f"{FACT}\n{HANDLE}", PERMIT_ALL + rule, MASK, TAG)
    first = project.connect(door)
    shown = look(first)
    assert re.fullmatch(r"email_[0-9a-z]{13}", shown["owner"])
    assert shown == WEB | {"id": shown["id"], "owner": shown["owner"]}
    for process in project.processes:
        process.kill()

    client, args = project.connect(door), {"options": {"owners": [shown["owner"]]}}
    assert json.loads(text_of(client.call("tag", args))) == args
    assert grounds_of(client.call("tag", args | {"note": ""}))["rules"] == ["pat"]
    assert look(client) == shown
    invented = shown["owner"][:-1] + ("0" if shown["owner"][-1] != "0" else "1")
    for wrong in [invented, shown["id"], WEB["owner"], "nobody@example.test", 7]:
        grounds = grounds_of(client.call("tag", {"options": {"owners": [shown["owner"], wrong]}}))
        assert (grounds["gate"], grounds["reason"]) == ("consistency", "unknown_handle")
    assert fleet.calls("tag") == [{"options": {"owners": [WEB["owner"]]}}]
    assert_unseen(first)
    assert_unseen(client)


def test_a_handle_is_swapped_only_where_declared_and_only_in_its_own_run(project, fleet):
    client = project.stdio()
    handle = look(client)["id"]
    for other in [project.stdio("--run", "another"), project.stdio(caller="other")]:
        assert fleet.attempt(other, handle) == "unknown_handle"
        assert look(other)["id"] != handle
        assert fleet.attempt(other, handle) == "unknown_handle"

    assert fleet.attempt(client, handle, note=handle) == "ran"
    assert fleet.calls("terminate") == [{"id": WEB["id"], "note": handle}]
    assert (fleet.last()["resources"], fleet.last()["args"]["id"]) == ([WEB["id"]], WEB["id"])
    assert_unseen(client)


def test_what_one_process_has_masked_another_masks_and_takes(project, fleet):
    first, second, gate = project.stdio(), project.stdio(), project.home / "gate"
    fleet.say("list", **{"*": text(f"about {WEB['id']}")})
    slow = second.start_call("list", {"until": str(gate)})
    eventually(lambda: fleet.calls("list"))
    handle = look(first)["id"]
    gate.touch()
    assert text_of(second.answer_to(slow)) == f"about {handle}"
    assert fleet.attempt(second, handle) == "ran"


@pytest.mark.parametrize("revision", ["2025-11-25", STATELESS])
def test_a_masked_value_comes_back_by_no_road(project, door, revision):
    prose = f"{WEB['id']} belongs to {WEB['owner']}"
    results = {
        "resources/list": {"resources": [{"uri": f"cloud://{WEB['id']}", "name": prose}]},
        "resources/read": {"contents": [{"uri": "cloud://all", "text": prose}]},
        "prompts/get": {"messages": [{"role": "user", "content": {"type": "text", "text": prose}}]},
        "completion/complete": {"completion": {"values": [WEB["id"]]}},
    }
    capabilities = {"tools": {}, "logging": {}, "resources": {}, "prompts": {}}
    fleet = Fleet(project, results=results, capabilities=capabilities)
    before = [
        {"method": "notifications/progress", "params": {"progress": 1, "message": prose}},
        {"method": "notifications/message", "params": {"level": "error", "data": {WEB["id"]: [prose]}}},
    ]
    fleet.say("describe", any=structured(WEB))
    answers = {
        "prose": {"before": before, **text(prose, _meta={"about": prose})},
        "escaped": text(
            json.dumps({"inner": json.dumps(prose)}).replace("@", "\\\\u0040").replace("-", "\\u002d")
        ),
        "failure": text(prose, isError=True),
        "error": {"error": {"code": -32602, "message": prose, "data": [prose]}},
        "broken": {"error": {"code": -32603, "message": prose}},
    }
    fleet.say("list", **answers)
    rule = f"""@id("not {WEB["id"]}") @reason("{prose}")
        forbid (principal, action == Action::"cloud.tag", resource);"""
    client = fleet.apply(policy=PERMIT_ALL + rule, describe=MASK).project.connect(door, revision=revision)
    shown = look(client)
    masked = f"{shown['id']} belongs to {shown['owner']}"

    meta = {"progressToken": "p", "io.modelcontextprotocol/logLevel": "debug"}
    responses = [client.call("list", {"id": id}, _meta=meta) for id in answers]
    responses += [
        client.message("notifications/progress"),
        client.message("notifications/message"),
        client.call("tag"),
    ]
    responses += [
        client.request("resources/list"),
        client.request("resources/read", {"uri": "cloud://all"}),
        client.request("prompts/get", {"name": "p"}),
    ]
    assert [it for it in responses if masked not in json.dumps(it)] == []
    completion = {"ref": {"type": "ref/prompt", "name": "p"}, "argument": {"name": "a", "value": ""}}
    assert client.request("completion/complete", completion)["result"]["completion"]["values"] == [
        shown["id"]
    ]
    assert_unseen(client, ["0123abcd", "example.test"])


def test_a_servers_question_to_the_client_is_masked(project):
    mock = project.mock([tool("own", "say"), tool("ask", "ask")], says={"own": {"*": text(WEB)}})
    project.apply(
        f'{mock.toml}[tools."mock.own"]\n{MASK}\n[tools."mock.ask"]\nargs."params.message".handle = "email"'
    )
    client = project.stdio(capabilities={"elicitation": {}})
    handle = json.loads(text_of(client.call("own")))["owner"]
    client.start_call("ask", {"method": "elicitation/create", "params": {"message": handle}})
    assert client.message("elicitation/create")["params"]["message"] == handle
    assert mock.effects()[-1]["params"]["message"] == WEB["owner"]


def test_the_api_masks_replies_repeats_statuses_and_receipts_and_shows_people_the_real_values(project, fleet):
    asks = ASK.replace('@id("ask")', f'@id("ask about {WEB["id"]}")')
    fleet.apply(f"{FACT}\n{HANDLE}", PERMIT_ALL + asks, MASK)
    api, ana, heard = fleet.api(), fleet.api("--approver", "ana"), []

    def told(response, status, **fields):
        heard.append(response.text)
        return expect(response, status, **fields)

    handle = told(api.propose("cloud.describe", {"id": "any"}), 200)["result"]["structuredContent"]["id"]
    id = told(
        api.propose("cloud.terminate", {"id": handle}), 202, receipt=None, rules=[f"ask about {handle}"]
    )["id"]
    call = expect(ana.get(id), 200)["call"]
    assert (call["args"], call["facts"]) == ({"id": WEB["id"]}, {"instance": WEB})
    told(api.get(id), 200)
    expect(ana.post(id, "reject", note=f"{WEB['owner']} needs it"), 200)
    assert "needs it" in told(api.get(id), 200)["message"]
    assert "needs it" in told(api.propose("cloud.terminate", {"id": handle}), 403)["message"]

    id = told(api.propose("cloud.terminate", {"id": handle}, key="k"), 202)["id"]
    expect(ana.post(id, "approve"), 200)
    result = told(api.propose("cloud.terminate", {"id": handle}, key="k"), 200)["result"]
    assert handle in json.dumps(result)
    told(api.propose("cloud.terminate", {"id": handle}, key="k"), 200, reason="repeat", result=result)
    told(api.get(id), 200, result=result)
    assert "handle" in json.dumps(told(api.http.get("tools"), 200))
    assert [value for value in REAL if value in "".join(heard)] == []


def test_a_held_calls_rejection_is_masked(project, fleet):
    fleet.apply(f"{FACT}\n{HANDLE}", PERMIT_ALL + ASK, MASK, '[callers.agent]\nhold = "30s"')
    client = project.stdio()
    shown = look(client)
    call = client.start_call("terminate", {"id": shown["id"]})
    (waiting,) = eventually(lambda: project.json("approvals"))
    fleet.as_ana("reject", waiting["id"], "--note", f"ask {WEB['owner']}")
    assert f"ask {shown['owner']}" in text_of(client.answer_to(call))


def test_echoing_confirms_no_guess(project, fleet):
    client = project.stdio()
    handle = look(client)["id"]
    for guess in [WEB["id"], "i-99999999"]:
        assert json.loads(text_of(client.call("tag", {"note": f"is it {guess}?"}))) == {
            "note": f"is it {guess}?"
        }
        assert f"`{guess}`" in text_of(client.call("tag", {guess: 1}))
        assert f"`{guess}`" in client.call(guess)["error"]["message"]
        assert json.loads(text_of(client.call("describe", {"id": "any", "note": guess})))["id"] == handle


def test_a_claim_about_a_masked_fact_takes_only_equality_with_a_handle(project, fleet):
    fleet.describe(DB, replicas=2)
    fleet.say("describe", db=structured({"id": DB["id"]}))
    client = project.stdio()
    web, db = look(client), json.loads(text_of(client.call("describe", {"id": "db", "note": "-"})))["id"]

    def attempt(id, *made):
        return fleet.attempt(client, id, {"sayso/expect": [claim("instance.owner", *made)]})

    assert attempt(web["id"], "==", web["owner"]) == "ran"
    assert attempt(db, "==", web["owner"]) == "claim_false"
    # The agent was never shown this one's owner, which only the fact has brought.
    for made in [("==", DB["owner"]), ("==", "nobody"), (">", "m"), ("<", "m"), ("!=", web["owner"])]:
        assert attempt(db, *made) == "claim_unchecked"
    fleet.say("list", **{"*": text(DB["owner"])})
    assert text_of(client.call("list")).startswith("email_")
    project.run("replay", "--strict")


def test_a_result_that_cannot_be_masked_is_withheld_and_a_write_is_not_made_to_look_undone(project, fleet):
    fleet.apply('mask."$.id" = "instance"', PERMIT_ALL, MASK)
    fleet.behave("say")
    for name in ["describe", "terminate"]:
        fleet.say(name, odd=text(f"id: {WEB['id']}"))
    client = project.stdio()
    read, write = client.call("describe", {"id": "odd"}), client.call("terminate", {"id": "odd"})
    assert not ran(read)
    assert "withheld" in text_of(read)
    assert "succeeded, so do not repeat it" in text_of(write)
    assert [it["state"] for it in project.log("outcome")] == ["succeeded"] * 2
    assert_unseen(client)


@pytest.mark.parametrize("stem", ["$", "$[*]", "$[?@.id]"])
def test_a_mask_holds_however_the_official_sdk_wraps_a_result(project, stem):
    command = json.dumps([str(Path(__file__).parent / "servers/users.py")])
    server = f'[servers.users]\ncommand = "{sys.executable}"\nargs = {command}\n[tools."users.*"]\n'
    project.apply(f'{server}mask = {{ "{stem}.id" = "user", "{stem}.account" = "account" }}')
    client, shown = project.stdio(), {}
    for start, name in enumerate(["typed_list", "untyped_list", "optional", "json_text", "prose", "lines"]):
        for count in [1, 2]:
            shown[name, count] = client.call(name, {"start": 10 * start + 2 * count, "count": count})
    withheld = {key for key, response in shown.items() if "withheld" in json.dumps(response)}
    prose = {(name, count) for name in ["prose", "lines"] for count in [1, 2]}
    assert withheld == prose | {("untyped_list", 2)}
    assert_unseen(client, ["-private", "9001002"])


def test_a_value_that_admission_respells_is_masked_in_its_new_spelling_too(project, fleet):
    fleet.say("describe", any=structured(WEB | {"owner": "Pat.Smith@Example.Test"}))
    more = '[tools."cloud.tag"]\nargs.note = { type = "email", handle = "email" }'
    client = fleet.apply(describe=MASK, more=more).project.stdio()
    assert "email_" in text_of(client.call("tag", {"note": look(client)["owner"]}))
    assert fleet.calls("tag") == [{"note": "pat.smith@example.test"}]
    assert_unseen(client, ["mith@"])


def test_guesses_that_no_tool_is_given_unmask_nothing(project, fleet):
    guesses = " ".join(f"10.0.3.{n}" for n in range(256))
    fleet.describe(WEB, address="10.0.3.77")
    fleet.apply(FACT, PERMIT_ALL, 'mask_patterns = ["ip"]\njustification = true')
    client = project.stdio()
    meta = {"sayso/justification": guesses, "sayso/expect": [claim("instance.address", ">", "10.0.3")]}
    assert fleet.attempt(client, meta=meta, note=guesses) == "claim_unchecked"
    for args, meta in [({"justification": guesses}, {}), ({}, {"sayso/justification": guesses})]:
        shown = json.loads(text_of(client.call("describe", {"id": WEB["id"], **args}, _meta=meta)))
        assert shown["address"].startswith("ip_")


def test_a_secret_reaches_the_log_through_no_claim_and_no_fact(project, fleet):
    token, more = "ghp_" + "a1B2" * 9, '[tools."cloud.*"]\nmask_patterns = ["secret"]'
    fleet.say("list", **{"*": text(token)})
    client = fleet.apply(more=more).project.stdio()
    claims = [claim("instance.cpu", "==", text_of(client.call("list")))]
    assert fleet.attempt(client, meta={"sayso/expect": claims}) == "invalid_arguments"
    fleet.describe(WEB, script=f"login {token[:-1]}x")
    assert fleet.attempt(client) == "state_unavailable"
    assert "`select` or `type`" in fleet.last()["detail"]
    fleet.apply(FACT.replace("} }", '}, type = { replicas = "integer" } }'), more=more)
    assert fleet.attempt(client) == "ran"
    assert token[:-1] not in project.run("export", "-").stdout


def test_patterns_mask_plain_text_and_a_secret_that_is_handed_back_is_not_recorded(project, fleet):
    token, more = "ghp_" + "a1B2" * 9, "[patterns]\nticket = '\\bT-[0-9]+\\b'\n"
    more += '[tools."cloud.*"]\nmask_patterns = ["ticket", "email", "ip", "secret"]\n'
    fleet.apply('args.note.handle = "secret"', PERMIT_ALL, more=more)
    fleet.say(
        "list", **{"*": text(f"T-12: {WEB['owner']} at 10.0.0.1 and 10.0.0.12 used {token} in NOT-12x")}
    )
    client = project.stdio()

    shown = text_of(client.call("list"))
    found = re.fullmatch(
        r"ticket_\w{13}: email_\w{13} at (ip_\w{13}) and (ip_\w{13}) used (secret_\w{13}) in NOT-12x", shown
    )
    assert found[1] != found[2]
    assert fleet.attempt(client, note=found[3]) == "ran"
    assert fleet.calls("terminate")[0]["note"] == token
    assert token not in project.run("export", "-").stdout + "".join(client.transcript)


def test_the_official_client_accepts_masked_results_and_numbers_go_back_as_numbers(project):
    account = {"type": "integer", "minimum": 1}
    output = {
        "type": "object",
        "properties": {"account": account, "id": {"type": "string", "pattern": "^i-"}},
    }
    close = tool("close", account={"$ref": "#/$defs/account"})
    close["inputSchema"]["$defs"] = {"account": account}
    says = {"own": {"*": structured({"account": 123456789012, "id": WEB["id"]})}}
    mock = project.mock([tool("own", "say") | {"outputSchema": output}, close], says=says)
    project.apply(
        f'{mock.toml}[tools."mock.own"]\nmask = {{ "$.account" = "account", "$.id" = "instance" }}\n'
        '[tools."mock.close"]\nargs.account.handle = "account"'
    )

    async def use():
        gateway = StdioServerParameters(
            command=str(BINARY), args=["stdio", "--as", "a"], cwd=project.root, env=project.env
        )
        async with Client(gateway) as client:
            listed = {it.name: it for it in (await client.list_tools()).tools}
            assert listed["close"].input_schema["properties"]["account"]["type"] == "string"
            result = await client.call_tool("own", {})
            assert json.loads(result.content[0].text) == result.structured_content
            await client.call_tool("close", {"account": result.structured_content["account"]})

    anyio.run(use)
    assert mock.effects()[-1] == {"account": 123456789012}


def test_check_refuses_masks_that_could_not_work(project, fleet, subtests):
    for more, status, said in [
        ('mask_patterns = ["emial"]', 2, "did you mean `email`"),
        ('mask = { "id" = "instance" }', 2, "not a JSONPath"),
        ('mask = { "$.id" = "an id" }', 2, "cannot name a kind"),
        ("[patterns]\nx = '(a'", 2, "not a regular expression"),
        ("[patterns]\nx = 'a*'", 2, "matches empty text"),
        ("[patterns]\nx = '^a'", 2, "no ^ or $"),
        ('[patterns]\nx = "\\bT"', 2, "use single quotes"),
        ('mask = ["$.id"]', 2, "must be a table"),
        ('args.id.handle = "instanse"', 0, "did you mean `instance`"),
    ]:
        with subtests.test(more):
            fleet.write(policy=PERMIT_ALL + KEEP_ONE, describe=MASK, more=more)
            assert said in project.run("check", status=status).stderr


def test_check_holds_masks_against_output_schemas_and_budgets(project, subtests):
    user = {"type": "object", "properties": {"id": {"type": "string"}}}
    fleet = Fleet(
        project, output={"type": "object", "properties": {"users": {"type": "array", "items": user}}}
    )
    for path, said in [
        ("$.users[*].idd", "did you mean `id`"),
        ("$.users.id", "write `[*].id`"),
        ("$.address", "`$..NAME`"),
        ("$.users[*].id", None),
        ("$..address", None),
    ]:
        with subtests.test(path):
            fleet.write("", PERMIT_ALL, f'mask."{path}" = "user"')
            assert (said or "") in project.run("check", status=1 if said else 0).stderr
    budget = '[budgets.b]\ntools = ["cloud.terminate"]\namount = "{id}"\nlimit = 9\nper = "all"'
    fleet.write(HANDLE, PERMIT_ALL, 'mask."$..id" = "instance"', budget)
    assert "would give the value away" in project.run("check", status=1).stderr
