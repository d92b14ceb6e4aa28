"""What the tests of facts, the membrane and replay share: a cloud whose answers a test sets."""

import json

from api import Api
from clients import grounds_of, ran
from project import PERMIT_ALL, tool

WEB = {"id": "i-0123abcd", "service": "web", "replicas": 2, "cpu": 93.5, "owner": "pat@example.test"}
DB = {"id": "i-4567ef01", "service": "db", "replicas": 1, "cpu": 15, "owner": "sam@example.test"}
FACT = 'facts.instance = { tool = "cloud.describe", args = { id = "{id}" } }'
LOCK = 'lock = "{facts.instance.service}"'
MASK = 'mask = { "$.id" = "instance", "$.owner" = "email" }'
HANDLE = 'args.id = { handle = "instance" }'
KEEP_ONE = """
@id("keep-one") forbid (principal, action == Action::"cloud.terminate", resource)
when { context.facts.instance.replicas <= 1 };
"""
ANA = 'permit (principal == Approver::"ana", action in [Action::"approve", Action::"reconcile"], resource);'
ASK = f"""
@id("ask") forbid (principal, action in Action::"write", resource) unless {{ context.approved }};
{ANA}
"""


def text(value, **more):
    """An answer in one text block, which is JSON unless `value` is a string."""
    words = value if isinstance(value, str) else json.dumps(value)
    return {"result": {"content": [{"type": "text", "text": words}], **more}}


def structured(value):
    return text(value, structuredContent=value)


def claim(fact, op, value):
    return {"fact": fact, "op": op, "value": value}


class Fleet:
    """`describe` and `list` are reads that say what they are told to. `terminate` and `tag` echo."""

    def __init__(self, project, output=None, does="echo", http=False, **spec):
        self.project, self.output, self.says = project, output, {}
        self.mock = project.mock(self._tools(does), "cloud", http, **spec)
        self.say("describe", **{it["id"]: text(it) for it in (WEB, DB)})
        self.say("list", **{"*": structured({"all": [WEB, DB]})})

    def _tools(self, does):
        texts = dict.fromkeys(["id", "note", "until"], "string")
        describe = tool("describe", "say", ["id"], **texts) | (
            {"outputSchema": self.output} if self.output else {}
        )
        options = {"type": "object", "properties": {"owners": {"type": "array", "items": {"type": "string"}}}}
        writes = [tool("terminate", does, ["id"], **texts), tool("tag", "echo", **texts, options=options)]
        return [describe, tool("list", "say", **texts), *writes]

    def behave(self, does):
        self.mock.update(tools=self._tools(does))

    def say(self, name, **answers):
        self.says[name] = self.says.get(name, {}) | answers
        self.mock.update(says=self.says)

    def describe(self, instance, **changes):
        self.say("describe", **{instance["id"]: text(instance | changes)})

    def write(self, terminate=FACT, policy=PERMIT_ALL + KEEP_ONE, describe="", more="", server=""):
        self.project.write(
            f'hold = "0s"\nnotify = []\n{self.mock.toml}{server}\n'
            f'[tools."cloud.describe"]\neffect = "read"\n{describe}\n'
            f'[tools."cloud.terminate"]\nresource = "{{id}}"\n{terminate}\n'
            f'[tools."cloud.l*"]\neffect = "read"\n{more}',
            policy,
        )

    def apply(self, *args, **options):
        self.write(*args, **options)
        self.project.run("apply")
        return self

    def calls(self, name):
        sent = (message["params"] for message in self.mock.received("tools/call"))
        return [call["arguments"] for call in sent if call["name"] == name]

    def attempt(self, client, id=WEB["id"], meta=None, **args):
        """Tries to terminate, and says what came of it at the tool: "ran", "ask", or why it was denied."""
        before = len(self.calls("terminate"))
        response = client.call("terminate", {"id": id, **args}, _meta=meta or {})
        assert len(self.calls("terminate")) - before == int(ran(response)), response
        if ran(response):
            return "ran"
        grounds = grounds_of(response)
        return "ask" if grounds["verdict"] == "ask" else grounds["reason"]

    def api(self, *holder):
        self.served = getattr(self, "served", None) or self.project.serve()
        return Api(self.served, self.project.token(*holder or ["--caller", "agent"]))

    def as_ana(self, *args, **options):
        env = self.project.env | {"SAYSO_TOKEN": self.project.token("--approver", "ana")}
        return self.project.run(*args, env=env, **options)

    def last(self):
        return self.project.log()[-1]
