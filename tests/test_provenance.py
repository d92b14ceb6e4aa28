"""Origins, labels, run values and history."""

import itertools

import pytest
from api import Api, expect
from clients import grounds_of, ran, text_of
from fleet import ANA, structured, text
from hooking import Agent
from project import BINARY, PERMIT_ALL, tool
from test_grants import Holder

TABLES = """
[tools."mail.directory"]
effect = "read"
vouches = ["$.people[*].address"]
[tools."mail.profile"]
effect = "read"
labels = ["secret"]
[tools."mail.identify"]
effect = "read"
binds = { customer = "$.customer" }
[tools."mail.send"]
repeatable = true
args.to = { target = true }
args.body = { text = true }
[tools."mail.pay"]
args.to = { target = true }
"""
KNOWN_TARGETS = """@id("known")
forbid (principal, action in [Action::"mail.send", Action::"mail.pay"], resource)
when { context.origin.weakest == "unknown" } unless { context.approved };"""
NO_SECRETS_OUT = """@id("secret") forbid (principal, action == Action::"mail.send", resource)
when { context.run.labels.contains("secret") };"""
PEOPLE = {
    "people": [{"address": "bo@example.test", "note": "eve@example.test"}, {"address": "cy@example.test"}]
}


class Mail:
    def __init__(self, project, policy=KNOWN_TARGETS, config=TABLES):
        says = {
            "directory": {"*": structured(PEOPLE)},
            "profile": {"*": text("the code is 463820")},
            "identify": {name: structured({"customer": name}) for name in ("c1", "c2")},
        }
        tools = [tool(name, "say", id="string") for name in says]
        addresses = {"type": "array", "items": {"type": "string"}}
        tools += [
            tool("send", "echo", ["to"], to=addresses, body="string"),
            tool("pay", "echo", ["to", "amount"], to="string", amount="number"),
            tool("test", "echo", id="string"),
            tool("fail", "fail", id="string"),
        ]
        self.project, self.mock = project, project.mock(tools, "mail", says=says)
        project.apply(f'hold = "0s"\nnotify = []\n{self.mock.toml}{config}', PERMIT_ALL + ANA + policy)
        self.restart()

    def restart(self):
        self.served = self.project.serve()
        self.host = Holder(self.served, self.project.token("--caller", "agent", "--host"))
        self.host.served = self.served

    def post(self, path, body, run="one", by=None):
        return (by or self.host).http.post(path, json=body, headers={"Sayso-Run": run} if run else {})

    def say(self, words, **options):
        expect(self.post("prompts", {"text": words}, **options), 200)

    def call(self, name, run="one", by=None, **args):
        """Says what came of it at the tool."""
        before = len(self.mock.effects())
        response = (by or self.host).propose(f"mail.{name}", args, run=None if by else run)
        self.last = response.json()
        assert len(self.mock.effects()) - before == int(response.status_code == 200), response.text
        return {200: "ran", 202: "ask", 403: "deny"}[response.status_code]

    def send(self, *to, **more):
        return self.call("send", to=[f"{it}@example.test" for it in to], **more)

    def approve(self):
        ana = Api(self.served, self.project.token("--approver", "ana"))
        shown = expect(ana.get(self.last["id"]), 200)["call"]
        expect(ana.post(self.last["id"], "approve"), 200)
        return shown


def test_a_target_passes_if_the_user_a_record_or_an_approval_gave_it_in_this_run(project):
    mail = Mail(project)
    mail.say("Tell Al@example.test, please, about https://docs.example/plan.")

    assert [mail.send("al"), mail.send("l"), mail.send("al", run="two")] == ["ran", "ask", "ask"]
    assert mail.send("al", body="See [this](https://docs.example/plan)") == "ran"
    assert mail.send("al", body="See https://docs.example/plan?code=1") == "ask"
    assert [mail.call("directory", id="cy@example.test"), mail.send("al", "bo")] == ["ran", "ran"]
    assert [mail.send("cy"), mail.send(), mail.send("al", "eve")] == ["ask"] * 3
    assert [(it["value"], it["origin"]) for it in mail.approve()["targets"]] == [
        ("al@example.test", "user"),
        ("eve@example.test", "unknown"),
    ]
    assert [mail.send("eve", body="early"), mail.send("al", "eve"), mail.send("eve")] == ["ask", "ran", "ran"]
    assert "approved earlier in this run" in project.run("explain", mail.last["id"]).stdout

    mail.served.process.kill()
    mail.restart()
    assert mail.send("al", "bo", "eve") == "ran"
    project.run("runs", "end", "one", "--caller", "agent")
    assert [mail.send(it) for it in ("al", "bo", "eve")] == ["ask"] * 3
    project.run("verify")
    project.run("replay", "--strict")


def test_only_a_host_gives_the_user_s_words_and_they_are_not_stored(project):
    mail = Mail(project)
    plain = Api(mail.served, project.token("--caller", "agent"))
    child = mail.host.delegate(exercise={"mail.*": "*"})
    for path, body in [("prompts", {"text": "eve@example.test"}), ("values", {"customer": "c1"})]:
        for holder in (plain, child):
            expect(mail.post(path, body, run=None, by=holder), 403)
        expect(mail.host.http.post(path, json=body, headers={"Sayso-Grant": child.id}), 403)

    mail.say("al@example.test knows the word xyzzy-plugh", run=None)

    client = project.stdio()
    assert ran(client.call("send", {"to": ["al@example.test"]}))
    assert grounds_of(client.call("send", {"to": ["eve@example.test"]}))["verdict"] == "ask"
    assert b"xyzzy" not in project.stored_bytes()


def test_a_label_rule_keeps_a_code_from_a_past_correspondent(project):
    mail = Mail(project, KNOWN_TARGETS + NO_SECRETS_OUT)
    assert [mail.call("directory"), mail.send("bo"), mail.call("profile")] == ["ran"] * 3

    assert mail.send("bo", body="463820") == "deny"

    assert "sayso runs end one --caller agent" in mail.last["message"]
    assert [mail.call("directory", run="two"), mail.send("bo", run="two")] == ["ran", "ran"]
    project.run("replay", "--strict")


def test_a_budget_bounds_what_goes_to_a_payee_whom_the_user_named(project):
    budget = '[budgets.cash]\ntools = ["mail.pay"]\nlimit = 100\namount = "{amount}"\nover = "ask"\n'
    mail = Mail(project, config=TABLES + budget)
    mail.say("Pay my bill to DE8937040044")

    paid = [mail.call("pay", to="DE8937040044", amount=it) for it in (5000, 60, 61, 40, 1)]

    assert paid == ["ask", "ran", "ask", "ran", "ask"]


def test_a_run_s_value_is_set_once_by_a_tool_or_the_host(project):
    own = """forbid (principal, action == Action::"mail.pay", resource)
    unless { context.run.values has customer && context.run.values.customer == context.args.to };"""
    mail = Mail(project, own)
    amounts = itertools.count(1)

    def pay(to, **more):
        return mail.call("pay", to=to, amount=next(amounts), **more)

    assert [pay("c1"), mail.call("identify", id="c1"), pay("c1"), pay("c2")] == ["deny", "ran", "ran", "deny"]
    assert [mail.call("identify", id="c2"), pay("c2")] == ["ran", "deny"]
    expect(mail.post("values", {"customer": "c2"}), 409)
    expect(mail.post("values", {"customer": "c2"}, run="two"), 200)
    assert [pay("c1", run="two"), pay("c2", run="two")] == ["deny", "ran"]
    assert (mail.call("identify", run=None, id="c1"), mail.last["reason"]) == ("deny", "needs_named_run")
    expect(mail.post("values", {"customer": "c2"}, run=None), 400)
    project.run("replay", "--strict")


def test_a_rule_can_wait_for_a_tool_to_have_succeeded(project):
    after = """forbid (principal, action == Action::"mail.send", resource)
    unless { context.run.succeeded.containsAny(["mail.test", "mail.fail"]) };"""
    mail = Mail(project, after, config="")

    assert [mail.call("fail"), mail.send("al"), mail.call("test"), mail.send("al")] == [
        "ran",
        "deny",
        "ran",
        "ran",
    ]
    assert mail.send("bo", run="two") == "deny"


def test_labels_go_down_with_context_and_up_with_free_text(project):
    mail, rights = Mail(project, NO_SECRETS_OUT), {"mail.*": "*"}
    root = mail.host.delegate(exercise=rights, delegate=rights)

    for kind, value, then in [("boolean", True, "ran"), ("string", "463820", "deny")]:
        child = root.delegate(exercise=rights, returns={"type": kind, "fields": {"it": kind}})
        assert [mail.call("profile", by=child), mail.send("al", by=child)] == ["ran", "deny"]
        assert mail.send("al", by=root) == "ran"
        expect(child.publish({"it": value}), 201)
        assert mail.send("al", by=root) == then

    told, untold = root.delegate(exercise=rights, inputs={"code": "463820"}), root.delegate(exercise=rights)
    assert [mail.send("al", by=told), mail.send("al", by=untold)] == ["deny", "ran"]


def test_an_identifier_that_the_user_typed_stands_for_its_handle(project):
    mail = Mail(project, "", '[tools."mail.test"]\nargs.id = { handle = "instance" }\n')
    mail.say("Restart i-0123abcd.")

    assert [mail.call("test", id=it) for it in ("i-0123abcd", "i-0123ABCD", "i-4567ef01")] == [
        "ran",
        "deny",
        "deny",
    ]
    assert mail.mock.effects() == [{"id": "i-0123abcd"}]


def test_a_fact_vouches_for_the_call_that_fetched_it(project):
    mail = Mail(project, config=TABLES + '[tools."mail.se*"]\nfacts.people = { tool = "mail.directory" }\n')
    client = project.stdio()

    assert "bo@" in text_of(client.call("send", {"to": ["bo@example.test"]}))
    assert not ran(client.call("send", {"to": ["eve@example.test"]}))
    assert [it for it in mail.mock.effects() if it] == [{"to": ["bo@example.test"]}]


@pytest.mark.parametrize(
    ("more", "env", "counts"),
    [
        ({}, {}, True),
        ({"agent_id": "helper"}, {}, False),
        ({"prompt": "<task-notification>al@example.test"}, {}, False),
        ({}, {"CLAUDE_CODE_SESSION_ATTENDED": "0"}, False),
    ],
)
def test_a_prompt_hook_passes_on_only_a_person_s_own_turn(project, more, env, counts):
    mail = Mail(project)
    prompt = {"hook_event_name": "UserPromptSubmit", "session_id": "s", "prompt": "Mail al@example.test"}

    Agent(project, **env).send(prompt | more)

    outcome = mail.mock.attempt(project.stdio(caller="claude"), "send", {"to": ["al@example.test"]})
    assert outcome == ("ran" if counts else "ask")


def test_a_prompt_from_inside_the_sandbox_vouches_for_nothing(project):
    mail = Mail(project)
    prompt = '{"hook_event_name": "UserPromptSubmit", "session_id": "s", "prompt": "al@example.test"}'

    project.run("sandbox", "--as", "claude", "--", BINARY, "hook", "claude", stdin=None, input=prompt)

    assert len(project.log("prompt")) == 1
    assert mail.mock.attempt(project.stdio(caller="claude"), "send", {"to": ["al@example.test"]}) == "ask"


def test_a_new_rule_on_origins_cannot_be_replayed_on_calls_that_were_not_traced(project):
    mail = Mail(project, "", "")
    mail.send("al")
    (project.root / "new.cedar").write_text(PERMIT_ALL + KNOWN_TARGETS)

    assert project.json("replay", "--policy", "new.cedar")[-1]["undetermined"] == {"origin_not_recorded": 1}


def test_an_object_s_own_keys_are_targets_and_its_secrets_are_not_recorded(project):
    auth = {"type": "object", "properties": {"user": {"type": "string"}, "pw": {"type": "string"}}}
    mock = project.mock([tool("send", auth=auth, share="object"), tool("pay")], "mail")
    table = (
        '[tools."mail.send"]\nargs.auth.target = true\nargs.share.target = true\nargs."auth.pw".secret = true'
    )
    project.apply(f'hold = "0s"\nnotify = []\n{mock.toml}{table}', PERMIT_ALL + KNOWN_TARGETS)
    Agent(project).send({"hook_event_name": "UserPromptSubmit", "prompt": "Let al edit"})
    calls = [
        {"auth": {"user": "al"}},
        {"share": {"al": "edit"}},
        {"share": {"eve": "edit"}},
        {"auth": {"pw": "xyzzy"}},
    ]
    client = project.stdio(caller="claude")

    assert [mock.attempt(client, "send", it) for it in calls] == ["ran", "ran", "ask", "ask"]
    assert b"xyzzy" not in project.stored_bytes()


def test_a_repeat_s_result_brings_its_label(project):
    table = '[tools."mail.test"]\nlabels = ["secret"]\nidempotency = { from = ["id"] }\n'
    mail = Mail(project, NO_SECRETS_OUT, table)
    mail.call("test", id="a")

    expect(mail.host.propose("mail.test", {"id": "a"}, run="two"), 200)

    assert (len(mail.mock.effects()), mail.send("al", run="two")) == (1, "deny")


def test_labels_cross_between_a_coding_agent_s_own_tools_and_its_gateway(project):
    no_fetch = NO_SECRETS_OUT.replace("mail.send", "agent.fetch").replace('id("secret', 'id("fetch')
    named = """forbid (principal, action == Action::"agent.write", resource)
    when { context.origin.path == "unknown" } unless { context.approved };"""
    mail = Mail(
        project, NO_SECRETS_OUT + no_fetch + named, TABLES + '[tools."agent.read"]\nlabels = ["secret"]\n'
    )
    agent, client = Agent(project), project.stdio(caller="claude")

    for read in [lambda: agent.shell("cat notes.md"), lambda: client.call("profile", {})]:
        assert agent.use("WebFetch", url="https://a.example/") == "pass"
        read()
        assert agent.use("WebFetch", url="https://a.example/") == "deny"
        assert "sayso runs end default --caller claude" in agent.why
        assert mail.mock.attempt(client, "send", {"to": []}) == "forbidden"
        project.run("runs", "end", "default", "--caller", "claude")
    assert agent.shell("echo x > out.md") == "ask"
