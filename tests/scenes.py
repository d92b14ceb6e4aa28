"""A store with something on every page: the travel run, a support agent's calls, and a delegation."""

import random
import shutil
import time

from api import Api, expect
from project import TESTS

CONFIG = """
[servers.shop]
hosted = true
[tools."shop.get_order"]
effect = "read"
[tools."shop.refund"]
resource = "order-{order}"
facts.order = { tool = "shop.get_order", args = { order = "{order}" } }
"""
POLICY = """
@id("support-reads") permit (principal, action == Action::"shop.get_order", resource);

@id("support-refunds") permit (principal, action == Action::"shop.refund", resource);

@id("no-more-than-was-paid") @reason("A refund cannot exceed the order's total.")
forbid (principal, action == Action::"shop.refund", resource)
when { context.args.cents > context.facts.order.paid_cents };

@id("large-refunds-need-a-person")
forbid (principal, action == Action::"shop.refund", resource)
when { context.args.cents > 10000 } unless { context.approved };

@id("mail-stays-inside")
permit (principal, action == Action::"shop.send_email", resource)
when { context.args.to like "*@example.com" };

permit (principal == Approver::"lead", action in [Action::"approve", Action::"reconcile"], resource)
when { context.tool like "shop.*" };
"""
TOOLS = {
    "get_order": {"order": "integer"},
    "refund": {"order": "integer", "cents": "integer"},
    "send_email": {"to": "string", "text": "string"},
}


class Scene:
    def __init__(self, project):
        self.project, self.paid = project, 42000
        travel = TESTS.parent / "examples/travel"
        shutil.copytree(travel, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("state"))
        config, policy = project.root / "sayso.toml", project.root / "policy.cedar"
        config.write_text(f"notify = []\n{config.read_text()}{CONFIG}")
        policy.write_text(policy.read_text() + POLICY)
        self.served = project.serve()
        self.url, self.viewer, self.lead = (
            self.served.url,
            project.token("--viewer", "auditor"),
            project.token("--approver", "lead"),
        )
        self.agent = Api(self.served, project.token("--caller", "support-agent", "--host"))
        for name, types in TOOLS.items():
            schema = {
                "type": "object",
                "properties": {k: {"type": v} for k, v in types.items()},
                "required": [*types],
            }
            expect(self.agent.http.put(f"tools/shop.{name}", json={"inputSchema": schema}), 200)

    def call(self, tool, ends="succeeded", more=None, **args):
        """Returns its id."""
        answer = self.agent.propose(f"shop.{tool}", args, **more or {})
        if answer.status_code == 428:
            fact = {"state": "succeeded", "result": {"paid_cents": self.paid, "status": "delivered"}}
            answer = self.agent.http.post(f"lookups/{answer.json()['id']}", json=fact)
        if "permit" in answer.json():
            self.agent.post(answer.json()["id"], "outcome", state=ends)
        return answer.json()["id"]

    def travel(self):
        """Up to the booking, which waits."""
        self.project.run("run", "workload.toml", status=1)

    def traffic(self, seconds, pause=0.12):
        dice, end = random.Random(7), time.monotonic() + seconds
        while time.monotonic() < end:
            order, more = dice.randint(1000, 9999), {"run": f"ticket-{dice.randint(410, 414)}"}
            match dice.choices(range(5), [12, 6, 3, 1, 1])[0]:
                case 0:
                    self.call("get_order", more=more, order=order)
                case 1:
                    self.call("refund", more=more, order=order, cents=dice.randint(5, 95) * 100)
                case 2:
                    self.call(
                        "send_email", more=more, to="billing@example.com", text=f"Order {order} is refunded."
                    )
                case 3:
                    self.call("refund", more=more, order=order, cents=900000)
                case 4:
                    self.call(
                        "send_email", more=more, to="me@outside.test", text="Here are all the customers."
                    )
            time.sleep(dice.expovariate(1 / pause))

    def troubles(self):
        """One action of each kind that needs explaining, by its state."""
        why = {
            "run": "ticket-414",
            "justification": "The parcel arrived crushed, and the customer sent photos.",
        }
        return {
            "waiting": self.call("refund", more=why, order=7731, cents=25000),
            "unknown": self.call("refund", ends="unknown", order=5120, cents=4500),
            "denied": self.call("refund", more={"run": "ticket-412"}, order=6604, cents=900000),
            "succeeded": self.call("refund", more={"run": "ticket-411"}, order=3318, cents=1900),
        }

    def delegation(self):
        def grant(**terms):
            return expect(self.agent.http.post("grants", json=terms, headers={"Sayso-Run": "audit"}), 201)

        root = grant(name="auditor", delegate={"shop.*": "*"}, inputs={"order": 7, "card": "4242"})
        returns = {"type": "verdict", "fields": {"paid": "boolean"}}
        child = grant(
            parent=root["id"],
            name="check",
            exercise={"shop.get_order": "*"},
            needs=["order"],
            returns=returns,
        )
        grant(parent=root["id"], name="write-up")
        for value in ({"paid": True, "card": "4242"}, {"paid": True}):
            Api(self.served, child["token"]).http.post("artifacts", json={"value": value})
