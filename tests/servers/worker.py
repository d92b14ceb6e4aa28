"""A command worker whose instructions are Python. Whatever they leave in `result` is its output."""

import http.client
import json
import os
import sys

context = json.load(sys.stdin)


def api(method, path, body=None, token=os.environ["SAYSO_TOKEN"]):
    connection = http.client.HTTPConnection(os.environ["SAYSO_URL"].removeprefix("http://"))
    connection.request(method, path, body and json.dumps(body), {"Authorization": f"Bearer {token}"})
    return json.load(connection.getresponse())


def call(tool, **args):
    return api("POST", "/v1/actions", {"tool": f"shop.{tool}", "args": args})


def spend(**amounts):
    return api("POST", "/v1/spend", amounts)


def report(**findings):
    """Tells the test, which finds it at the tool."""
    assert call("report", task=context["task"], **findings)["state"] == "succeeded"


scope = globals() | {"inputs": context["inputs"], "result": {"ok": True}}
exec(context["instructions"], scope)
print(scope["result"] if isinstance(scope["result"], str) else json.dumps(scope["result"]))
