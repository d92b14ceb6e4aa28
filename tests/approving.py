"""What the tests of approvals share: approvers, and a refund that needs a person."""

import json
import time
from datetime import datetime

from clients import grounds_of
from project import eventually, tool

REFUND = {"order": "A-1", "cents": 500}
ASKS = """
@id("agents-pay") permit (principal, action in Action::"pay", resource);
@id("refunds-need-a-person") forbid (principal, action == Action::"pay.refund", resource)
unless { context.approved };
"""
LEADS_APPROVE = (
    '@id("leads-approve") permit (principal in Role::"leads", action == Action::"approve", resource);\n'
)
POLICY = ASKS + LEADS_APPROVE


class Approvers:
    """People at the command line, each with a token that is made when first needed."""

    def __init__(self, project):
        self.project, self.tokens = project, {}

    def token(self, name):
        if name not in self.tokens:
            self.tokens[name] = self.project.token("--approver", name)
        return self.tokens[name]

    def run(self, name, *args, status=0):
        return self.project.run(
            *args, env=self.project.env | {"SAYSO_TOKEN": self.token(name)}, status=status
        )

    def decide(self, name, act, id, *more):
        """Returns the action's new state."""
        return json.loads(self.run(name, act, id, *more, "--json").stdout)["state"]


class Shop:
    """A project in which `refund` needs a person and `quote` does not. Ana and Ben are leads."""

    def __init__(self, project, **settings):
        tools = [tool(name, order="string", cents="integer", memo="string") for name in ("refund", "quote")]
        self.project, self.mock, self.people = project, project.mock(tools, "pay"), Approvers(project)
        self.apply(**settings)

    def apply(self, policy=POLICY, hold="0s", top="", refund="", tables=""):
        """`top` is more top-level keys, `refund` more keys of that tool, and `tables` more tables."""
        config = f"""hold = "{hold}"
{top}
{self.mock.toml}
[approvers.ana]
roles = ["leads"]
[approvers.ben]
roles = ["leads"]
[tools."pay.refund"]
resource = "{{order}}"
{refund}
{tables}
"""
        self.project.apply(config, policy)

    def ask(self, client, args=REFUND, reason="missing", **more):
        """Asks for a refund that must wait, and returns the action's id."""
        before = self.mock.effects()
        grounds = grounds_of(client.call("refund", args, **more))
        assert (grounds["verdict"], grounds["reason"]) == ("ask", reason)
        assert self.mock.effects() == before
        return grounds["id"]

    def approve(self, id):
        assert self.people.decide("ana", "approve", id) == "approved"
        return id

    def attempt(self, client, args=REFUND):
        return self.mock.attempt(client, "refund", args)

    def open(self):
        """The state of each action that `sayso approvals` lists."""
        return {action["id"]: action["state"] for action in self.project.json("approvals")}

    def held(self):
        """Waits until one action is open, and returns its id."""
        (id,) = eventually(self.open)
        return id


def wait_past(timestamp):
    end = datetime.fromisoformat(timestamp).timestamp()
    eventually(lambda: time.time() > end)
