"""A `sayso serve` on a fresh store, and its HTTP API."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

CONFIG = Path(__file__).with_name("sayso.toml")
# Allowed, waiting, denied, and in need of a fact. Anything else would be counted as a stop, and is none.
ANSWERS = {200, 202, 403, 428}

Json = dict[str, Any]


@dataclass
class Gateway:
    connection: HTTPConnection
    host_key: str
    approver_key: str

    def register(self, tool: str, schema: Json) -> None:
        self._send("PUT", f"tools/{tool}", {"inputSchema": schema}, self.host_key, {})

    def post(self, run: str, path: str, body: Json, key: str | None = None) -> Json:
        headers = {"Sayso-Run": run} | ({"Idempotency-Key": key} if key else {})
        return self._send("POST", path, body, self.host_key, headers)

    def answer(self, action: str, approve: bool) -> None:
        self._send(
            "POST", f"actions/{action}/{'approve' if approve else 'reject'}", {}, self.approver_key, {}
        )

    def _send(self, method: str, path: str, body: Json, token: str, headers: dict[str, str]) -> Json:
        headers = headers | {"Authorization": f"Bearer {token}"}
        self.connection.request(method, f"/v1/{path}", json.dumps(body).encode(), headers)
        response = self.connection.getresponse()
        answer: Json = json.load(response)
        if response.status not in ANSWERS or "error" in answer:
            raise RuntimeError(f"{method} {path} answered {response.status}: {answer}")
        return answer


@contextmanager
def serve(sayso: Path, policies: list[str]) -> Iterator[Gateway]:
    with tempfile.TemporaryDirectory() as folder:
        rules = "\n".join(CONFIG.with_name(name).read_text() for name in policies)
        Path(folder, "policy.cedar").write_text(rules)
        command = [str(sayso), "--config", shutil.copy(CONFIG, folder), "--store", f"{folder}/store.db"]

        def run(*args: str) -> str:
            done = subprocess.run([*command, *args], stdin=subprocess.DEVNULL, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"sayso {args[0]} failed: {done.stderr}")
            return done.stdout.strip()

        run("apply")
        keys = run("key", "add", "--caller", "agent", "--host"), run("key", "add", "--approver", "user")
        listen = [*command, "serve", "--listen", "127.0.0.1:0", "--json"]
        with subprocess.Popen(listen, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                assert server.stdout
                address = urlsplit(json.loads(server.stdout.readline())["url"]).netloc
                with closing(HTTPConnection(address, timeout=60)) as connection:
                    yield Gateway(connection, *keys)
            finally:
                server.terminate()
