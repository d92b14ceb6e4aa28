"""What passes between a client and a server around a call, and who is allowed to hear it."""

import json
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from clients import HANDSHAKE, STATELESS, grounds_of, ran, text_of
from project import PERMIT_ALL, TESTS, eventually, tool

FIXTURE = [sys.executable, str(TESTS / "servers/conformance_fixture.py")]
ERAS = [HANDSHAKE, STATELESS]
TAKES_INPUT = {"elicitation": {}, "sampling": {}}
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
TOOLS_CHANGED, UPDATED = "notifications/tools/list_changed", "notifications/resources/updated"
QUESTION = {"method": "elicitation/create", "params": {"message": "A's password?", "requestedSchema": {}}}

both_upstreams = pytest.mark.parametrize("http", [False, True], ids=["to-stdio", "to-http"])
both_eras = pytest.mark.parametrize("revision", ERAS)


def log_of(data, level="info"):
    """Arguments for the mock's `notify` behaviour."""
    return {"method": "notifications/message", "params": {"level": level, "data": data}}


def hold(project, mock, client, name="echo", args=None, **more):
    """Starts a call that waits in the server. Returns its id, and what lets it go on."""
    release = project.home / f"release-{next(project.numbers)}"
    id = client.start_call(name, {"until": str(release), **(args or {})}, **more)
    eventually(lambda: any(effect.get("until") == str(release) for effect in mock.effects()))
    return id, release.touch


def outcomes(project):
    return [(record["state"], record.get("reason")) for record in project.log("outcome")]


# Cancellation


@both_upstreams
def test_a_cancellation_reaches_the_server_under_its_own_id(project, door, http):
    mock = project.mock([tool("echo")], http=http)
    project.write(f'{mock.toml}[tools."mock.echo"]\neffect = "read"')
    client = project.connect(door)
    kept, release = hold(project, mock, client, id=1000)
    cancelled, _ = hold(project, mock, client, id="1000")

    client.notify("notifications/cancelled", {"requestId": cancelled})

    (notice,) = eventually(lambda: mock.received("notifications/cancelled"))
    assert notice["params"]["requestId"] == mock.received("tools/call")[1]["id"]
    assert eventually(lambda: outcomes(project)) == [("failed", "cancelled")]
    release()
    assert ran(client.answer_to(kept))
    assert client.unclaimed == []


@both_upstreams
@pytest.mark.parametrize(("does", "state"), [("echo", "succeeded"), ("crash", "unknown")])
def test_a_cancelled_write_is_recorded_as_it_really_ended(project, http, does, state):
    mock = project.mock([tool("write", does)], http=http)
    project.write(mock.toml)
    client = project.stdio()
    id, release = hold(project, mock, client, "write")

    client.notify("notifications/cancelled", {"requestId": id})
    eventually(lambda: mock.received("notifications/cancelled"))
    release()

    assert eventually(lambda: outcomes(project))[0][0] == state
    client.request("ping")
    assert client.unclaimed == []
    assert len(mock.effects()) == 1


def test_a_caller_cannot_cancel_anothers_call(project):
    mock = project.mock([tool("echo")])
    project.write(mock.toml)
    served = project.serve()
    owner, other = served.client("owner"), served.client("other")
    id, release = hold(project, mock, owner, id=77)

    for guess in (id, mock.received("tools/call")[0]["id"]):
        other.notify("notifications/cancelled", {"requestId": guess})
    release()

    assert ran(owner.answer_to(id))
    assert mock.received("notifications/cancelled") == []


def test_a_stateless_client_cancels_by_hanging_up(project):
    mock = project.mock([tool("hang", "hang")])
    project.write(f'{mock.toml}[tools."mock.hang"]\neffect = "read"')
    address, token = urlsplit(project.serve().url), project.token("--caller", "agent")
    meta = {
        "io.modelcontextprotocol/protocolVersion": STATELESS,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    body = json.dumps({"id": 1, "method": "tools/call", "params": {"name": "hang", "_meta": meta}})
    head = (
        f"POST /mcp HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {token}\r\n"
        f"MCP-Protocol-Version: {STATELESS}\r\nMcp-Method: tools/call\r\nMcp-Name: hang\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )

    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall((head + body).encode())
        eventually(mock.effects)

    eventually(lambda: mock.received("notifications/cancelled"))
    assert eventually(lambda: outcomes(project)) == [("failed", "cancelled")]


# Progress and logs


@both_upstreams
def test_progress_goes_to_its_own_caller_though_both_chose_one_token(project, http):
    mock = project.mock([tool("work", "progress")], http=http)
    project.write(mock.toml)
    served, token = project.serve(), {"progressToken": "same"}
    clients = {3: served.client("a").listen(), 5: served.client("b", STATELESS)}
    held = [hold(project, mock, client, "work", {"steps": n}, _meta=token) for n, client in clients.items()]

    for _, release in held:
        release()

    for (steps, client), (id, _) in zip(clients.items(), held, strict=True):
        assert ran(client.answer_to(id))
        expected = [{**token, "progress": step} for step in range(1, steps + 1)]
        assert [message["params"] for message in client.unclaimed] == expected


@both_upstreams
@both_eras
def test_a_log_goes_to_its_caller_at_the_level_that_it_asked_for(project, http, revision):
    mock = project.mock([tool("log", "notify")], http=http)
    project.write(mock.toml)
    served = project.serve()
    caller, bystander = served.client("a", revision), served.client("b").listen()
    bystander.request("logging/setLevel", {"level": "debug"})
    if revision == HANDSHAKE:
        caller.request("logging/setLevel", {"level": "warning"})

    for level in ("info", "warning", "error"):
        assert ran(caller.call("log", log_of("for a", level), _meta={LOG_LEVEL: "warning"}))
    assert ran(bystander.call("log", log_of("for b", "debug")))

    assert [message["params"]["level"] for message in caller.unclaimed] == ["warning", "error"]
    assert [message["params"]["data"] for message in bystander.unclaimed] == ["for b"]


@pytest.mark.parametrize(("http", "heard"), [(False, 0), (True, 1)], ids=["to-stdio", "to-http"])
def test_a_log_never_goes_to_another_caller_in_flight(project, http, heard):
    """Only over HTTP does anything say whose call a log belongs to."""
    mock = project.mock([tool("log", "notify"), tool("echo")], http=http)
    project.write(mock.toml)
    served = project.serve()
    caller, other = served.client("a").listen(), served.client("b").listen()
    logging, release_logging = hold(project, mock, caller, "log", log_of("for a"))
    waiting, release_waiting = hold(project, mock, other)

    release_logging()
    assert ran(caller.answer_to(logging))
    release_waiting()
    assert ran(other.answer_to(waiting))

    assert (len(caller.unclaimed), other.unclaimed) == (heard, [])


# A server's requests

ANSWERS = {
    "elicitation/create": {"action": "accept", "content": {"name": "Ada", "color": "teal", "email": "a@b.c"}},
    "sampling/createMessage": {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hi."}},
}


def converse(client, name, args):
    """Makes a call and answers what it asks, as the client's era does. Returns the questions and result."""
    questions, id = [], client.start_call(name, args)
    while True:
        message = client.wait_for(lambda message: "id" in message)
        result = message.get("result", {})
        if "method" in message:
            assert client.revision == HANDSHAKE
            questions.append(message)
            client.reply(message, result=ANSWERS[message["method"]])
        elif result.get("resultType") == "input_required":
            assert client.revision == STATELESS
            questions += result["inputRequests"].values()
            answers = {key: ANSWERS[asked["method"]] for key, asked in result["inputRequests"].items()}
            state = {key: result[key] for key in result.keys() & {"requestState"}}
            id = client.start_call(name, args, inputResponses=answers, **state)
        else:
            assert message["id"] == id
            return questions, message


@both_upstreams
@pytest.mark.parametrize("server_era", ERAS)
def test_elicitation_and_sampling_work_between_any_two_eras(project, http, server_era, subtests):
    if http:
        url = project.spawn([*FIXTURE, "--port", "0"], stdout=subprocess.PIPE).stdout.readline()
        server = f'url = "{url.decode().strip()}"'
    else:
        server = f"command = {json.dumps(FIXTURE[0])}\nargs = {json.dumps(FIXTURE[1:])}"
    project.write(f'[servers.fixture]\n{server}\nprotocol = "{server_era}"')
    served = project.serve()
    doors = {"http": served.client, "stdio": project.stdio} if http else {"http": served.client}

    for door, connect in doors.items():
        for client_era in ERAS:
            with subtests.test(door=door, client_era=client_era):
                client = connect(revision=client_era, capabilities=TAKES_INPUT)

                (question,), response = converse(client, "test_elicitation", {"message": "Who?"})
                assert question["params"]["message"] == "Who?"
                assert json.dumps(ANSWERS["elicitation/create"]) in text_of(response)

                (question,), response = converse(client, "test_sampling", {"prompt": "Greet."})
                assert question["params"]["messages"][0]["content"]["text"] == "Greet."
                assert '"text": "Hi."' in text_of(response)

                questions, response = converse(client, "test_input_required_result_multi_round", {})
                assert [it["params"]["message"] for it in questions] == ["Who is asking?", "Pick a colour."]
                assert ran(response)

                unable = connect(revision=client_era)
                # Its own prompt, since the repeat of a write that failed would ask.
                questions, response = converse(unable, "test_sampling", {"prompt": f"{door} {client_era}"})
                assert (questions, ran(response)) == ([], False)
                assert project.log()[-1]["verdict"] == "allow"


def test_a_waiting_call_is_continued_once_and_only_by_its_caller(project):
    mock = project.mock([tool("ask", "ask")])
    project.write(mock.toml)
    served = project.serve()
    caller, other = (served.client(name, STATELESS, TAKES_INPUT) for name in ("a", "b"))
    asked = caller.call("ask", QUESTION)["result"]

    def answer(client, action):
        answers = {key: {"action": action} for key in asked["inputRequests"]}
        return client.call("ask", QUESTION, requestState=asked["requestState"], inputResponses=answers)

    assert answer(other, "accept")["error"]["code"] == -32602
    assert json.loads(text_of(answer(caller, "decline")))["result"] == {"action": "decline"}
    assert answer(caller, "accept")["error"]["code"] == -32602
    assert len(mock.effects()) == 1


def test_a_caller_cannot_answer_anothers_question(project):
    project.write(project.mock([tool("ask", "ask")]).toml)
    served = project.serve()
    caller, other = (served.client(name, capabilities=TAKES_INPUT) for name in ("a", "b"))
    id = caller.start_call("ask", QUESTION)
    question = caller.message("elicitation/create")

    other.reply(question, result={"action": "accept"})
    caller.reply(question, error={"code": -1, "message": "no", "data": [1]})

    assert json.loads(text_of(caller.answer_to(id)))["error"] == {"code": -1, "message": "no", "data": [1]}


@both_upstreams
def test_a_request_that_could_be_for_either_of_two_callers_goes_to_nobody(project, http):
    mock = project.mock([tool("ask", "ask"), tool("echo")], http=http)
    project.write(mock.toml)
    served = project.serve()
    caller, other = (served.client(name, capabilities=TAKES_INPUT).listen() for name in ("a", "b"))
    asking, release_asking = hold(project, mock, caller, "ask", QUESTION)
    waiting, release_waiting = hold(project, mock, other)

    release_asking()
    if http:
        # The stream that it comes on leaves no doubt.
        caller.reply(caller.message("elicitation/create"), result={"action": "decline"})

    assert ("result" if http else "error") in json.loads(text_of(caller.answer_to(asking)))
    release_waiting()
    assert ran(other.answer_to(waiting))
    assert caller.unclaimed == other.unclaimed == []


@pytest.mark.parametrize("message", [{"id": "late", **QUESTION}, log_of("A's rows")], ids=["request", "log"])
def test_what_a_server_says_for_an_abandoned_call_goes_to_no_other_caller(project, message):
    """A server may ignore a cancellation, so that call is still under way there."""
    mock = project.mock([tool("slow", "raw"), tool("echo")])
    project.write(f'{mock.toml}[tools."mock.slow"]\neffect = "read"')
    served = project.serve()
    caller, other = (served.client(name, capabilities=TAKES_INPUT) for name in ("a", "b"))
    # The answer to the ping shows that the gateway has read the line before it.
    lines = [json.dumps(message), '{"id":"read-so-far","method":"ping"}']
    abandoned, release_abandoned = hold(project, mock, caller, "slow", {"lines": lines})
    caller.notify("notifications/cancelled", {"requestId": abandoned})
    eventually(lambda: outcomes(project))
    waiting, release_waiting = hold(project, mock, other)

    release_abandoned()
    eventually(lambda: any(json.loads(entry["line"]).get("id") == "read-so-far" for entry in mock.journal()))
    release_waiting()

    assert ran(other.answer_to(waiting))
    assert other.unclaimed == []


@pytest.mark.parametrize("method", ["sampling/createMessage", "roots/list", "tools/call"])
def test_a_request_that_the_client_did_not_offer_to_take_is_refused_for_it(project, method):
    project.write(project.mock([tool("ask", "ask")]).toml)
    client = project.stdio(capabilities={"elicitation": {}})

    response = client.call("ask", {"method": method})

    assert json.loads(text_of(response))["error"]["code"] == -32601
    assert client.unclaimed == []


# Resources and prompts

PUBLIC_ONLY = """
@id("public") permit (principal, action == Action::"docs.resources/read", resource)
when { resource.id like "docs://site/public/*" };
@id("greet") permit (principal, action == Action::"docs.prompts/get", resource == Resource::"greet");
@id("notify") permit (principal, action == Action::"docs.notify", resource);
"""
PUBLIC, PRIVATE = "docs://site/public/a", "docs://site/private/b"


def library(project, name="docs", uris=(PUBLIC, PRIVATE), **spec):
    """A mock with resources and prompts, whose every answer says which server gave it."""
    content = {"type": "text", "text": name}
    results = {
        "resources/list": {"resources": [{"uri": uri, "name": uri} for uri in uris]},
        "resources/templates/list": {"resourceTemplates": [{"uriTemplate": f"{name}://site/{{+path}}"}]},
        "resources/read": {"contents": [{"uri": uris[0], "text": name}]},
        "prompts/list": {"prompts": [{"name": "greet"}, {"name": "fire"}]},
        "prompts/get": {"messages": [{"role": "user", "content": content}]},
        "completion/complete": {"completion": {"values": [name]}},
    }
    capabilities = {"tools": {}, "resources": {"subscribe": True}, "prompts": {}, "completions": {}}
    return project.mock([tool("notify", "notify")], name, results=results, capabilities=capabilities, **spec)


def completion_of(**ref):
    kind = "ref/prompt" if "name" in ref else "ref/resource"
    return {"ref": {"type": kind, **ref}, "argument": {"name": "who", "value": "A"}}


def params_seen(mock, method):
    return [{k: v for k, v in it["params"].items() if k != "_meta"} for it in mock.received(method)]


def listed(client, method, key, name):
    return [entry[name] for entry in client.request(method)["result"][key]]


@both_eras
def test_reads_prompts_and_completions_are_judged_as_read_tools(project, door, revision):
    mock = library(project)
    project.write(mock.toml, PUBLIC_ONLY)
    client = project.connect(door, revision=revision)
    read, get = "docs.resources/read", "docs.prompts/get"
    # The request, then the tool, resource and verdict that are recorded. Dots are not even admitted.
    table = [
        ("resources/read", {"uri": PUBLIC}, read, PUBLIC, "allow"),
        ("resources/read", {"uri": PRIVATE}, read, PRIVATE, "deny"),
        ("resources/read", {"uri": "docs://site/public/../private/b"}, read, None, "deny"),
        ("resources/read", {"uri": "docs://site/public/%2e%2e/private/b"}, read, None, "deny"),
        ("prompts/get", {"name": "greet", "arguments": {"who": "Ada"}}, get, "greet", "allow"),
        ("prompts/get", {"name": "fire"}, get, "fire", "deny"),
        ("completion/complete", completion_of(name="greet"), get, "greet", "allow"),
        ("completion/complete", completion_of(name="fire"), get, "fire", "deny"),
        ("completion/complete", completion_of(uri=PUBLIC), read, PUBLIC, "allow"),
        ("completion/complete", completion_of(uri=PRIVATE), read, PRIVATE, "deny"),
    ]

    for method, params, *_, verdict in table:
        response = client.request(method, params)
        if verdict == "allow":
            assert mock.spec["results"][method].items() <= response["result"].items()
        else:
            assert grounds_of(response)["verdict"] == "deny"

    for method in {row[0] for row in table}:
        assert params_seen(mock, method) == [row[1] for row in table if (row[0], row[4]) == (method, "allow")]
    recorded = [(it["tool"], *it.get("resources", [None]), it["verdict"]) for it in project.log()]
    assert recorded == [row[2:] for row in table]


def test_a_rule_for_all_reads_covers_resources_and_prompts(project):
    mock = library(project)
    project.write(mock.toml, '@id("reads") permit (principal, action in Action::"read", resource);')
    client = project.stdio()

    assert ran(client.request("resources/read", {"uri": PRIVATE}))
    assert ran(client.request("prompts/get", {"name": "fire"}))
    assert not ran(client.call("notify"))
    assert client.tools() == {}
    assert mock.effects() == []


def test_lists_show_only_what_the_caller_could_be_allowed(project):
    policy = PUBLIC_ONLY + '@id("none") forbid (principal == Caller::"stranger", action, resource);'
    project.apply(library(project).toml, policy)
    served = project.serve()

    for caller, uris, templates, prompts in [
        ("agent", [PUBLIC], ["docs://site/{+path}"], ["greet"]),
        ("stranger", [], [], []),
    ]:
        client = served.client(caller)
        assert listed(client, "resources/list", "resources", "uri") == uris
        assert listed(client, "resources/templates/list", "resourceTemplates", "uriTemplate") == templates
        assert listed(client, "prompts/list", "prompts", "name") == prompts


def test_a_template_is_completed_under_the_name_that_its_server_gave_it(project):
    mock = library(project)
    project.write(mock.toml)
    params = completion_of(uri="docs://site/{+path}")

    assert ran(project.stdio().request("completion/complete", params))
    assert params_seen(mock, "completion/complete") == [params]


def test_with_several_servers_each_read_goes_to_its_owner_alone(project):
    shared = "shared://both"
    docs, wiki = library(project, uris=[PUBLIC, shared]), library(project, "wiki", ["page:home", shared])
    forbid = (
        '@id("no") forbid (principal, action == Action::"wiki.prompts/get", resource == Resource::"fire");'
    )
    project.apply(docs.toml + wiki.toml, PERMIT_ALL + forbid)
    client = project.stdio()

    for uri, owner in [(PUBLIC, "docs"), ("page:home", "wiki"), ("wiki://site/by/template", "wiki")]:
        assert client.request("resources/read", {"uri": uri})["result"]["contents"][0]["text"] == owner
    for uri in (shared, "nobody://has/this"):
        assert "error" in client.request("resources/read", {"uri": uri})
    assert params_seen(docs, "resources/read") == [{"uri": PUBLIC}]
    assert params_seen(wiki, "resources/read") == [{"uri": "page:home"}, {"uri": "wiki://site/by/template"}]

    assert listed(client, "prompts/list", "prompts", "name") == ["docs__greet", "docs__fire", "wiki__greet"]
    names = {"docs__fire": True, "wiki__greet": True, "wiki__fire": False, "greet": False, "x__greet": False}
    assert {name: ran(client.request("prompts/get", {"name": name})) for name in names} == names
    assert params_seen(docs, "prompts/get") == [{"name": "fire"}]
    assert params_seen(wiki, "prompts/get") == [{"name": "greet"}]

    response = client.request("completion/complete", completion_of(name="wiki__greet"))
    assert response["result"]["completion"]["values"] == ["wiki"]
    assert params_seen(wiki, "completion/complete") == [completion_of(name="greet")]


# Subscriptions and changes


def subscribe(client, uris):
    """Subscribes as the client's era does, and returns the URIs that it was granted."""
    if client.revision == HANDSHAKE:
        return [uri for uri in uris if ran(client.request("resources/subscribe", {"uri": uri}))]
    client.start("subscriptions/listen", {"notifications": {"resourceSubscriptions": uris}})
    granted = client.message("notifications/subscriptions/acknowledged")["params"]["notifications"]
    return granted["resourceSubscriptions"]


def announce(client, *uris):
    for uri in uris:
        assert ran(client.call("notify", {"method": UPDATED, "params": {"uri": uri}}))


@both_eras
@pytest.mark.parametrize("server_era", ERAS)
def test_updates_go_only_to_those_allowed_to_subscribe(project, revision, server_era):
    mock, also_public = library(project, version=server_era), "docs://site/public/c"
    project.write(mock.toml, PUBLIC_ONLY)
    served = project.serve()
    client, other = served.client("a", revision), served.client("b").listen()
    if revision == HANDSHAKE:
        client.listen()

    assert subscribe(client, [PRIVATE, PUBLIC]) == [PUBLIC]
    assert subscribe(other, [also_public]) == [also_public]
    assert all(PRIVATE not in entry["line"] for entry in mock.journal())
    assert [(it["tool"], it["verdict"]) for it in project.log()[:2]] == [
        ("docs.resources/read", "deny"),
        ("docs.resources/read", "allow"),
    ]

    announce(other, PRIVATE, also_public, PUBLIC, also_public)
    assert client.message(UPDATED)["params"]["uri"] == PUBLIC
    assert [other.message(UPDATED)["params"]["uri"] for _ in range(2)] == [also_public] * 2


def test_updates_stop_on_unsubscribing_and_when_policy_no_longer_allows_the_read(project):
    mock, dropped = library(project), "docs://site/public/c"
    project.write(mock.toml)
    client = project.stdio()
    assert subscribe(client, [PRIVATE, dropped, PUBLIC]) == [PRIVATE, dropped, PUBLIC]

    client.request("resources/unsubscribe", {"uri": dropped})
    project.apply(mock.toml, PUBLIC_ONLY)
    announce(client, PRIVATE, dropped, PUBLIC)

    assert client.message(UPDATED)["params"]["uri"] == PUBLIC
    assert eventually(lambda: params_seen(mock, "resources/unsubscribe")) == [{"uri": dropped}]


@both_eras
def test_a_client_is_told_when_apply_changes_its_tools(project, door, revision):
    mock = project.mock([tool("echo"), tool("drop")])
    project.apply(mock.toml)
    client = project.connect(door, revision=revision)
    if revision == STATELESS:
        id = client.start("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        client.message("notifications/subscriptions/acknowledged")
    elif door == "http":
        client.listen()
    assert list(client.tools()) == ["echo", "drop"]

    project.apply(mock.toml, '@id("echo") permit (principal, action == Action::"mock.echo", resource);')

    notice = client.message(TOOLS_CHANGED)
    assert revision == HANDSHAKE or notice["params"]["_meta"][SUBSCRIPTION] == id
    assert list(client.tools()) == ["echo"]


def test_a_client_is_not_told_of_changes_to_anothers_tools(project):
    mock = library(project)
    project.apply(mock.toml)
    served = project.serve()
    changed, unchanged = served.client("a").listen(), served.client("b").listen()
    assert list(changed.tools()) == list(unchanged.tools()) == ["notify"]

    project.apply(mock.toml, PERMIT_ALL + '@id("not-a") forbid (principal == Caller::"a", action, resource);')
    changed.message(TOOLS_CHANGED)

    # A later notice on the same stream shows that nothing is still on its way.
    unchanged.call("notify", {"method": "notifications/prompts/list_changed"})
    unchanged.message("notifications/prompts/list_changed")
    assert unchanged.unclaimed == []
