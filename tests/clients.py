"""Bare MCP clients, which send exactly what a test says and keep all that comes back."""

import itertools
import json
import queue
import subprocess
import threading

import httpx

PATIENCE = 30
HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"


def text_of(response):
    return response["result"]["content"][0]["text"]


def grounds_of(response):
    """What sayso says of a call that it answered itself: id, verdict, gate, reason, rules."""
    if "error" in response:
        return response["error"]["data"]
    assert response["result"].get("isError"), response
    return response["result"]["_meta"]["sayso/action"]


def ran(response):
    return "result" in response and not response["result"].get("isError")


class Client:
    """What both transports share. Every message that arrives goes through `inbox`."""

    def __init__(self, revision, capabilities):
        self.revision, self.capabilities = revision, capabilities or {}
        self.ids, self.inbox, self.unclaimed = itertools.count(1), queue.Queue(), []
        # As they were written, for what parsing would hide.
        self.transcript = []

    def _take(self, text):
        self.transcript.append(text)
        self.inbox.put(json.loads(text))

    def greet(self):
        if self.revision not in (None, STATELESS):
            info = {"name": "test", "version": "1"}
            params = {"protocolVersion": self.revision, "capabilities": self.capabilities, "clientInfo": info}
            self.greeting = self.request("initialize", params)["result"]
            self.notify("notifications/initialized")
        return self

    def notify(self, method, params=None):
        self.send({"jsonrpc": "2.0", "method": method, "params": params or {}})

    def start(self, method, params=None, id=None):
        """Sends a request without waiting, and returns its id."""
        id, params = next(self.ids) if id is None else id, dict(params or {})
        if self.revision == STATELESS:
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": STATELESS,
                "io.modelcontextprotocol/clientCapabilities": self.capabilities,
                **params.get("_meta", {}),
            }
        self.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        return id

    def wait_for(self, wanted, timeout=PATIENCE):
        """The first message for which `wanted` holds. The others stay in `unclaimed`, in order."""
        while not (found := [message for message in self.unclaimed if wanted(message)]):
            message = self.inbox.get(timeout=timeout)
            if isinstance(message, Exception):
                raise message
            self.unclaimed.append(message)
        self.unclaimed.remove(found[0])
        return found[0]

    def answer_to(self, id, timeout=PATIENCE):
        return self.wait_for(lambda message: "method" not in message and message["id"] == id, timeout)

    def message(self, method, timeout=PATIENCE):
        return self.wait_for(lambda message: message.get("method") == method, timeout)

    def reply(self, request, **outcome):
        """Answers a request from the gateway, with a `result` or an `error`."""
        self.send({"jsonrpc": "2.0", "id": request["id"], **outcome})

    def request(self, method, params=None):
        return self.answer_to(self.start(method, params))

    def call(self, tool, args=None, **more):
        return self.request("tools/call", {"name": tool, "arguments": args or {}, **more})

    def start_call(self, tool, args=None, id=None, **more):
        return self.start("tools/call", {"name": tool, "arguments": args or {}, **more}, id)

    def tools(self):
        return {tool["name"]: tool for tool in self.request("tools/list")["result"]["tools"]}


class StdioClient(Client):
    def __init__(self, process, stderr_path, revision, capabilities):
        super().__init__(revision, capabilities)
        self.process, self.stderr_path = process, stderr_path
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            if line.endswith(b"\n"):
                self._take(line.decode())
        self.inbox.put(EOFError(f"the gateway ended: {self.stderr}"))

    @property
    def stderr(self):
        return self.stderr_path.read_text()

    def send(self, message):
        """A message, or the bytes of one."""
        self.process.stdin.write(message if isinstance(message, bytes) else json.dumps(message).encode())
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()

    def close(self):
        """Hangs up, and returns the gateway's exit status."""
        self.process.stdin.close()
        try:
            return self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise


class HttpClient(Client):
    def __init__(self, url, token, revision, capabilities):
        super().__init__(revision, capabilities)
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
        self.url, self.http = url, httpx.Client(headers=headers, timeout=None, trust_env=False)
        self.statuses = []

    def send(self, message):
        """A message, or the bytes of one. Only a request is not waited for."""
        headers = {"Content-Type": "application/json"}
        if isinstance(message, dict) and self.revision == STATELESS:
            params = message.get("params", {})
            headers |= {"MCP-Protocol-Version": STATELESS, "Mcp-Method": message["method"]}
            if name := params.get("name", params.get("uri")):
                headers["Mcp-Name"] = name
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        exchange = threading.Thread(target=self._exchange, args=["POST", body, headers], daemon=True)
        exchange.start()
        if isinstance(message, dict) and not {"id", "method"} <= message.keys():
            exchange.join(PATIENCE)

    def listen(self):
        """Opens the session's stream for changes, and waits until it is open."""
        before = len(self.statuses)
        threading.Thread(target=self._exchange, args=["GET", None, {}], daemon=True).start()
        for _ in range(PATIENCE * 100):
            if len(self.statuses) > before:
                return self
            threading.Event().wait(0.01)
        raise TimeoutError("the stream did not open")

    def _exchange(self, method, body, headers):
        try:
            with self.http.stream(method, self.url, content=body, headers=headers) as response:
                if session := response.headers.get("Mcp-Session-Id"):
                    self.http.headers["Mcp-Session-Id"] = session
                self.statuses.append(response.status_code)
                if response.headers.get("Content-Type") == "text/event-stream":
                    for line in response.iter_lines():
                        if line.startswith("data:"):
                            self._take(line[5:])
                elif response.read() and "jsonrpc" in response.json():
                    self._take(response.text)
                elif response.content:
                    self.inbox.put(PermissionError(response.status_code))
        except httpx.TransportError as error:
            self.inbox.put(ConnectionError(error))
