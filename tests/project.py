"""A user's project in a temporary folder, driven through the built binary."""

import contextlib
import itertools
import json
import os
import pty
import subprocess
import sys
import time
from pathlib import Path

from clients import PATIENCE, HttpClient, StdioClient, grounds_of, ran

TESTS = Path(__file__).resolve().parent
# The package's tests use its own copy: while one of them builds a wheel, maturin moves cargo's away.
BUILT = it if (it := Path(sys.prefix, "bin/sayso")).exists() else TESTS.parent / "target/debug/sayso"
BINARY = Path(os.environ.get("SAYSO_BINARY", BUILT)).resolve()
NODE = TESTS.parent / ".tools/node/bin/node"
PERMIT_ALL = '@id("all") permit (principal, action, resource);\n'


def tool(name, does="echo", required=(), **properties):
    """A mock's tool. A property is a JSON Schema, or the name of a type. With none, it takes anything."""
    schema = {"type": "object"}
    if properties:
        schema["properties"] = {k: {"type": v} if isinstance(v, str) else v for k, v in properties.items()}
        schema["required"] = list(required)
    return {"name": name, "description": f"The {name} tool.", "inputSchema": schema, "does": does}


def eventually(condition, timeout=PATIENCE):
    """Waits until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


class Mock:
    """See servers/mock.py. `toml` is its table for sayso.toml; more keys can follow it."""

    def __init__(self, project, name, tools, http, spec):
        self.project, self.path, self.spec, self.port = project, project.home / f"{name}.json", spec, 0
        self.command = [sys.executable, "-S", str(TESTS / "servers/mock.py"), str(self.path)]
        self.update(tools=tools)
        self.toml = f"[servers.{name}]\n"
        if http:
            self.toml += f'url = "{self.start()}"\n'
        else:
            self.toml += f"command = {json.dumps(self.command[0])}\nargs = {json.dumps(self.command[1:])}\n"

    def start(self):
        """Starts it over HTTP, on the same port as before."""
        self.process = self.project.spawn([*self.command, "--port", str(self.port)], stdout=subprocess.PIPE)
        url = self.process.stdout.readline().decode().strip()
        self.port = int(url.split(":")[2].split("/")[0])
        return url

    def stop(self):
        self.process.kill()
        self.process.wait()

    def update(self, **spec):
        self.spec |= spec
        self.path.with_suffix(".new").write_text(json.dumps(self.spec))
        self.path.with_suffix(".new").replace(self.path)

    def journal(self):
        """Each entry has the time, the process, the exact line, and over HTTP the headers."""
        path = self.path.with_suffix(".journal")
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def received(self, method):
        messages = (json.loads(entry["line"]) for entry in self.journal())
        return [message for message in messages if message.get("method") == method]

    def effects(self):
        """The arguments of each call that reached the server."""
        return [message["params"]["arguments"] for message in self.received("tools/call")]

    def attempt(self, client, tool, args=None):
        """Makes a call, and says what came of it: "ran", "ask", or the reason for its denial."""
        before = len(self.effects())
        response = client.call(tool, args)
        assert len(self.effects()) - before == int(ran(response)), response
        if ran(response):
            return "ran"
        grounds = grounds_of(response)
        return "ask" if grounds["verdict"] == "ask" else grounds["reason"]


class Disk:
    """See faults.c. A process that is started with `env` has the fault that was last set."""

    def __init__(self, project):
        library, self.control = project.home / "faults.so", project.home / "faults.control"
        self.journal_path = project.home / "faults.journal"
        self.journal_path.touch()
        flags = ["-shared", "-fPIC", "-Wall", "-Werror"]
        subprocess.run(["cc", *flags, "-o", library, TESTS / "faults.c", "-ldl"], check=True)
        self.env = project.env | {
            "LD_PRELOAD": str(library),
            "FAULTS_CONTROL": str(self.control),
            "FAULTS_JOURNAL": str(self.journal_path),
        }

    def set(self, fault, text="", spare=0):
        """A fault in writing hits only the writes that hold `text`, after the first `spare` of them."""
        self.control.with_suffix(".new").write_text(f"{fault} {spare} {text}")
        self.control.with_suffix(".new").replace(self.control)

    def mend(self):
        self.control.unlink()

    def journal(self):
        return [json.loads(line) for line in self.journal_path.read_text().split("\n")[:-1]]

    def saw(self, event):
        return any(entry["event"] == event for entry in self.journal())


class Served:
    def __init__(self, project, process, stderr_path):
        self.project, self.process, self.stderr_path = project, process, stderr_path
        line = process.stdout.readline()
        assert line, self.stderr
        self.url = json.loads(line)["url"]

    @property
    def stderr(self):
        return self.stderr_path.read_text()

    def client(self, caller="agent", revision="2025-11-25", capabilities=None, path="/mcp", token=None):
        token = token or self.project.token("--caller", caller)
        return HttpClient(self.url + path, token, revision, capabilities).greet()


class Project:
    def __init__(self, folder):
        self.home, self.root = folder.resolve() / "home", folder.resolve() / "project"
        self.home.mkdir()
        self.root.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "USER": "tester"}
        self.processes, self.numbers = [], itertools.count()

    def mock(self, tools, name="mock", http=False, **spec):
        return Mock(self, name, tools, http, spec)

    def write(self, config, policy=PERMIT_ALL):
        (self.root / "sayso.toml").write_text(f'policy = "policy.cedar"\n{config}')
        (self.root / "policy.cedar").write_text(policy)

    def apply(self, config, policy=PERMIT_ALL):
        self.write(config, policy)
        return self.run("apply")

    def run(self, *args, status=0, **options):
        """Runs `sayso ARGS` to its end, and checks its exit status."""
        options = {"cwd": self.root, "env": self.env, "stdin": subprocess.DEVNULL, **options}
        done = subprocess.run([BINARY, *map(str, args)], capture_output=True, text=True, **options)
        assert done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def terminal(self, *args, typed="", status=0):
        """Runs `sayso ARGS` on a terminal, and returns all that it showed. A `status` of None is any."""
        ours, theirs = pty.openpty()
        os.write(ours, typed.encode())
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
        process = self.spawn([BINARY, *args], env=self.env | {"TERM": "xterm"}, **streams)
        os.close(theirs)
        shown = b""
        # Linux reports the other side's closing as an error.
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 1 << 16):
                shown += chunk
        os.close(ours)
        assert status in (process.wait(PATIENCE), None), shown
        return shown.decode().replace("\r\n", "\n")

    def json(self, *args, **options):
        return [json.loads(line) for line in self.run(*args, "--json", **options).stdout.split("\n")[:-1]]

    def log(self, kind="decision"):
        return [record for record in self.json("log") if record["kind"] == kind]

    def token(self, *holder):
        return self.run("key", "add", *holder).stdout.strip()

    @property
    def store(self):
        (path,) = self.home.glob(".local/state/sayso/*/store.db")
        return path

    def stored_bytes(self):
        """Every file of the store, so that nothing hides in a journal or a free page."""
        return b"".join(path.read_bytes() for path in self.store.parent.iterdir())

    def spawn(self, command, **options):
        """Starts a process that ends with the test."""
        process = subprocess.Popen(list(map(str, command)), **{"cwd": self.root, "env": self.env, **options})
        self.processes.append(process)
        return process

    def _gateway(self, args, wrapper, options):
        stderr_path = self.home / f"stderr-{next(self.numbers)}"
        with stderr_path.open("w") as stderr:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
            return self.spawn([*wrapper, BINARY, *args], **pipes | options), stderr_path

    def stdio(self, *args, caller="agent", revision="2025-11-25", capabilities=None, wrapper=(), **options):
        """A client of `sayso stdio`. With no revision it sends no `initialize`."""
        gateway = self._gateway(["stdio", "--as", caller, *args], wrapper, options)
        return StdioClient(*gateway, revision, capabilities).greet()

    def serve(self, *args, wrapper=(), **options):
        return Served(
            self, *self._gateway(["serve", "--listen", "127.0.0.1:0", "--json", *args], wrapper, options)
        )

    def connect(self, door, **options):
        """A client through either door: "stdio" or "http"."""
        return self.stdio(**options) if door == "stdio" else self.serve().client(**options)

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
