"""What crosses the gateway arrives as it was sent, and what cannot be admitted goes no further."""

import json

import pytest
from clients import HANDSHAKE, STATELESS, grounds_of, ran, text_of
from project import PERMIT_ALL, eventually, tool

REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", HANDSHAKE, STATELESS]
MIB = 1 << 20
BOM = b"\xef\xbb\xbf"
ONLY_CALLS = {"initialize", "notifications/initialized", "tools/list", "tools/call"}

both_upstreams = pytest.mark.parametrize("http", [False, True], ids=["to-stdio", "to-http"])


def call_bytes(arguments, name="echo", id=900):
    """A call with its id last, so that a refusal has to look past the arguments to find it."""
    params = b'{"name":"%s","arguments":%s}' % (name.encode(), arguments)
    return b'{"jsonrpc":"2.0","method":"tools/call","params":%s,"id":%d}' % (params, id)


def nested(depth):
    """Arguments that make the whole message `depth` levels deep."""
    return b'{"a":%s%s}' % (b"[" * (depth - 3), b"]" * (depth - 3))


def padded(size):
    """A call of exactly `size` bytes, nearly all of it white space."""
    return call_bytes(b"{%s}" % (b" " * (size - len(call_bytes(b"{}")))))


def answer(result, id="ID"):
    """A line for the mock's `raw` behaviour."""
    return f'{{"jsonrpc":"2.0","id":{id},"result":{result}}}'


def methods_seen(mock):
    return {json.loads(entry["line"]).get("method") for entry in mock.journal()}


# Results and lists


@both_upstreams
def test_results_and_definitions_keep_every_field(project, door, http):
    """B01"""
    more = {"outputSchema": {"type": "object"}, "_meta": {"k": 1}, "x-new": [None]}
    mock = project.mock([tool("raw", "raw") | more], http=http)
    project.write(mock.toml)
    client = project.connect(door)

    definition = {"name": "raw", "description": "The raw tool.", "inputSchema": {"type": "object"}, **more}
    assert client.tools() == {"raw": definition}
    for result in [
        {"content": [], "structuredContent": {"rows": 3}, "_meta": {"k": 1}, "x-new": True},
        {"content": [{"type": "hologram", "depth": None}], "isError": True},
        {"content": [{"type": "text", "text": "é \u2028 \U0001f600 \x00"}]},
        {},
    ]:
        assert client.call("raw", {"lines": [answer(json.dumps(result))]})["result"] == result


@both_upstreams
def test_a_servers_refusal_arrives_whole(project, http):
    mock = project.mock([tool("raw", "raw")], http=http)
    project.write(mock.toml)
    error = {"code": -32602, "message": "no such row", "data": {"row": 7}, "x-new": True}

    response = project.stdio().call("raw", {"lines": [f'{{"id":ID,"error":{json.dumps(error)}}}']})

    assert response["error"] == error


@both_upstreams
def test_numbers_cross_digit_for_digit_in_both_directions(project, door, http):
    numbers = "[9007199254740993,-123456789012345678901234567890,0.1000000000000000000000000001,1.50,2.0]"
    mock = project.mock([tool("raw", "raw")], http=http)
    project.write(mock.toml)
    client = project.connect(door)
    lines = json.dumps([answer(f'{{"content":[],"structuredContent":{{"out":{numbers}}}}}')])

    client.send(call_bytes(f'{{"in":{numbers},"lines":{lines}}}'.encode(), "raw"))

    assert ran(client.answer_to(900))
    assert f'"in":{numbers}' in mock.journal()[-1]["line"]
    assert f'"out":{numbers}' in client.transcript[-1]
    assert f'"in":{numbers}' in project.run("log", "--json").stdout


@both_upstreams
@pytest.mark.parametrize("hidden", [[], [4, 5, 6]], ids=["all", "middle-page-forbidden"])
def test_every_page_of_a_tool_list_is_loaded(project, http, hidden):
    """B03"""
    mock = project.mock([tool(f"t{n}") for n in range(1, 8)], http=http, page_size=3)
    forbids = [f'@id("no-{n}") forbid (principal, action == Action::"mock.t{n}", resource);' for n in hidden]
    project.write(mock.toml, PERMIT_ALL + "\n".join(forbids))
    client = project.stdio()

    assert list(client.tools()) == [f"t{n}" for n in range(1, 8) if n not in hidden]
    assert ran(client.call("t7", {"page": 3}))
    assert mock.effects() == [{"page": 3}]


@both_upstreams
def test_progress_and_a_new_tool_reach_the_client(project, door, http):
    """B05"""
    tools = [tool("work", "progress"), tool("notify", "notify")]
    mock = project.mock(tools, http=http)
    project.write(mock.toml)
    client = project.connect(door)
    if door == "http":
        client.listen()
    assert list(client.tools()) == ["work", "notify"]

    assert ran(client.call("work", _meta={"progressToken": "t7"}))
    assert [message["params"] for message in client.unclaimed] == [
        {"progressToken": "t7", "progress": step} for step in (1, 2)
    ]

    client.unclaimed.clear()
    mock.update(tools=[*tools, tool("added")])
    client.call("notify", {"method": "notifications/tools/list_changed"})
    eventually(lambda: grounds_of(client.call("added"))["reason"] == "tool_withheld")
    assert list(client.tools()) == ["work", "notify"]
    assert client.unclaimed == []

    project.run("apply")
    client.message("notifications/tools/list_changed")
    assert list(client.tools()) == ["work", "notify", "added"]
    assert ran(client.call("added"))


@both_upstreams
def test_sessions_that_use_the_same_id_get_their_own_replies(project, http):
    """B06"""
    mock = project.mock([tool("echo")], http=http)
    project.write(mock.toml)
    served, release = project.serve(), project.home / "release"
    slow, quick = served.client("a"), served.client("b")

    slow.start_call("echo", {"say": "a", "until": str(release)}, id=4)
    eventually(mock.effects)
    quick.start_call("echo", {"say": "b"}, id=4)
    assert json.loads(text_of(quick.answer_to(4)))["say"] == "b"
    release.touch()

    assert json.loads(text_of(slow.answer_to(4)))["say"] == "a"
    assert len({message["id"] for message in mock.received("tools/call")}) == 2


def test_an_id_comes_back_with_its_own_type(project, door):
    """B06"""
    ids = [4, "4", 0, "", -1, 2**53 + 1, 10**30, 'a"b\n']
    mock, release = project.mock([tool("echo")]), project.home / "release"
    project.write(mock.toml)
    client = project.connect(door)

    for number, id in enumerate(ids):
        client.start_call("echo", {"number": number, "until": str(release)}, id=id)
    eventually(lambda: len(mock.effects()) == len(ids))
    release.touch()

    assert [json.loads(text_of(client.answer_to(id)))["number"] for id in ids] == list(range(len(ids)))


@both_upstreams
def test_a_result_on_one_long_line_arrives_and_so_does_the_next(project, door, http):
    """B08"""
    project.write(project.mock([tool("big", "big")], http=http).toml)
    client = project.connect(door)

    for size in (6 * MIB, 3):
        assert text_of(client.call("big", {"bytes": size})) == "x" * size


@pytest.mark.parametrize(
    "upstream", [{}, {"http": True}, {"http": True, "content_type": "application/json"}], ids=str
)
def test_a_result_over_the_cap_fails_that_call_alone(project, upstream):
    """B08"""
    mock = project.mock([tool("fetch", "big"), tool("store", "big")], **upstream)
    project.write(f'{mock.toml}max_result_bytes = 100000\n[tools."mock.fetch"]\neffect = "read"')
    client = project.stdio()

    read, write = (client.call(name, {"bytes": 100_000}) for name in ("fetch", "store"))

    assert "max_result_bytes" in text_of(read)
    assert "max_result_bytes" in write["error"]["message"]
    assert [grounds_of(response)["state"] for response in (read, write)] == ["failed", "unknown"]
    assert len(text_of(client.call("fetch", {"bytes": 99_000}))) == 99_000
    assert len(mock.effects()) == 3


@pytest.mark.parametrize(("servers", "before"), [(1, 38), (2, 70)], ids=["in-the-middle", "past-the-cut"])
def test_long_names_stay_apart(project, servers, before):
    """B09"""
    read, drop = (f"{'a' * before}{verb}{'z' * (76 - before)}" for verb in ("read", "drop"))
    mock = project.mock([tool(read), tool(drop)])
    config = mock.toml + (project.mock([], "other").toml if servers == 2 else "")
    forbid = (
        f'@id("no-drop") forbid (principal == Caller::"agent", action == Action::"mock.{drop}", resource);'
    )
    project.apply(config, PERMIT_ALL + forbid)

    exposed = list(project.stdio(caller="admin").tools())
    assert len(exposed) == 2
    assert all(len(name) <= 64 for name in exposed)

    client = project.stdio()
    assert list(client.tools()) == exposed[:1]
    assert ran(client.call(exposed[0]))
    assert grounds_of(client.call(exposed[1]))["rules"] == ["no-drop"]
    assert [message["params"]["name"] for message in mock.received("tools/call")] == [read]
    assert [record["tool"] for record in project.log()] == [f"mock.{read}", f"mock.{drop}"]

    mock.update(tools=[tool(drop), tool("another"), tool(read)])
    project.run("apply")
    assert set(exposed) < set(project.stdio(caller="admin").tools())


# Revisions


@both_upstreams
def test_every_client_revision_works_with_every_server_revision(project, door, http):
    mocks = {v: project.mock([tool("echo")], f"v{v.replace('-', '')}", http, version=v) for v in REVISIONS}
    project.apply("".join(mock.toml for mock in mocks.values()))
    connect = project.stdio if door == "stdio" else project.serve().client

    for revision in REVISIONS:
        client = connect(revision=revision)
        if revision == STATELESS:
            assert set(client.request("server/discover")["result"]["supportedVersions"]) == set(REVISIONS)
        else:
            assert client.greeting["protocolVersion"] == revision
        assert len(client.tools()) == len(REVISIONS)
        for name in client.tools():
            response = client.call(name, {"from": revision})
            assert json.loads(text_of(response)) == {"from": revision}
            assert revision != STATELESS or response["result"]["resultType"] == "complete"

    for version, mock in mocks.items():
        assert mock.effects() == [{"from": revision} for revision in REVISIONS]
        for call in mock.received("tools/call"):
            claimed = call["params"].get("_meta", {}).get("io.modelcontextprotocol/protocolVersion")
            assert claimed == (STATELESS if version == STATELESS else None)
        if http:
            calls = [entry for entry in mock.journal() if '"tools/call"' in entry["line"]]
            assert {entry["headers"]["mcp-protocol-version"] for entry in calls} == {version}


def test_an_unknown_revision_is_offered_a_known_one(project, door):
    mock = project.mock([tool("echo")])
    project.write(mock.toml)

    client = project.connect(door, revision="2099-01-01")

    assert client.greeting["protocolVersion"] == HANDSHAKE
    assert ran(client.call("echo"))


# Bad messages

CALL = call_bytes(b"{}")
MALFORMED, TOO_LARGE, BATCH = "malformed_message", "message_too_large", "batch_refused"

# The message, then its error's code and id, and the reason that is recorded.
REFUSED = {
    "not JSON": (b"hello", -32700, None, MALFORMED),
    "cut short": (CALL[:40], -32700, None, MALFORMED),
    "two on one line": (CALL + CALL, -32700, 900, MALFORMED),
    "not UTF-8": (call_bytes(b'{"a":"\xff"}'), -32700, 900, MALFORMED),
    "lone surrogate": (call_bytes(rb'{"a":"\ud800"}'), -32700, 900, MALFORMED),
    "NaN": (call_bytes(b'{"a":NaN}'), -32700, 900, MALFORMED),
    "not an object": (b"42", -32600, None, MALFORMED),
    "no method": (b'{"jsonrpc":"2.0","id":900}', -32600, 900, MALFORMED),
    "another JSON-RPC": (CALL.replace(b'"2.0"', b'"1.0"'), -32600, 900, MALFORMED),
    "no id": (CALL.replace(b',"id":900', b""), -32600, None, MALFORMED),
    "null id": (CALL.replace(b"900", b"null"), -32600, None, MALFORMED),
    "object as id": (CALL.replace(b"900", b"{}"), -32600, None, MALFORMED),
    "params by position": (b'{"id":900,"method":"tools/call","params":["echo"]}', -32600, 900, MALFORMED),
    "no tool name": (CALL.replace(b'"name"', b'"Name"'), -32602, 900, MALFORMED),
    "arguments as text": (call_bytes(b'"{}"'), -32602, 900, MALFORMED),
    "repeated method": (b'{"method":"ping",' + CALL[1:], -32600, 900, MALFORMED),
    "repeated name": (CALL.replace(b'"name"', b'"name":"other","name"'), -32600, 900, MALFORMED),
    "repeated argument": (call_bytes(b'{"a":{"k":1,"k":2}}'), -32600, 900, MALFORMED),
    "repeated by an escape": (call_bytes(rb'{"k":1,"\u006b":2}'), -32600, 900, MALFORMED),
    "one level too deep": (call_bytes(nested(65)), -32600, 900, MALFORMED),
    "deep enough to overflow a stack": (call_bytes(nested(200_000)), -32600, 900, MALFORMED),
    "one byte too large": (padded(16 * MIB + 1), -32600, 900, TOO_LARGE),
    "far too large": (call_bytes(b'{"a":"%s"}' % (b"x" * 17 * MIB)), -32600, 900, TOO_LARGE),
    "empty batch": (b"[]", -32600, None, BATCH),
    "unknown method": (CALL.replace(b"tools/call", b"tools/run"), -32601, 900, "unknown_method"),
    "method in another case": (CALL.replace(b"tools/call", b"Tools/Call"), -32601, 900, "unknown_method"),
    "unknown tool": (call_bytes(b"{}", "Echo"), -32602, 900, "unknown_tool"),
}


def test_a_bad_message_gets_one_error_and_a_record_and_goes_no_further(project, door, subtests):
    mock = project.mock([tool("echo")])
    project.write(mock.toml)
    client = project.connect(door)

    for case, (message, code, id, reason) in REFUSED.items():
        client.send(message)
        refusal = client.wait_for(lambda _: True)
        assert ran(client.call("echo", {"after": case})), case
        with subtests.test(case):
            assert (refusal["error"]["code"], refusal["id"]) == (code, id)
            record = project.log()[-2]
            assert (record["id"], record["caller"]) == (grounds_of(refusal)["id"], "agent")
            assert (record["verdict"], record["gate"], record["reason"]) == ("deny", "admission", reason)

    assert client.unclaimed == []
    assert mock.effects() == [{"after": case} for case in REFUSED]
    assert methods_seen(mock) == ONLY_CALLS
    assert len(project.log()) == 2 * len(REFUSED)
    project.run("verify")


def test_a_call_inside_a_batch_is_refused_and_recorded(project, door):
    """B14"""
    mock = project.mock([tool("echo"), tool("forbidden")])
    forbid = '@id("no") forbid (principal, action == Action::"mock.forbidden", resource);'
    project.write(mock.toml, PERMIT_ALL + forbid)
    # The one revision that had batches.
    client = project.connect(door, revision="2025-03-26")

    for name in ("forbidden", "echo"):
        client.send(b" \t [%s]" % call_bytes(b"{}", name))
        assert client.answer_to(None)["error"]["code"] == -32600

    assert ran(client.call("echo", {"after": True}))
    assert client.unclaimed == []
    assert mock.effects() == [{"after": True}]
    assert [record["reason"] for record in project.log()] == [BATCH, BATCH, "permitted"]


BORNE = {
    "BOM": BOM + CALL,
    "CRLF": CALL + b"\r",
    "blank lines around it": b"\n \r\n" + CALL + b"\n",
    "no jsonrpc member": CALL.replace(b'"jsonrpc":"2.0",', b""),
    "null arguments": call_bytes(b"null"),
    "no arguments": CALL.replace(b',"arguments":{}', b""),
    "as deep as allowed": call_bytes(nested(64)),
    "as large as allowed": padded(16 * MIB),
}


def test_a_harmless_oddity_is_borne(project, door, subtests):
    mock = project.mock([tool("echo")])
    project.write(mock.toml)
    client = project.connect(door)

    for case, message in BORNE.items():
        with subtests.test(case):
            client.send(message)
            assert ran(client.wait_for(lambda _: True))

    assert len(mock.effects()) == len(BORNE)
    assert [record["verdict"] for record in project.log()] == ["allow"] * len(BORNE)


def test_a_client_that_skips_the_handshake_is_served_and_judged(project, door):
    mock = project.mock([tool("echo"), tool("other")])
    project.write(mock.toml, '@id("echo") permit (principal, action == Action::"mock.echo", resource);')
    client = project.connect(door, revision=None)

    assert grounds_of(client.call("other"))["verdict"] == "deny"
    assert ran(client.call("echo"))
    assert len(mock.effects()) == 1


@both_upstreams
def test_only_the_checked_members_of_a_request_reach_the_server(project, door, http):
    mock = project.mock([tool("echo"), tool("drop")], http=http)
    project.write(mock.toml)
    client = project.connect(door)
    # Some JSON libraries match keys without regard to case, and take the last.
    params = {"name": "echo", "arguments": {"a": 1}, "Name": "drop", "Arguments": {"a": 2}, "task": {}}

    client.notify("notifications/anything", params)
    client.send({"jsonrpc": "2.0", "id": "unasked", "result": {"smuggled": True}})
    client.send({"jsonrpc": "2.0", "id": 900, "method": "tools/call", "params": params, "Method": "x/y"})

    assert ran(client.answer_to(900))
    (call,) = mock.received("tools/call")
    assert call.keys() == {"jsonrpc", "id", "method", "params"}
    assert call["params"] == {"name": "echo", "arguments": {"a": 1}}
    assert methods_seen(mock) == ONLY_CALLS


# Servers that bend the protocol

DONE = '{"content":[{"type":"text","text":"done"}]}'
BENT = {
    "a log line first": ["INFO working {on it", "[1/2] still working", "", answer(DONE)],
    "a JSON log line first": ['{"level":"info","msg":"working"}', answer(DONE)],
    "a JSON log line with an error first": ['{"level":"warn","error":"cache miss"}', answer(DONE)],
    "the id as a string": [answer(DONE, id='"ID"')],
    "a BOM": ["\ufeff" + answer(DONE)],
    "CRLF": [answer(DONE) + "\r"],
    "no jsonrpc member": [f'{{"id":ID,"result":{DONE}}}'],
    "a null error beside the result": [f'{{"jsonrpc":"2.0","id":ID,"error":null,"result":{DONE}}}'],
    "a batch of one": [f"[{answer(DONE)}]"],
    "an answer to nothing first": [answer("{}", id=987654), answer(DONE)],
    "a ping first": ['{"jsonrpc":"2.0","id":ID,"method":"ping"}', answer(DONE)],
    "two answers": [answer(DONE), answer('{"content":[]}')],
}


def test_a_stdio_server_that_bends_the_protocol_is_understood(project, subtests):
    mock = project.mock([tool("raw", "raw")], banner=["Mock v1 is ready!", "", "{ oops"])
    project.write(mock.toml)
    client = project.stdio()

    for case, lines in BENT.items():
        with subtests.test(case):
            assert text_of(client.call("raw", {"lines": lines})) == "done"

    assert client.unclaimed == []
    assert len(mock.received("initialize")) == 1


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream; charset=utf-8"])
def test_a_pretty_printed_answer_reaches_a_client_that_reads_lines(project, door, content_type):
    mock = project.mock([tool("echo")], http=True, indent=2, content_type=content_type)
    project.write(mock.toml)

    response = project.connect(door).call("echo", {"text": "two\nlines"})

    assert json.loads(text_of(response)) == {"text": "two\nlines"}


@both_upstreams
def test_an_answer_that_is_no_result_leaves_a_write_unknown(project, http):
    mock = project.mock([tool("raw", "raw"), tool("echo")], http=http)
    project.write(mock.toml + '[tools."mock.raw"]\nrepeatable = true')
    client = project.stdio()

    for line in [answer("{oops}"), answer("[]"), answer("null"), '{"jsonrpc":"2.0","id":ID}']:
        assert client.call("raw", {"lines": [line]})["error"]["data"]["state"] == "unknown", line
    assert ran(client.call("echo"))
