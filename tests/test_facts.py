"""Facts: what sayso looks up for itself, and what it does when it cannot."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from api import expect
from clients import STATELESS, grounds_of, text_of
from fleet import ANA, ASK, DB, FACT, KEEP_ONE, WEB, Fleet, claim, structured, text
from project import PERMIT_ALL, eventually

SCHEMA = {
    "type": "object",
    "properties": {"replicas": {"type": "integer"}, "cpu": {"type": "number"}, "tier": {"type": "string"}},
    "required": ["replicas", "cpu"],
}


def forbid(condition):
    scope = 'principal, action == Action::"cloud.terminate", resource'
    return f'{PERMIT_ALL}@id("no") forbid ({scope}) when {{ {condition} }};'


def fact(more):
    return f'facts.instance = {{ tool = "cloud.describe", args = {{ id = "{{id}}" }}, {more} }}'


@pytest.fixture
def fleet(project):
    return Fleet(project)


@pytest.fixture
def site():
    """An HTTP server that answers with `site.answer`, and notes each request's path and headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, dict(self.headers)))
            status, headers, body = server.answer
            if status is None:
                server.ended.wait()
                return
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.ended = [], threading.Event()
        server.url, server.answer = f"http://127.0.0.1:{server.server_port}", (200, {}, json.dumps(WEB))
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.ended.set()
        server.shutdown()


@pytest.mark.parametrize("options", [{}, {"http": True}, {"http": True, "version": STATELESS}], ids=str)
def test_rules_read_the_state_as_it_is_at_each_call(project, door, options):
    fleet = Fleet(project, **options)
    only_terminate = 'permit (principal, action == Action::"cloud.terminate", resource);'
    client = fleet.apply(policy=only_terminate + KEEP_ONE).project.connect(door)

    assert fleet.attempt(client) == "ran"
    fleet.describe(WEB, replicas=1)
    assert fleet.attempt(client) == "forbidden"
    assert fleet.attempt(client, "i-nowhere") == "target_missing"

    assert fleet.calls("describe") == [{"id": WEB["id"]}] * 2 + [{"id": "i-nowhere"}]
    allowed, forbidden, missing = project.log()
    assert (allowed["facts"], forbidden["facts"]["instance"]["replicas"]) == ({"instance": WEB}, 1)
    (fetch,) = forbidden["fetches"]
    assert (fetch["fact"], fetch["tool"], fetch["args"]) == ("instance", "cloud.describe", {"id": WEB["id"]})
    assert (missing["gate"], bool(missing["fetches"][0]["failed"])) == ("consistency", True)
    assert WEB["owner"] not in "".join(client.transcript)
    assert b"there is no i-nowhere" not in project.stored_bytes()
    assert WEB["owner"] in project.run("explain", forbidden["id"]).stdout
    assert "not reached" in project.run("explain", missing["id"]).stdout


def test_nothing_is_fetched_for_a_call_that_no_facts_could_help(project, fleet):
    policy = f"""
        permit (principal, action, resource) when {{ principal != Caller::"stranger" }};
        forbid (principal, action, resource == Resource::"i-sacred"); {KEEP_ONE}"""
    client = fleet.apply(policy=policy).project.stdio()

    assert fleet.attempt(project.stdio(caller="stranger")) == "no_matching_rule"
    assert fleet.attempt(client, "i-sacred") == "forbidden"
    assert fleet.attempt(client, unknown="argument") == "invalid_arguments"
    for halted in ["cloud.terminate", "cloud.describe"]:
        project.run("halt", "--tool", halted)
        assert fleet.attempt(client) == "halted"
        project.run("resume", "--all")
    assert fleet.calls("describe") == []
    assert fleet.attempt(client) == "ran"


def test_an_answer_that_is_doubtful_is_no_fact(project, fleet, subtests):
    """B19"""
    client = fleet.apply(fact('timeout = "300ms"')).project.stdio()
    for answer, reason in [
        ({"sleep": 5, **text(WEB)}, "state_unavailable"),
        ({"error": {"code": -32603, "message": "500"}}, "state_unavailable"),
        (text("<html>Bad Gateway</html>"), "state_unavailable"),
        (text('{"replicas": 1, "replicas": 9}'), "state_unavailable"),
        ({"result": {"content": []}}, "state_unavailable"),
        (text([WEB]), "state_unavailable"),
        (text("null"), "target_missing"),
        (text(WEB, isError=True), "target_missing"),
        (text({"error": "throttled"}), "rule_failed"),
        (text({"replicas": "2"}), "value_does_not_fit"),
        (text({"replicas": 2.5}), "value_does_not_fit"),
        (structured(WEB), "ran"),
    ]:
        with subtests.test(str(answer)):
            fleet.say("describe", **{WEB["id"]: answer})
            assert fleet.attempt(client) == reason
    project.run("replay", "--strict")


def test_a_fact_from_a_url_is_escaped_sent_with_its_headers_and_denies_when_it_fails(
    project, fleet, site, subtests
):
    """B19"""
    project.env |= {"SITE": site.url, "TOKEN": "from-the-environment"}
    source = 'url = "${SITE}/instances/{id}?key=in-the-query&id={id}", timeout = "300ms"'
    headers = 'headers = { Authorization = "Bearer ${TOKEN}", X-Key = "in-the-file" }'
    fleet.write(f"facts.instance = {{ {source}, {headers} }}")
    shown, client = project.run("apply").stdout, project.stdio()

    assert fleet.attempt(client, "a/../b?c=d#é {id}") == "ran"
    (path, sent), escaped = site.requests.pop(), "a%2F..%2Fb%3Fc%3Dd%23%C3%A9%20%7Bid%7D"
    assert path == f"/instances/{escaped}?key=in-the-query&id={escaped}"
    assert {name.lower(): value for name, value in sent.items()}[
        "authorization"
    ] == "Bearer from-the-environment"
    (fetch,) = fleet.last()["fetches"]
    assert (fetch["url"], fetch["args"]) == ("${SITE}", {"id": "a/../b?c=d#é {id}"})
    assert [fleet.attempt(client, id) for id in ["..", ""]] == ["state_unavailable"] * 2
    assert site.requests == []

    for answer, reason in [
        ((None, {}, ""), "state_unavailable"),
        ((500, {}, json.dumps(WEB)), "state_unavailable"),
        ((200, {"Content-Type": "text/html"}, "<html></html>"), "state_unavailable"),
        ((200, {}, ""), "state_unavailable"),
        ((200, {"Content-Length": "999"}, json.dumps(WEB)), "state_unavailable"),
        ((302, {"Location": "/elsewhere"}, ""), "state_unavailable"),
        ((404, {}, json.dumps(WEB)), "target_missing"),
    ]:
        with subtests.test(str(answer)):
            site.answer, site.requests = answer, []
            assert fleet.attempt(client) == reason
            assert (len(site.requests), fleet.last()["reason"]) == (1, reason)
    assert "state unavailable" in "".join(client.transcript)
    told = shown + project.run("export", "-").stdout + "".join(client.transcript)
    assert not any(secret in told for secret in ["from-the-environment", "in-the-file", "in-the-query"])


def test_the_record_of_a_fetch_holds_no_variables_value_and_no_urls_path(project, fleet, site):
    project.env["PLACE"] = "from-the-environment"
    site.answer = (200, {"Content-Type": "text/plain"}, "1.10\n")
    by_tool = 'facts.all = { tool = "cloud.list", args = { note = "${PLACE}/{id}" } }'
    fleet.apply(
        f'{by_tool}\nfacts.version = {{ url = "{site.url}/in-the-path", type = "string" }}', PERMIT_ALL
    )
    assert fleet.attempt(project.stdio()) == "ran"
    assert fleet.calls("list") == [{"note": f"from-the-environment/{WEB['id']}"}]
    assert fleet.last()["facts"]["version"] == "1.10"
    assert [it.get("args") or it["url"] for it in fleet.last()["fetches"]] == [
        {"note": f"${{PLACE}}/{WEB['id']}"},
        site.url,
    ]
    export = project.run("export", "-").stdout
    assert ("from-the-environment" in export, "in-the-path" in export) == (False, False)
    project.run("replay", "--strict")


def test_a_call_is_told_of_an_optional_argument_that_a_fact_needs(project, fleet):
    client = fleet.apply(FACT.replace("{id}", "{note}")).project.stdio()
    assert fleet.attempt(client) == "invalid_arguments"
    assert "the argument `note` is needed" in client.transcript[-1]
    assert fleet.attempt(client, note=WEB["id"]) == "ran"


def test_facts_go_out_side_by_side_and_later_ones_use_earlier_ones(project, fleet):
    gate = project.home / "gate"
    fleet.say("describe", web=text({"tier": "front"}))
    config = f"""
        facts.instance = {{ tool = "cloud.describe", args = {{ id = "{{id}}", until = "{gate}" }} }}
        facts.all = {{ tool = "cloud.list", args = {{ until = "{gate}" }}, select = "$.all[*].service" }}
        facts.service.tool = "cloud.describe"
        facts.service.args = {{ id = "{{facts.instance.service}}", note = "of {{id}}" }}"""
    condition = 'context.facts.service.tier != "front" || !context.facts.all.contains("db")'
    client = fleet.apply(config, forbid(condition)).project.stdio()

    call = client.start_call("terminate", {"id": WEB["id"]})
    eventually(lambda: fleet.calls("describe") and fleet.calls("list"))
    gate.touch()
    assert text_of(client.answer_to(call))
    assert fleet.calls("describe")[1:] == [{"id": "web", "note": f"of {WEB['id']}"}]
    assert fleet.last()["facts"] == {"instance": WEB, "all": ["web", "db"], "service": {"tier": "front"}}


def test_select_and_type_give_exactly_one_reading_or_none(project, fleet, subtests):
    tags = {"tags": [{"key": "env", "value": "prod"}, {"key": "a", "value": "1"}, {"key": "a", "value": "2"}]}
    fleet.say("describe", x=text(tags | {"inner": '{"n": 1, "more": 2}'}))
    fleet.write(policy=PERMIT_ALL)
    client = project.stdio()
    for more, expected in [
        ("""select = "$.tags[?@.key=='env'].value", type = "string" """, ("ran", "prod")),
        ("""select = "$.tags[?@.key=='a'].value", type = ["string"]""", ("ran", ["1", "2"])),
        ("""select = "$.tags[?@.key=='b'].value", type = ["string"]""", ("ran", [])),
        ('select = "$.inner", type = { n = "integer", "note?" = "string" }', ("ran", {"n": 1})),
        ("""select = "$.tags[?@.key=='a'].value", type = "string" """, ("state_unavailable", None)),
        ("""select = "$.tags[?@.key=='b'].value", type = "string" """, ("target_missing", None)),
        ('select = "$.labels[*].value", type = ["string"]', ("state_unavailable", None)),
        ('select = "$..name", type = ["string"]', ("state_unavailable", None)),
        ('select = "$.tags..name", type = ["string"]', ("ran", [])),
        ('select = "$.inner", type = { n = "integer", note = "string" }', ("state_unavailable", None)),
        ('select = "$.tags", type = ["string"]', ("state_unavailable", None)),
    ]:
        with subtests.test(more):
            fleet.apply(fact(more), PERMIT_ALL)
            assert (fleet.attempt(client, "x"), fleet.last()["facts"].get("instance")) == expected


@pytest.mark.parametrize(
    ("condition", "value", "other"),
    [
        ('context.facts.instance.x == "1"', "1", 1),
        ("context.facts.instance.x == context.count", 1, "1"),
        ("context.facts.instance.x", True, "true"),
        ('context.facts.instance.x.greaterThan(decimal("1.5"))', 2, "2"),
        ('["a"].contains(context.facts.instance.x)', "a", ["a"]),
        ("context.facts.instance.x.contains(resource.id)", [WEB["id"]], [1]),
        ('context.facts.instance.x.y like "a*"', {"y": "ab"}, "ab"),
    ],
)
def test_a_fact_with_no_type_must_be_of_the_one_that_its_rule_implies(
    project, fleet, condition, value, other
):
    client = fleet.apply(policy=forbid(condition)).project.stdio()
    fleet.describe(WEB, x=value)
    assert fleet.attempt(client) == "forbidden"
    fleet.describe(WEB, x=other)
    assert fleet.attempt(client) == "value_does_not_fit"


def test_check_holds_the_rules_and_the_templates_against_the_facts(project, subtests):
    fleet, untyped = Fleet(project, output=SCHEMA), 'facts.all = { tool = "cloud.list" }'
    for config, condition, said in [
        (FACT, "context.facts.instance.replicaz <= 1", ["policy.cedar:2", "did you mean `replicas`"]),
        (FACT, "context.facts.instance has teir", ["did you mean `tier`"]),
        (FACT, "context.facts.instanse.replicas <= 1", ["did you mean `instance`"]),
        (FACT, 'context.facts.instance.tier == "a"', ["optional"]),
        (FACT, "context.facts.instance.cpu > 90", ["decimal"]),
        (fact('type = { n = "integer" }'), "context.facts.instance.replicas <= 1", ["`instance.replicas`"]),
        (untyped, "context.facts.all has frozen && context.facts.all.frozen", ["declare the `type`"]),
        (FACT.replace("describe", "tag"), "false", ["sayso.toml:", "cannot be a fact"]),
        (FACT.replace("describe", "descibe"), "false", ["did you mean `cloud.describe`"]),
        (FACT.replace("{ id =", "{ idd ="), "false", ["has no argument `idd`"]),
        ('facts.instance = { tool = "cloud.describe" }', "false", ["needs the argument `id`"]),
        (FACT.replace("{id}", "{facts.instance.tier}"), "false", ["made from itself"]),
        (FACT + '\nlock = "{facts.instance.teir}"', "false", ["did you mean `tier`"]),
        (FACT + '\nlock = "facts.instance.tier"', "false", ["write `{facts.instance.tier}`"]),
        (FACT.replace("{id}", "${id}"), "false", ["reads the environment"]),
        (fact('select = "$.cpo"'), "false", ["did you mean `cpu`"]),
        (FACT + '\nexpect = ["instance.cpo"]', "false", ["did you mean `cpu`"]),
        (FACT + '\napproval.unchanged = ["instanse"]', "false", ["did you mean `instance`"]),
    ]:
        with subtests.test(f"{config} {condition}"):
            fleet.write(config, forbid(condition))
            stderr = project.run("check", status=1).stderr
            assert all(words in stderr for words in said), stderr
    for config, said in [
        ('facts.x = { url = "http://{id}/a" }', "only in its path and query"),
        ('facts.x = { url = "http://127.0.0.1{id}" }', "only in its path and query"),
        ('facts.x = { url = "${BASE}{id}" }', "only in its path and query"),
        ("facts.x = {}", "either `tool` or `url`"),
        (fact('type = "integr"'), "did you mean `integer`"),
        (fact("cache = 30"), '"30s"'),
        ('facts.x = "cloud.list"', "must be a table"),
        (fact('selct = "$"'), "did you mean `select`"),
    ]:
        with subtests.test(config):
            fleet.write(config, PERMIT_ALL)
            assert said in project.run("check", status=2).stderr
    fleet.write(FACT, forbid('context.facts.instance has tier && context.facts.instance.tier == "a"'))
    assert "replicas: Long" in project.run("check", "--schema").stdout.replace("__cedar::", "")
    project.run("check")


def test_a_policys_test_gives_the_facts_itself(project, fleet):
    fleet.write()
    test = '[[test]]\ncaller = "a"\ntool = "cloud.terminate"\nargs.id = "i"\nexpect = "deny"\n'
    for more, status in [
        ("facts.instance.replicas = 1", 0),
        ("facts.instance.replicas = 2", 1),
        ("facts.instance.replicaz = 1", 1),
        ("", 1),
    ]:
        (project.root / "sayso.tests.toml").write_text(test + more)
        project.run("check", status=status)
    assert fleet.calls("describe") == []


def test_a_cached_fact_serves_later_calls_but_never_an_approver(project, fleet):
    asks = ASK.replace("resource) unless", "resource) when { context.args has note } unless")
    client = fleet.apply(fact('cache = "1h"'), PERMIT_ALL + KEEP_ONE + asks).project.stdio()

    assert fleet.attempt(client) == "ran"
    fleet.describe(WEB, replicas=1)
    assert fleet.attempt(client) == "ran"
    assert (len(fleet.calls("describe")), "cached" in fleet.last()["fetches"][0]) == (1, True)
    assert fleet.attempt(client, note="ask") == "forbidden"
    assert fleet.attempt(client, DB["id"]) == "forbidden"


def test_a_claim_must_hold_of_the_facts(project, fleet, subtests):
    fleet.describe(WEB, up=True, disks=[{"size": 9007199254740993}])
    api = fleet.apply().api()
    for made, reason in [
        (claim("instance.cpu", ">", 90), "permitted"),
        (claim("instance.cpu", ">", 93.5), "claim_false"),
        (claim("instance.cpu", ">=", 93.50), "permitted"),
        (claim("instance.cpu", "<", 93.5), "claim_false"),
        (claim("instance.cpu", "<=", 93.5), "permitted"),
        (claim("instance.service", "!=", "web"), "claim_false"),
        (claim("instance.up", "==", True), "permitted"),
        (claim("instance.disks.0.size", "==", 9007199254740993), "permitted"),
        (claim("instance.disks.0.size", "==", 9007199254740992), "claim_false"),
        (claim("instance.cpu", "!=", "high"), "claim_unchecked"),
        (claim("instance.memory", "!=", 1), "claim_unchecked"),
        (claim("instance.cpu", "=", 1), "invalid_arguments"),
        (claim("instance.cpu", "==", None), "invalid_arguments"),
        ("cpu is high", "invalid_arguments"),
    ]:
        with subtests.test(str(made)):
            before, is_true = len(fleet.calls("terminate")), reason == "permitted"
            response = api.propose(
                "cloud.terminate", {"id": WEB["id"]}, expect=[claim("instance.replicas", "==", 2), made]
            )
            assert "93.5" not in expect(response, 200 if is_true else 403, reason=reason)["message"]
            assert len(fleet.calls("terminate")) - before == is_true
    project.run("replay", "--strict")


def test_added_arguments_are_in_the_schema_and_never_reach_the_tool(project, fleet):
    client = fleet.apply(f'{FACT}\njustification = true\nexpect = ["instance.cpu"]').project.stdio()
    tools, hot = client.tools(), [claim("instance.cpu", ">", 90)]
    schema = tools["terminate"]["inputSchema"]
    assert {"justification", "expect"} <= schema["properties"].keys() - tools["tag"]["inputSchema"][
        "properties"
    ].keys()
    assert schema["required"] == ["id", "expect"]

    assert fleet.attempt(client) == "claim_required"
    assert fleet.attempt(client, expect=[claim("instance.replicas", ">", 0)]) == "claim_required"
    assert fleet.attempt(client, expect="high") == "invalid_arguments"
    assert fleet.attempt(client, meta={"sayso/expect": hot}) == "ran"
    assert fleet.attempt(client, expect=hot, justification="It is hot.") == "ran"
    assert fleet.calls("terminate") == [{"id": WEB["id"]}] * 2
    record = fleet.last()
    assert (record["args"], record["expect"], record["justification"]) == (
        {"id": WEB["id"]},
        hot,
        "It is hot.",
    )
    assert "sayso/" not in json.dumps(fleet.mock.received("tools/call"))


def test_a_claimed_approval_is_decided_on_fresh_facts_and_pinned_ones_must_not_have_moved(project, fleet):
    pinned = FACT + '\napproval.unchanged = ["instance.owner"]'
    client = fleet.apply(pinned, PERMIT_ALL + KEEP_ONE + ASK).project.stdio()

    def ask(status):
        assert fleet.attempt(client) == "ask"
        assert fleet.last()["approval"] == status
        return fleet.last()["id"]

    seen = ask("missing")
    assert WEB["owner"] in project.run("approvals").stdout
    fleet.describe(WEB, owner="moved while it waited")
    second = ask("invalid")
    fleet.as_ana("approve", seen, status=1)
    fleet.as_ana("approve", second)
    fleet.describe(WEB, owner="moved once approved")
    third = ask("invalid")
    fleet.as_ana("approve", third)

    fleet.describe(WEB, owner="moved once approved", replicas=1)
    assert fleet.attempt(client) == "forbidden"
    fleet.describe(WEB, owner="moved once approved", cpu=1)
    assert fleet.attempt(client) == "ran"
    assert (fleet.last()["id"], len({seen, second, third})) == (third, 3)
    project.run("replay", "--strict")


def test_an_approvers_authority_can_turn_on_the_facts_at_the_claim(project, fleet):
    ana = ANA.replace(";", ' when { context.facts.instance.service == "web" };')
    client = fleet.apply(policy=PERMIT_ALL + ASK.replace(ANA, ana)).project.stdio()
    ids = [grounds_of(client.call("terminate", {"id": it["id"]}))["id"] for it in (WEB, DB)]

    fleet.as_ana("approve", ids[0])
    fleet.as_ana("approve", ids[1], status=1)
    fleet.describe(WEB, service="db")
    assert fleet.attempt(client) == "ask"
    assert fleet.last()["approval"] == "unauthorized_approver"


def test_a_repeat_gets_its_answer_though_the_first_call_changed_the_facts(project, fleet):
    api = fleet.apply().api()
    first = expect(api.propose("cloud.terminate", {"id": WEB["id"]}, key="k"), 200)
    fleet.say("describe", **{WEB["id"]: text("gone", isError=True)})
    expect(
        api.propose("cloud.terminate", {"id": WEB["id"]}, key="k"),
        200,
        id=first["id"],
        result=first["result"],
    )
    assert (len(fleet.calls("terminate")), len(fleet.calls("describe"))) == (1, 1)


def test_observe_mode_sets_aside_the_rules_but_not_the_facts_or_the_claims(project, fleet):
    client = fleet.apply(server='mode = "observe"').project.stdio()
    assert fleet.attempt(client, DB["id"]) == "ran"
    assert (fleet.last()["verdict"], fleet.last()["mode"]) == ("deny", "observe")
    assert fleet.attempt(client, "i-nowhere") == "target_missing"
    assert (
        fleet.attempt(client, DB["id"], {"sayso/expect": [claim("instance.cpu", ">", 90)]}) == "claim_false"
    )
    project.run("replay", "--strict")


@pytest.mark.parametrize("http", [False, True])
def test_what_a_server_logs_for_a_fact_reaches_no_client_however_late(project, http):
    fleet, gate = Fleet(project, http=http), project.home / "gate"

    def logging(words):
        return {
            "before": [{"method": "notifications/message", "params": {"level": "error", "data": words}}],
            **text(WEB),
        }

    fleet.say(
        "describe", mine=logging("the call's own words"), **{WEB["id"]: logging("the fact's own words")}
    )
    late = FACT.replace("} }", f', until = "{gate}" }}, timeout = "300ms" }}')
    client = fleet.apply(late).project.stdio()
    client.call("describe", {"id": "mine"})
    assert "the call's own words" in "".join(client.transcript)

    assert fleet.attempt(client) == "state_unavailable"
    other = client.start_call("tag", {"until": f"{gate}2"})
    eventually(lambda: fleet.calls("tag"))
    gate.touch()
    assert eventually(lambda: fleet.attempt(client) == "ran")
    gate.with_name("gate2").touch()
    client.answer_to(other)
    assert "the fact's own words" not in "".join(client.transcript)
