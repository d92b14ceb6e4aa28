"""What the adapters' tests share. Each with_*.py offers these:

`workflow(node, folder, thread, retries)` runs a function as a workflow's one step.
`agent(gate, model_url, folder)` runs the framework's own agent on the gate's tools, where it can pause.
`run_agent(gate, model_url)` runs one inside a step.
`chat(gate, model_url, words)` is a user's turn with an agent, whose plain tool `helper` runs another.
The first two return a result or a `Pause`. A resume starts from what was saved, with new objects.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass

from provider import completion


@dataclass
class Pause:
    id: str
    resume: Callable
    state: str = "waiting"


POLICY = """
permit (principal, action in Action::"app", resource);
@id("too-much") @reason("Refunds stop at 1000.") forbid (principal, action == Action::"app.refund", resource)
when { context.args.cents > 1000 };
@id("needs-a-person") forbid (principal, action == Action::"app.refund", resource)
when { context.args.cents > 100 } unless { context.approved };
"""


class Shop:
    def __init__(self, start):
        self.gate, self.refunds, self.reads = start('[tools."app.balance"]\neffect = "read"', POLICY), [], 0

        @self.gate.tool("app.refund", fails=KeyError)
        def refund(cents: int, config: str = "") -> str:
            """Pays money back."""
            self.refunds.append(cents)
            if cents == 13:
                raise ConnectionError("password=hunter2")
            if cents == 14:
                raise KeyError("no such order")
            return f"refunded {cents}"

        @self.gate.tool("app.balance")
        def balance() -> int:
            self.reads += 1
            return self.reads

        self.refund, self.balance = refund, balance


def model_that_calls(provider, *calls):
    """It makes each call in turn, and then answers with all that it was told."""

    def answer(request):
        told = [message["content"] for message in request["messages"] if message["role"] == "tool"]
        if len(told) >= len(calls):
            return completion(json.dumps(told))
        (name, args), names = calls[len(told)], [it["function"]["name"] for it in request["tools"]]
        return completion(None, (next(it for it in names if it.endswith(name)), args))

    provider.script = [answer]
