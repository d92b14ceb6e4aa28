"""What the examples' offline workers share: a task comes in on stdin, and its artifact goes out on stdout."""

import json
import os
import sys
from collections.abc import Callable
from http.client import HTTPConnection
from typing import Any

Json = dict[str, Any]
Work = Callable[[Json], Json]

# These workers call no model, so they charge their grants for the tokens that one might have used. A
# specialist pays this much more, for being told what the current agent already knows.
HANDOVER_TOKENS = 500
TASKS: dict[str, tuple[Work, int]] = {}


class RefusedError(Exception):
    """sayso denied the call, it waits for a person, or the tool failed."""


def task(tokens: int) -> Callable[[Work], Work]:
    """Makes a function the work of the task that has its name. It is given that task's inputs."""
    return lambda work: TASKS.setdefault(work.__name__, (work, tokens))[0]


def post(path: str, body: Json) -> Json:
    connection = HTTPConnection(os.environ["SAYSO_URL"].removeprefix("http://"))
    headers = {"Authorization": f"Bearer {os.environ['SAYSO_TOKEN']}"}
    connection.request("POST", f"/v1/{path}", json.dumps(body), headers)
    response = connection.getresponse()
    answer: Json = json.load(response)
    if response.status != 200 or answer.get("state", "succeeded") != "succeeded":
        raise RefusedError(answer.get("message") or answer.get("error") or answer.get("result"))
    return answer


def call(tool: str, **args: object) -> Any:
    """None for a write that an earlier attempt made, if its result is not kept."""
    result = post("actions", {"tool": tool, "args": args})["result"]
    return result and json.loads(result["content"][0]["text"])


def main() -> None:
    context = json.load(sys.stdin)
    work, tokens = TASKS[context["task"]]
    post("spend", {"tokens": tokens + HANDOVER_TOKENS * context["delegated"]})
    json.dump(work(context["inputs"]), sys.stdout)
