"""`sayso serve`: who gets in, and what a session or a header can and cannot do."""

import contextlib
import http.client
import json
import signal
import socket
import time
from urllib.parse import urlsplit

import httpx
import pytest
from clients import HANDSHAKE, PATIENCE, STATELESS, ran
from project import eventually, tool

CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo", "arguments": {}}}
LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
VERSION = "io.modelcontextprotocol/protocolVersion"


@pytest.fixture
def web():
    with httpx.Client(timeout=PATIENCE, trust_env=False) as client:
        yield client


@pytest.fixture
def mock(project):
    region = {"type": "string", "x-mcp-header": "Region"}
    mock = project.mock([tool("echo"), tool("deploy", region=region)])
    project.write(mock.toml)
    return mock


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def session_of(client):
    return {"Mcp-Session-Id": client.http.headers["Mcp-Session-Id"]}


# Tokens


def test_without_a_live_token_every_request_gets_401(project, mock, web):
    live, revoked = project.token("--caller", "agent"), project.token("--caller", "former")
    project.run("key", "revoke", "former")
    url = project.serve().url
    altered = live[:-1] + ("0" if live[-1] != "0" else "1")
    wrong = [{"Authorization": it} for it in ("Bearer", live, f"Basic {live}")]

    for headers in [{}, *wrong, *map(bearer, ["invented", altered, live[:-1], live + "0", revoked])]:
        for method, path in [("POST", "/mcp"), ("POST", "/mcp/mock"), ("POST", "/mcp/x"), ("GET", "/mcp")]:
            response = web.request(method, url + path, json=CALL, headers=headers)
            assert response.status_code == 401, (headers, method, path)
            assert response.headers["WWW-Authenticate"].startswith("Bearer")
    assert web.post(f"{url}/mcp", params={"access_token": live}, json=CALL).status_code == 401
    assert mock.effects() == []

    assert ran(web.post(f"{url}/mcp", json=CALL, headers={"Authorization": f"bearer {live}"}).json())


@pytest.mark.parametrize(
    ("method", "body"),
    [
        pytest.param("POST", CALL, id="call"),
        pytest.param("POST", LIST, id="list"),
        pytest.param("POST", [CALL], id="bad-message"),
        pytest.param("POST", {"jsonrpc": "2.0", "method": "notifications/initialized"}, id="notification"),
        pytest.param("GET", None, id="stream"),
        pytest.param("DELETE", None, id="end"),
    ],
)
def test_a_token_revoked_during_its_session_gets_401_at_once(project, mock, method, body):
    served = project.serve()
    client, other = served.client("agent"), served.client("other")
    assert ran(client.call("echo", {"by": "agent"}))

    project.run("key", "revoke", "agent")

    with client.http.stream(method, client.url, json=body) as response:
        assert response.status_code == 401
    assert ran(other.call("echo", {"by": "other"}))
    assert mock.effects() == [{"by": "agent"}, {"by": "other"}]


def test_a_revoked_token_cannot_answer_a_servers_question(project):
    mock = project.mock([tool("ask", "ask")])
    project.write(mock.toml)
    client = project.serve().client(capabilities={"elicitation": {}})
    client.start_call("ask", {"method": "elicitation/create", "params": {"message": "Delete it all?"}})
    question = client.message("elicitation/create")

    project.run("key", "revoke", "agent")
    client.reply(question, result={"action": "accept"})

    assert client.statuses[-1] == 401
    assert not any("accept" in entry["line"] for entry in mock.journal())


def test_only_a_callers_token_opens_mcp(project, mock, web):
    url = project.serve().url

    for holder, status in [("--approver", 403), ("--viewer", 403), ("--host --caller", 200)]:
        headers = bearer(project.token(*holder.split(), "agent"))
        for body in (LIST, CALL):
            assert web.post(f"{url}/mcp", json=body, headers=headers).status_code == status, holder

    assert len(mock.effects()) == 1


def test_the_token_alone_says_who_calls(project, mock, web):
    project.write(mock.toml, '@id("admin") permit (principal == Caller::"admin", action, resource);')
    url, info = project.serve().url, {"name": "admin", "version": "1"}
    claims = {"caller": "admin", "_meta": {"caller": "admin", "io.modelcontextprotocol/clientInfo": info}}
    headers = bearer(project.token("--caller", "agent")) | {"X-Forwarded-User": "admin"}

    response = web.post(f"{url}/mcp", json=CALL | {"params": CALL["params"] | claims}, headers=headers)

    assert not ran(response.json())
    assert mock.effects() == []
    assert [(record["caller"], record["source"]) for record in project.log()] == [("agent", "key")]


# Sessions


def test_a_session_id_is_useless_without_the_token_that_opened_it(project, mock, web):
    served = project.serve()
    owner = served.client("owner")
    thief = bearer(project.token("--caller", "thief"))

    for method in ("POST", "GET", "DELETE"):
        for headers, status in [({}, 401), (thief, 404)]:
            with web.stream(method, owner.url, json=CALL, headers=session_of(owner) | headers) as response:
                assert response.status_code == status, method

    assert mock.effects() == []
    assert ran(owner.call("echo"))


def test_a_session_belongs_to_its_path_and_ends_with_delete(project, mock):
    served = project.serve()
    client = served.client(path="/mcp/mock")

    assert client.http.post(f"{served.url}/mcp", json=CALL).status_code == 404
    assert client.http.delete(client.url).is_success
    assert client.http.post(client.url, json=CALL).status_code == 404
    assert mock.effects() == []


# Origins and health


def test_a_foreign_origin_gets_403_whatever_its_token(project, mock, web):
    url = project.serve("--origin", "https://app.example").url
    token, port = bearer(project.token("--caller", "agent")), urlsplit(url).port
    foreign = [
        {"Origin": "https://evil.example"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Origin": f"http://127.0.0.1.evil.example:{port}"},
        {"Origin": "http://app.example"},
        {"Origin": "https://app.example.evil.example"},
        # What a browser sends once a page's own name has been pointed at this machine.
        {"Origin": f"http://evil.example:{port}", "Host": f"evil.example:{port}"},
    ]

    for headers in foreign:
        assert web.post(f"{url}/mcp", json=CALL, headers=token | headers).status_code == 403, headers
        assert web.options(f"{url}/mcp", headers=headers).status_code == 403, headers
        assert web.get(f"{url}/healthz", headers=headers).status_code == 403, headers
    assert mock.effects() == []

    for origin in (url, "https://app.example"):
        assert ran(web.post(f"{url}/mcp", json=CALL, headers=token | {"Origin": origin}).json())


def test_health_needs_no_token_and_calls_made_once_it_answers_wait_for_their_server(project, mock, web):
    gate = project.home / "gate"
    script = f'until [ -e "{gate}" ]; do sleep 0.02; done; exec "$@"'
    args = json.dumps(["-c", script, "sh", *mock.command])
    gate.touch()
    project.apply(f'[servers.slow]\ncommand = "/bin/sh"\nargs = {args}')
    gate.unlink()
    served = project.serve()

    response = web.get(f"{served.url}/healthz")
    assert (response.status_code, response.json()["servers"]) == (200, {"slow": "starting"})
    client = served.client()
    id = client.start_call("echo")
    client.request("ping")
    gate.touch()

    assert ran(client.answer_to(id))
    assert web.get(f"{served.url}/healthz").json() == {"status": "ok", "servers": {"slow": "up"}}


# Headers that mirror the body

MIRRORS = {
    "MCP-Protocol-Version": STATELESS,
    "Mcp-Method": "tools/call",
    "Mcp-Name": "deploy",
    "Mcp-Param-Region": "eu",
}
META = {VERSION: STATELESS, "io.modelcontextprotocol/clientCapabilities": {}}
DEPLOY = CALL | {"params": {"name": "deploy", "arguments": {"region": "eu"}, "_meta": META}}

# The values to send for one header. Anything in front of the gateway may route or limit by them.
MISMATCHES = [
    *((name, []) for name in MIRRORS),
    ("MCP-Protocol-Version", [HANDSHAKE]),
    ("Mcp-Method", ["tools/list"]),
    ("Mcp-Name", ["echo"]),
    ("Mcp-Name", ["DEPLOY"]),
    ("Mcp-Name", ["=?base64?ZWNobw==?="]),
    ("Mcp-Name", ["=?base64?!?="]),
    ("Mcp-Name", ["echo", "deploy"]),
    ("Mcp-Name", ["deploy", "echo"]),
    ("Mcp-Param-Region", ["us"]),
]


def test_a_request_whose_headers_differ_from_its_body_is_refused_and_recorded(project, mock, web, subtests):
    project.run("apply")
    url = f"{project.serve().url}/mcp"
    usual = bearer(project.token("--caller", "agent")) | MIRRORS

    def send(name, values):
        headers = [it for it in usual.items() if it[0] != name] + [(name, value) for value in values]
        return web.post(url, json=DEPLOY, headers=headers)

    for name, values in MISMATCHES:
        with subtests.test(f"{name}: {values}"):
            before = mock.effects()
            response = send(name, values)
            assert response.status_code == 400
            assert (response.json()["id"], response.json()["error"]["code"]) == (1, -32020)
            assert project.log()[-1]["id"] == response.json()["error"]["data"]["id"]
            assert mock.effects() == before

    for name in ("deploy", "=?base64?ZGVwbG95?="):
        assert ran(send("Mcp-Name", [name]).json())


def test_an_unknown_revision_in_the_header_is_refused_with_those_that_are_known(project, mock, web):
    headers = bearer(project.token("--caller", "agent")) | {"MCP-Protocol-Version": "2099-01-01"}

    response = web.post(f"{project.serve().url}/mcp", json=CALL, headers=headers)

    assert response.status_code == 400
    assert {HANDSHAKE, STATELESS} <= set(response.json()["error"]["data"]["supported"])
    assert mock.effects() == []


def test_a_stateless_server_is_sent_mirrors_of_the_checked_call(project):
    region = {"type": "string", "x-mcp-header": "Region"}
    mock = project.mock([tool("deploy", region=region)], http=True, version=STATELESS)
    project.write(mock.toml + project.mock([], "other").toml)
    client = project.stdio()

    for value, mirrored in [("eu", "eu"), ("a\r\nX: y", "=?base64?YQ0KWDogeQ==?=")]:
        assert ran(client.call("mock__deploy", {"region": value}))
        *_, headers = (entry["headers"] for entry in mock.journal() if '"tools/call"' in entry["line"])
        assert {name: headers[name.lower()] for name in MIRRORS} == MIRRORS | {"Mcp-Param-Region": mirrored}


# Starting and stopping


def test_listening_beyond_loopback_is_refused_before_anything_is_bound(project, mock):
    # With the port taken, an attempt to bind would fail in other words, and could expose nothing.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = project.run("serve", "--listen", f"0.0.0.0:{port}", status=2, timeout=PATIENCE).stderr
        in_use = project.run("serve", "--listen", f"127.0.0.1:{port}", status=2, timeout=PATIENCE).stderr

    assert "not a loopback address" in refusal
    assert "--allow-plaintext" in refusal
    assert "in use" in in_use
    assert mock.journal() == []


def test_sigterm_lets_calls_finish_and_takes_no_more(project, mock):
    served, release = project.serve(), project.home / "release"
    client, watcher = served.client().listen(), served.client("watcher", STATELESS)
    listening = watcher.start("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    watcher.message("notifications/subscriptions/acknowledged")
    id = client.start_call("echo", {"until": str(release)})
    eventually(mock.effects)

    served.process.send_signal(signal.SIGTERM)

    assert ran(watcher.answer_to(listening))
    with contextlib.suppress(httpx.TransportError):
        assert not ran(client.http.post(client.url, json=CALL).json())
    release.touch()
    assert ran(client.answer_to(id))
    assert served.process.wait(PATIENCE) == 0
    assert len(mock.effects()) == 1
    assert [record["state"] for record in project.log("outcome")] == ["succeeded"]
    project.run("verify")


@pytest.mark.parametrize("path", ["/v1/actions", "/v1/actions/act_0000000/approve", "/mcp", "/nowhere"])
def test_a_refusal_made_before_the_body_arrives_leaves_the_connection_usable_or_says_so(project, mock, path):
    address, token = urlsplit(project.serve().url), project.token("--viewer", "eve")
    connection = http.client.HTTPConnection(address.hostname, address.port, timeout=PATIENCE)

    def refused(body):
        connection.putrequest("POST", path)
        connection.putheader("Authorization", f"Bearer {token}")
        connection.putheader("Content-Length", "2")
        connection.endheaders()
        time.sleep(0.1)
        connection.send(body)
        response = connection.getresponse()
        assert response.status in (403, 404)
        assert response.read()
        return response

    for _ in range(3):
        refused(b"{}")
    assert refused(b"{").will_close
