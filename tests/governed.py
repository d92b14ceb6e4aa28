"""A project with a workload, whose workers run the Python that a test gives them."""

import json
import shutil
import subprocess
import sys
import textwrap

from api import PERMIT_AND_REVIEW
from project import BINARY, TESTS, tool

EVERYTHING = {"shop.*": "*"}
ASK_TO_PAY = (
    PERMIT_AND_REVIEW
    + """@id("ask") forbid (principal, action == Action::"shop.pay", resource)
    when { resource.id like "dear*" } unless { context.approved };"""
)
CANARY = "P-SYNTHETIC-0042"


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {toml(it)}" for key, it in value.items()) + " }"
    return "[" + ", ".join(map(toml, value)) + "]" if isinstance(value, list) else json.dumps(value)


def task(code="", **more):
    return {"instructions": textwrap.dedent(code), "returns": "ok", "estimate": 100, **more}


class Governed:
    """`shop.read` has `name` as its resource, and its `passport` is a canary. `shop.pay` has `order`."""

    def __init__(self, project, top="", config="", pay="", does="echo", policy=ASK_TO_PAY):
        self.project, self.gate = project, project.home / "gate"
        paying = tool("pay", does, ["order"], order="string", amount="number", note="string", until="string")
        tools = [tool("read", "say", ["id"], id="string"), paying, tool("look"), tool("report")]
        says = {"passport": CANARY, "*": "plain"}
        says = {
            name: {"result": {"content": [{"type": "text", "text": text}]}} for name, text in says.items()
        }
        self.mock = project.mock(tools, name="shop", says={"read": says})
        project.apply(
            f"""notify = []\nhold = "0s"\n{top}\n{self.mock.toml}
            [tools."shop.look"]\neffect = "read"\n[tools."shop.report"]\neffect = "read"
            [tools."shop.read"]\neffect = "read"\nresource = "{{id}}"
            [tools."shop.pay"]\nresource = "{{order}}"\n{pay}\n{config}""",
            policy,
        )
        shutil.copy(TESTS / "servers/worker.py", project.root)

    def write(self, tasks, grant=None, worker=None, **top):
        worker = {"command": [sys.executable, "-S", "worker.py"], "files": ["worker.py"]} | (worker or {})
        artifacts = {"ok": {"fields": {"ok": "boolean"}}, "text": {"fields": {"text": "string"}}}
        top = {
            "name": "job",
            "caller": "agent",
            "grant": {"exercise": EVERYTHING, "delegate": EVERYTHING} | (grant or {}),
            "workers": {"own": {key: it for key, it in worker.items() if it is not None}},
            "artifacts": artifacts,
        } | top
        lines = [f"{key} = {toml(it)}" for key, it in top.items()]
        lines += ["[tasks]", *(f"{name} = {toml(it)}" for name, it in tasks.items())]
        (self.project.root / "workload.toml").write_text("\n".join(lines) + "\n")
        return self

    def run(self, *args, state="succeeded", **options):
        """Returns the last line."""
        status = int(state != "succeeded")
        *self.events, last = self.project.json(
            "run", "workload.toml", "--show-output", *args, status=status, **options
        )
        assert last["state"] == state, last
        return last

    def start(self, *args, **options):
        return self.project.spawn(
            [BINARY, "run", "workload.toml", "--json", *args], stdout=subprocess.PIPE, **options
        )

    def calls(self, name):
        made = (message["params"] for message in self.mock.received("tools/call"))
        return [call["arguments"] for call in made if call["name"] == name]

    def findings(self, task):
        return {key: it for call in self.calls("report") if call["task"] == task for key, it in call.items()}

    def as_ana(self, *args):
        env = self.project.env | {"SAYSO_TOKEN": self.project.token("--approver", "ana")}
        return self.project.run(*args, env=env)

    def states(self, task):
        return [it["state"] for it in self.project.log("task") if it["task"] == task]

    def routes(self, task):
        return [it for it in self.project.log("route") if it["task"] == task]


def awaited(report):
    """The one call that a run waits for."""
    ((call,),) = [task["calls"] for task in report["waiting"]]
    return call


def failure(report):
    (failed,) = report["failed"]
    return failed["reason"]


def losses(route):
    return {it["how"]: it["lost"] and it["lost"]["reason"] for it in route["candidates"]}
