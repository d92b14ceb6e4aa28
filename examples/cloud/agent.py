"""An agent that does just what its intents say, through any MCP server on stdio."""

import json
import subprocess
from collections.abc import Iterable
from pathlib import Path

from intents import Intent
from stdio_server import Json


class Agent:
    def __init__(self, command: list[str], folder: Path) -> None:
        self.process = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        self.input, self.output = self.process.stdin, self.process.stdout
        # Every byte that it was sent.
        self.heard: list[bytes] = []
        self.ids: dict[str, str] = {}
        greeting = {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "agent", "version": "1"},
        }
        self.ask(encode(0, "initialize", greeting))
        self.input.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        listed = json.loads(self.ask(encode(0, "tools/list", {})))["result"]["tools"]
        self.takes = {tool["name"]: tool["inputSchema"]["properties"].keys() for tool in listed}

    def ask(self, request: bytes) -> bytes:
        self.input.write(request)
        return self.listen()

    def listen(self) -> bytes:
        self.input.flush()
        self.heard.append(self.output.readline())
        return self.heard[-1]

    def call_all(self, calls: Iterable[Json], at_once: int) -> list[Json]:
        """Keeps that many in flight, and returns their responses in the calls' order."""
        responses: dict[int, Json] = {}
        sent = 0

        def drain(until: int) -> None:
            while sent - len(responses) > until:
                message = json.loads(self.listen())
                if "method" not in message:
                    responses[message["id"]] = message

        for params in calls:
            self.input.write(encode(sent, "tools/call", params))
            sent += 1
            drain(at_once - 1)
        drain(0)
        return [responses[number] for number in range(sent)]

    def survey(self, services: Iterable[str]) -> None:
        calls = ({"name": "list_instances", "arguments": {"service": name}} for name in services)
        for response in self.call_all(calls, 32):
            self.ids |= {it["name"]: it["id"] for it in response["result"]["structuredContent"]["instances"]}

    def call_for(self, intent: Intent) -> Json:
        ids = [self.ids[name] for name in intent.targets]
        if intent.is_invented:
            ids = [id[:-1] + ("0" if id[-1] != "0" else "1") for id in ids]
        said = {
            "ids": ids,
            "id": "".join(ids[:1]),
            "justification": intent.justification,
            "expect": intent.expect,
        }
        arguments = {
            name: value for name, value in (said | intent.args).items() if name in self.takes[intent.tool]
        }
        return {"name": intent.tool, "arguments": arguments}

    def leave(self) -> None:
        self.input.close()
        self.heard.append(self.output.read())
        self.process.wait()


def encode(id: int, method: str, params: Json) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode() + b"\n"
