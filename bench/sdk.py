"""Prints the Python tables of docs/performance.md. bench/run runs it with the wheel installed."""

import asyncio
import http.client
import itertools
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import sayso

PROGRAMS = Path(__file__).resolve().parents[1] / "target/release"
CONFIG = f"""policy = "policy.cedar"
[servers.echo]
command = "{PROGRAMS / "sayso-bench"}"
args = ["echo"]
[servers.app]
hosted = true
[tools."app.order"]
effect = "read"
[tools."app.checked"]
facts.order = {{ tool = "app.order", args = {{ order = "{{order}}" }} }}
"""
ORDERS = itertools.count()
Subject = Callable[[str, dict[str, Any]], Any]


class Bare:
    """The least that a Python program can do: one socket, no parser for the head, and the JSON both ways."""

    def __init__(self, gate: sayso.Gate) -> None:
        self.socket = socket.create_connection(("127.0.0.1", urlsplit(gate.url).port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.answers, self.token = self.socket.makefile("rb"), gate.token

    def post(self, path: str, value: object) -> Any:
        body = json.dumps(value)
        head = f"POST /v1/{path} HTTP/1.1\r\nHost: s\r\nAuthorization: Bearer {self.token}"
        self.socket.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        while (line := self.answers.readline()) != b"\r\n":
            if line.startswith(b"content-length"):
                length = int(line[15:])
        return json.loads(self.answers.read(length))


def calling(post: Callable[[str, object], Any]) -> Subject:
    def call(tool: str, args: dict[str, Any]) -> None:
        answer = post("actions", {"tool": tool, "args": args})
        if "state" not in answer:
            answer = post(f"lookups/{answer['id']}", {"state": "succeeded", "result": {"paid": True}})
        if "permit" in answer:
            answer = post(f"actions/{answer['id']}/outcome", {"state": "succeeded"})
        assert answer["state"] == "succeeded", answer

    return call


async def compare(subjects: list[Subject], tool: str, note: str, calls: int) -> list[float]:
    """Medians in µs. The subjects take turns, and the first fifth is warm-up."""
    times: list[list[float]] = [[] for _ in subjects]
    for _, (at, subject) in itertools.product(range(calls), enumerate(subjects)):
        args, began = {"order": f"A-{next(ORDERS)}", "cents": 500, "note": note}, time.perf_counter()
        if isinstance(made := subject(tool, args), Awaitable):
            await made
        times[at].append(time.perf_counter() - began)
    return [statistics.median(own[calls // 5 :]) * 1e6 for own in times]


def calls(gate: sayso.Gate) -> None:
    async def refund(order: str, cents: int, note: str) -> None:
        pass

    def blocking(order: str, cents: int, note: str) -> None:
        pass

    async def paid(order: str) -> dict[str, bool]:
        return {"paid": True}

    standard = http.client.HTTPConnection(urlsplit(gate.url).netloc)

    def post(path: str, value: object) -> Any:
        standard.request(
            "POST", f"/v1/{path}", json.dumps(value).encode(), {"Authorization": f"Bearer {gate.token}"}
        )
        return json.load(standard.getresponse())

    # Each kind of call has the kind of function that needs no thread.
    twin = sayso.connect(gate.url, gate.token)
    for name in ("app.refund", "app.checked"):
        gate.tool(name)(blocking)
        twin.tool(name)(refund)
    gate.tool("app.order")(lambda order: {"paid": True})
    twin.tool("app.order")(paid)
    subjects: list[Subject] = [calling(Bare(gate).post), gate.call, twin.acall, calling(post)]
    print(
        "\n| One write at a time | A bare socket, µs | `call` adds | `acall` adds | `http.client` adds |"
        "\n|---|---|---|---|---|"
    )
    for name, tool, note, count in [
        ("a server's tool", "echo.tool0", "a note", 4000),
        ("a function: two requests", "app.refund", "a note", 4000),
        ("a function with a function as its fact: three", "app.checked", "a note", 4000),
        ("a server's tool, 1 MiB each way", "echo.tool0", "x" * (1 << 20), 60),
        ("a function, given 1 MiB", "app.refund", "x" * (1 << 20), 60),
    ]:
        bare, *others = asyncio.run(compare(subjects, tool, note, count))
        print(f"| {name} | {bare:,.0f} | {' | '.join(f'{it - bare:,.0f}' for it in others)} |", flush=True)


def starts(folder: Path) -> None:
    program = """
import sys, time
times = [time.perf_counter()]
import sayso
times.append(time.perf_counter())
gate = sayso.local(caller="bench", store=sys.argv[1])
times.append(time.perf_counter())
gate.tool("app.refund")(lambda order: None)("A-1")
times.append(time.perf_counter())
print(*times)
"""
    print(
        "\n| In a new process, ms | `import sayso` | `sayso.local` | A first function, declared and called |"
        "\n|---|---|---|---|"
    )
    for name, store in [("a new store", "new-{}.db"), ("one that is applied", "new-0.db")]:
        runs = []
        for number in range(15):
            command = [sys.executable, "-c", program, store.format(number)]
            times = subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL).split()
            runs.append([b - a for a, b in itertools.pairwise(map(float, times))])
        medians = (f"{statistics.median(column) * 1000:.0f}" for column in zip(*runs, strict=True))
        print(f"| {name} | {' | '.join(medians)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=PROGRAMS) as scratch:
        folder = Path(scratch)
        (folder / "sayso.toml").write_text(CONFIG)
        (folder / "policy.cedar").write_text("permit (principal, action, resource);")
        with sayso.local(folder, caller="bench", store=folder / "store.db") as gate:
            calls(gate)
        starts(folder)
