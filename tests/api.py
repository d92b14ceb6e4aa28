"""A client of the HTTP API, and a shop that takes payments through it."""

from concurrent.futures import ThreadPoolExecutor

import httpx
from clients import PATIENCE
from project import PERMIT_ALL, eventually, tool

PERMIT_AND_REVIEW = (
    PERMIT_ALL
    + """@id("ana-decides")
    permit (principal == Approver::"ana", action in [Action::"approve", Action::"reconcile"], resource);
"""
)
ALWAYS_ASK = (
    PERMIT_AND_REVIEW
    + '@id("ask") forbid (principal, action in Action::"write", resource) unless { context.approved };'
)
KEY = "sayso/idempotency-key"


def together(jobs):
    """Runs each function in a thread of its own, and returns their results in order."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: job(), jobs))


def expect(response, status, **fields):
    """Checks a response's status and those fields of its body, and returns the body."""
    assert response.status_code == status, response.text
    body = response.json()
    assert {name: body.get(name) for name in fields} == fields, body
    return body


class Api:
    def __init__(self, served, token):
        self.token, headers = token, {"Authorization": f"Bearer {token}"}
        # Loading the system's roots is slow, and this is plain HTTP.
        self.http = httpx.Client(
            base_url=f"{served.url}/v1", headers=headers, timeout=2 * PATIENCE, trust_env=False, verify=False
        )

    def propose(self, tool, args, key=None, run=None, wait=None, **more):
        headers = {name: value for name, value in [("Idempotency-Key", key), ("Sayso-Run", run)] if value}
        body, params = {"tool": tool, "args": args, **more}, {"wait": wait} if wait else {}
        return self.http.post("actions", json=body, headers=headers, params=params)

    def pay(self, order="a", key=None, run=None, wait=None, **args):
        return self.propose("shop.pay", {"order": order, **args}, key, run, wait)

    def get(self, id, **params):
        return self.http.get(f"actions/{id}", params=params)

    def state(self, id):
        return expect(self.get(id), 200)["state"]

    def post(self, id, act, **body):
        return self.http.post(f"actions/{id}/{act}", json=body)


class Shop:
    """An applied project whose write, `shop.pay`, has the order as its resource.

    `pay` holds more keys for that tool's table, and `config` more tables.
    """

    def __init__(
        self, project, does="echo", pay="", config="", policy=PERMIT_AND_REVIEW, http=False, server=""
    ):
        self.project, self.gate = project, project.home / "gate"
        self.mock = project.mock(self._tools(does), name="shop", http=http)
        project.apply(
            f'hold = "0s"\nnotify = []\n{self.mock.toml}{server}\n[tools."shop.look"]\neffect = "read"\n'
            f'[tools."shop.pay"]\nresource = "{{order}}"\n{pay}\n{config}',
            policy,
        )

    @staticmethod
    def _tools(does):
        texts = dict.fromkeys(["order", "note", "until", "request_id"], "string")
        arguments = texts | {"amount": "number", "lines": "array"}
        parts = {"type": "array", "items": {"type": "number"}}
        return [tool("pay", does, ["order"], **arguments, parts=parts), tool("look")]

    def behave(self, does):
        self.mock.update(tools=self._tools(does))

    def api(self, *holder, served=None):
        """By default as the caller `agent`, on a gateway that all such clients share."""
        if not served:
            served = self.served = getattr(self, "served", None) or self.project.serve()
        return Api(served, self.project.token(*holder or ["--caller", "agent"]))

    def ana(self):
        return self.api("--approver", "ana")

    def held(self, **args):
        """The arguments of a payment that the shop answers only after `release`."""
        return {"order": "a", "until": str(self.gate), **args}

    def release(self):
        self.gate.touch()

    def payments(self):
        calls = (message["params"] for message in self.mock.received("tools/call"))
        return [call["arguments"] for call in calls if call["name"] == "pay"]

    def await_payments(self, count=1):
        """Returns the id of the last action that was allowed."""
        eventually(lambda: len(self.payments()) == count)
        return [it["id"] for it in self.project.log() if it["verdict"] == "allow"][-1]

    def states(self, id):
        """Each state that the log gives that action after it started."""
        records = (it for it in self.project.json("log") if it["kind"] in ("outcome", "reconcile"))
        return [it["state"] for it in records if it["id"] == id and "state" in it]

    def reconcile(self, id, finding, **options):
        env = self.project.env | {"SAYSO_TOKEN": self.project.token("--approver", "ana")}
        return self.project.run("reconcile", id, finding, env=env, **options)
