"""An MCP server that does what a test tells it to, well or badly, and journals all that it is sent.

Usage: mock.py SPEC [--port N]. The spec is a JSON file, read again for every message:

    tools         entries of tools/list; an entry's "does" key names its behaviour (default: echo)
    page_size     tools a page
    version       the revision to answer initialize with (default: the one offered); with
                  2026-07-28 it refuses initialize and has no sessions
    capabilities  default: tools and logging
    silent        methods to leave unanswered
    results       a fixed result for each of these other methods
    banner        lines to print on stdout before any message
    indent        pretty-prints its answers
    content_type  over HTTP; with application/json it answers without a stream
    certificate   a PEM file with a certificate and its key, to serve HTTPS with
    says          for the behaviour `say`, by tool and then by the argument `id` (or "*"): what to answer

A call with the argument `until` does nothing until a file of that name exists.

Each message is appended to SPEC with the suffix .journal before anything is done about it. That is
where tests count effects.
"""

import collections
import itertools
import json
import os
import queue
import ssl
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SPEC = Path(sys.argv[1])
JOURNAL = os.open(SPEC.with_suffix(".journal"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
ASKED = {}
IDS = itertools.count()
SAID, TAKEN = collections.Counter(), []
STATELESS = "2026-07-28"


class HangUp(Exception):
    """Ends the process (stdio) or the connection (HTTP) with no answer."""


def setting(name, default=None):
    return json.loads(SPEC.read_text()).get(name, default)


def text(value, **more):
    return {"content": [{"type": "text", "text": value}], **more}


class Call:
    """A tools/call. Each method is a behaviour, and returns the result, or None for no answer."""

    def __init__(self, message, send):
        self.id, self.params, self.send = message["id"], message["params"], send
        self.args = self.params.get("arguments", {})

    def run(self, behaviour):
        while "until" in self.args and not Path(self.args["until"]).exists():
            time.sleep(0.01)
        return getattr(self, behaviour)()

    def emit(self, **message):
        self.send(json.dumps({"jsonrpc": "2.0", **message}))

    def echo(self):
        time.sleep(self.args.get("sleep", 0))
        return text(json.dumps(self.args))

    def fail(self):
        return text("the tool's own error", isError=True)

    def raw(self):
        """Sends each of `lines` as it is, with ID replaced by the request's id."""
        for line in self.args["lines"]:
            self.send(line.replace("ID", json.dumps(self.id)))

    def big(self):
        # With the id last, as the TypeScript SDK writes it.
        self.send(json.dumps({"result": text("x" * self.args["bytes"]), "jsonrpc": "2.0", "id": self.id}))

    def progress(self):
        token = self.params.get("_meta", {}).get("progressToken")
        for step in range(1, self.args.get("steps", 2) + 1):
            time.sleep(self.args.get("sleep", 0))
            self.emit(method="notifications/progress", params={"progressToken": token, "progress": step})
        return text("done")

    def notify(self):
        self.emit(method=self.args["method"], params=self.args.get("params", {}))
        return text("sent")

    def ask(self):
        """Makes a request of the client, and returns its whole response as text."""
        time.sleep(self.args.get("sleep", 0))
        name = f"ask-{next(IDS)}"
        ASKED[name] = queue.Queue()
        self.emit(id=name, method=self.args["method"], params=self.args.get("params", {}))
        return text(json.dumps(ASKED[name].get()))

    def say(self):
        """An answer has a `result` or an `error`, and may `sleep` or send `before`. A list takes turns."""
        name, id = self.params["name"], str(self.args.get("id"))
        answers = setting("says")[name]
        answer = answers.get(id, answers.get("*", {"result": text(f"there is no {id}", isError=True)}))
        if isinstance(answer, list):
            answer = answer[min(SAID[name, id], len(answer) - 1)]
            SAID[name, id] += 1
        for message in answer.get("before", []):
            token = {"progressToken": self.params.get("_meta", {}).get("progressToken")}
            self.emit(method=message["method"], params=message["params"] | token)
        time.sleep(answer.get("sleep", 0))
        if "error" in answer:
            self.emit(id=self.id, error=answer["error"])
        return answer.get("result")

    def stock(self):
        return text(json.dumps({"shelf": "one", "left": setting("stock") - len(TAKEN)}))

    def take(self):
        time.sleep(0.01)
        TAKEN.append(self.args)
        return text("taken")

    def environment(self):
        return text(json.dumps({"env": dict(os.environ), "pid": os.getpid(), "cwd": str(Path.cwd())}))

    def hang(self):
        threading.Event().wait()

    def crash(self):
        raise HangUp


def journal(line, **more):
    entry = {"time": time.time(), "line": line, "pid": os.getpid(), **more}
    os.write(JOURNAL, json.dumps(entry).encode() + b"\n")


def handle(message, send):
    spec, method = json.loads(SPEC.read_text()), message.get("method")
    params = message.get("params") or {}
    if method is None and message.get("id") in ASKED:
        ASKED[message["id"]].put(message)
    if method is None or "id" not in message or method in spec.get("silent", []):
        return
    stateless = spec.get("version") == STATELESS
    capabilities = spec.get("capabilities", {"tools": {"listChanged": True}, "logging": {}})
    if stateless and method == "initialize":
        result = Call(message, send).emit(id=message["id"], error={"code": -32601, "message": "no sessions"})
    elif stateless and method == "server/discover":
        result = {"supportedVersions": [STATELESS], "capabilities": capabilities}
    elif stateless and method == "subscriptions/listen":
        call, meta = Call(message, send), {"io.modelcontextprotocol/subscriptionId": message["id"]}
        call.emit(method="notifications/subscriptions/acknowledged", params={**params, "_meta": meta})
        result = call.hang()
    elif method == "initialize":
        result = {
            "protocolVersion": spec.get("version", params["protocolVersion"]),
            "capabilities": capabilities,
            "serverInfo": {"name": "mock", "version": "1"},
        }
    elif method == "tools/list":
        start = int(params.get("cursor", 0))
        end = start + spec.get("page_size", len(spec["tools"]))
        result = {
            "tools": [{k: v for k, v in tool.items() if k != "does"} for tool in spec["tools"][start:end]]
        }
        if end < len(spec["tools"]):
            result["nextCursor"] = str(end)
    elif method == "tools/call":
        tool = next(tool for tool in spec["tools"] if tool["name"] == params["name"])
        result = Call(message, send).run(tool.get("does", "echo"))
    else:
        result = spec.get("results", {}).get(method, {})
    if result is not None:
        result = {"resultType": "complete", **result} if stateless else result
        send(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}, indent=spec.get("indent")))


def serve_stdio():
    lock = threading.Lock()

    def send(line):
        with lock:
            print(line, flush=True)

    def work(message):
        try:
            handle(message, send)
        except HangUp:
            os._exit(1)

    for line in setting("banner", []):
        send(line)
    for line in sys.stdin:
        journal(line.rstrip("\n"))
        threading.Thread(target=work, args=[json.loads(line)], daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    """Streamable HTTP, by default with sessions and an event stream for every request."""

    sessions = set()  # noqa: RUF012

    def do_POST(self):
        line = self.rfile.read(int(self.headers["Content-Length"])).decode()
        message, session = json.loads(line), self.headers.get("Mcp-Session-Id")
        has_sessions = setting("version") != STATELESS
        self.content_type = setting("content_type", "text/event-stream")
        if has_sessions and message.get("method") == "initialize":
            session = uuid.uuid4().hex
            self.sessions.add(session)
        if has_sessions and session not in self.sessions:
            return self.send_error(404)
        journal(line, headers={name.lower(): value for name, value in self.headers.items()})
        self.send_response(200 if "id" in message and "method" in message else 202)
        if has_sessions:
            self.send_header("Mcp-Session-Id", session)
        self.send_header("Content-Type", self.content_type)
        self.end_headers()
        try:
            return handle(message, self.send_message)
        except (HangUp, ConnectionError):
            return None

    def send_message(self, message):
        if self.content_type.startswith("text/event-stream"):
            message = "".join(f"data: {line}\n" for line in message.split("\n")) + "\n"
        self.wfile.write(message.encode())

    def do_GET(self):
        self.send_error(405)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    if "--port" not in sys.argv:
        serve_stdio()
    else:
        ThreadingHTTPServer.request_queue_size = 256
        server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[-1])), Handler)
        if certificate := setting("certificate"):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        print(f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}/mcp", flush=True)
        server.serve_forever()
