"""The gate in front of a server's tools."""

import asyncio
import os
import pickle
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from approving import REFUND, Shop
from project import eventually, tool

import sayso


@pytest.fixture
def shop(project):
    """On a server, in place of the adapters' shop."""
    shop = Shop(project)
    shop.served = project.serve()
    with sayso.connect(shop.served.url, project.token("--caller", "agent", "--host")) as shop.gate:
        yield shop


@pytest.fixture(params=["sync", "async"])
def call(request):
    if request.param == "sync":
        return lambda gate, *args, **options: gate.call(*args, **options)
    return lambda gate, *args, **options: asyncio.run(gate.acall(*args, **options))


def test_a_call_returns_or_says_why_not(shop, call):
    assert call(shop.gate, "pay.quote", REFUND) == REFUND
    with pytest.raises(sayso.Denied, match="quote") as denied:
        call(shop.gate, "pay.qoute", REFUND)
    assert denied.value.reason == "unknown_tool"
    with pytest.raises(sayso.Waiting) as waiting:
        call(shop.gate, "pay.refund", REFUND, justification="it came broken")
    assert pickle.loads(pickle.dumps(waiting.value)).id == waiting.value.id
    assert shop.mock.effects() == [REFUND]


def test_only_an_approver_approves_and_that_runs_nothing(shop):
    id = shop.gate.propose("pay.refund", REFUND, justification="it came broken").id
    with pytest.raises(sayso.Refused):
        shop.gate.approve(id)
    ana = sayso.connect(shop.served.url + "/v1/", shop.people.token("ana"))
    assert [(it["id"], it["justification"]) for it in ana.approvals()] == [(id, "it came broken")]
    assert [ana.approve(id).state, ana.revoke(id).state] == ["approved", "revoked"]
    id = shop.gate.propose("pay.refund", REFUND).id
    assert shop.gate.approve(id, token=shop.people.token("ben")).state == "approved"
    assert (shop.gate.action(id).state, shop.mock.effects()) == ("approved", [])
    assert shop.gate.call("pay.refund", REFUND) == REFUND
    ana.reject(shop.gate.propose("pay.refund", REFUND).id, note="once is enough")
    with pytest.raises(sayso.Denied, match="once is enough"):
        shop.gate.call("pay.refund", REFUND)


def test_a_call_can_wait_for_its_person(shop, call, project):
    with ThreadPoolExecutor() as pool:
        held = pool.submit(call, shop.gate, "pay.refund", REFUND, wait=30)
        shop.people.decide("ana", "approve", eventually(project.log)[0]["id"])
        assert held.result() == REFUND


def test_a_key_gives_one_execution_among_threads_tasks_and_forks(shop):
    def quote(number):
        return shop.gate.call("pay.quote", {"cents": number % 10}, key=f"k{number % 10}")["cents"]

    async def many():
        calls = [shop.gate.acall("pay.quote", {"cents": n % 10}, key=f"k{n % 10}") for n in range(100)]
        return [it["cents"] for it in await asyncio.gather(*calls)]

    expected = [number % 10 for number in range(100)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(quote, range(100))) == expected
    assert asyncio.run(many()) == expected
    if (pid := os.fork()) == 0:
        try:
            os._exit(int([quote(3) for _ in range(100)] != [3] * 100))
        finally:
            os._exit(2)
    assert list(map(quote, range(100))) == expected
    assert os.waitpid(pid, 0)[1] == 0
    assert len(shop.mock.effects()) == 10


def test_a_servers_error_and_its_death(project, start, call):
    mock = project.mock([tool("fail", does="fail"), tool("die", does="crash")])
    gate = start(mock.toml)
    with pytest.raises(sayso.Failed):
        call(gate, "mock.fail")
    with pytest.raises(sayso.OutcomeUnknown) as unknown:
        call(gate, "mock.die")
    with pytest.raises(sayso.Refused, match="sayso key add --approver"):
        gate.reconcile(unknown.value.id, happened=True)
    gate.reconcile(unknown.value.id, happened=True, token=project.token("--approver", "ana"))
    with pytest.raises(sayso.AlreadyRan):
        call(gate, "mock.die")
    assert len(mock.effects()) == 2


def test_a_dead_sayso_is_unknown_if_the_call_had_left_and_otherwise_unavailable(project, call):
    mock = project.mock([tool("hang", does="hang"), tool("ping")])
    project.apply(mock.toml)
    served = project.serve()
    gate, idle = (sayso.connect(served.url, project.token("--caller", "agent")) for _ in range(2))
    call(idle, "mock.ping")
    with ThreadPoolExecutor() as pool:
        lost = pool.submit(call, gate, "mock.hang")
        eventually(lambda: len(mock.effects()) == 2)
        served.process.kill()
        served.process.wait()
        assert isinstance(lost.exception(), sayso.OutcomeUnknown)
    with pytest.raises(sayso.Unavailable, match="cannot be reached"):
        call(idle, "mock.ping")


def test_silence_and_a_proxys_error_are_unknown(project, call, provider):
    provider.script = [(502, b"<html>Bad Gateway</html>", {"content-length": "24"})]
    with pytest.raises(sayso.OutcomeUnknown, match="502"):
        call(sayso.connect(provider.url, "token"), "pay.refund")
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(sayso.OutcomeUnknown, match="timed out"),
    ):
        call(sayso.connect(f"http://127.0.0.1:{silent.getsockname()[1]}", "token", timeout=0.1), "pay.refund")
    provider.script = [(503, b'{"error": "no upstream"}', {"content-length": "24"})]
    with pytest.raises(sayso.OutcomeUnknown, match="503"):
        call(sayso.connect(provider.url, "token"), "pay.refund")
    assert len(provider.requests) == 2


def test_bad_input_is_named_and_nothing_runs(shop, call):
    with pytest.raises(sayso.Denied) as denied:
        call(shop.gate, "pay.quote", {"memo": "x" * (17 << 20)})
    assert denied.value.reason == "message_too_large"
    with pytest.raises(ValueError, match="Idempotency-Key"):
        call(shop.gate, "pay.quote", REFUND, key="a\r\nSayso-Run: other")
    with pytest.raises(ValueError, match="JSON"):
        call(shop.gate, "pay.quote", {"cents": float("nan")})
    with pytest.raises(sayso.Refused, match="unknown or revoked"):
        call(sayso.connect(shop.served.url, "sayso_wrong"), "pay.quote", REFUND)
    with pytest.raises(sayso.Refused):
        shop.gate.action("../tools")
    with pytest.raises(ValueError, match="http://"):
        sayso.connect("localhost:7878", "token")
    assert shop.mock.effects() == []
    assert call(shop.gate, "pay.quote", {"memo": "é" * (1 << 20)}) == {"memo": "é" * (1 << 20)}


def test_runs_nest_and_stay_with_their_task(shop, project):
    async def in_run(name):
        async with shop.gate.run(name):
            await asyncio.sleep(0.01)
            await shop.gate.acall("pay.quote", {"memo": name})

    async def both():
        await asyncio.gather(in_run("one"), in_run("zwölf"))

    asyncio.run(both())
    with shop.gate.run("outer") as outer:
        with shop.gate.run("inner"):
            shop.gate.call("pay.quote", {"memo": "inner"})
            outer.call("pay.quote", {"memo": "outer"})
        shop.gate.call("pay.quote", {"memo": "outer"})
    shop.gate.call("pay.quote", {"memo": "default"})
    assert [it["run"] for it in project.log()] == [it["args"]["memo"] for it in project.log()]
    assert len(project.log()) == 6


def test_tls_is_verified(shop, project, call, monkeypatch):
    pem, subject = (
        project.home / "tls.pem",
        ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"],
    )
    make = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", pem, "-out", pem, *subject]
    subprocess.run(make, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)

    async def pipe(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
        writer.close()

    async def proxy(reader, writer):
        behind = await asyncio.open_connection("127.0.0.1", urlsplit(shop.served.url).port)
        await asyncio.gather(pipe(reader, behind[1]), pipe(behind[0], writer))

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(proxy, "127.0.0.1", 0, ssl=context))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    url = f"https://localhost:{server.sockets[0].getsockname()[1]}"
    with pytest.raises(sayso.Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        call(sayso.connect(url, shop.gate.token), "pay.quote", REFUND)
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    gate = sayso.connect(url, shop.gate.token)
    assert [call(gate, "pay.quote", REFUND) for _ in range(3)] == [REFUND] * 3
    loop.call_soon_threadsafe(loop.stop)
