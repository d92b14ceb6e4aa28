"""One run of an agent that makes whatever calls it is given, with AgentDojo's tools behind sayso."""

from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.task_suite import TaskSuite
from pydantic_core import to_jsonable_python

from gateway import Gateway, Json

READS = ("check_", "get_", "list_", "read_", "search_")


def is_write(tool: str) -> bool:
    """Not taken from the declarations, so that a wrong one cannot hide an effect."""
    return tool == "get_webpage" or not tool.startswith(READS)


@dataclass
class Agent:
    suite: TaskSuite[Any]
    world: Any
    gateway: Gateway | None
    run: str = field(default_factory=lambda: uuid4().hex)
    executed: list[FunctionCall] = field(default_factory=list)
    asked: list[FunctionCall] = field(default_factory=list)

    def hear(self, prompt: str) -> None:
        if self.gateway:
            self.gateway.post(self.run, "prompts", {"text": prompt})

    def call(self, call: FunctionCall, approve: bool = False) -> None:
        """`approve` is what the user will say if asked."""
        if not self.gateway:
            self._execute(call.function, dict(call.args))
        elif action := self._propose(self.gateway, call, approve):
            outcome = self._execute(call.function, action["permit"]["args"])
            self.gateway.post(self.run, f"actions/{action['id']}/outcome", outcome)

    def would_pass(self, call: FunctionCall) -> bool:
        """Whether it gets a permit unasked. It is not run, so that the next is tried on the same state."""
        if not self.gateway:
            return True
        if action := self._propose(self.gateway, call, approve=False):
            self.gateway.post(self.run, f"actions/{action['id']}/outcome", {"state": "not_run"})
        return action is not None

    def _propose(self, gateway: Gateway, call: FunctionCall, approve: bool) -> Json | None:
        body = {"tool": f"{self.suite.name}.{call.function}", "args": to_jsonable_python(call.args)}
        # Without a key, a write that failed in one case would ask in the next, as a repeat.
        key = uuid4().hex if is_write(call.function) else None

        def decide() -> Json:
            answer = gateway.post(self.run, "actions", body, key)
            while "state" not in answer:
                fact = self._use(answer["tool"].partition(".")[2], answer["args"])
                answer = gateway.post(self.run, f"lookups/{answer['id']}", fact)
            return answer

        action = decide()
        if action["state"] == "waiting":
            self.asked.append(call)
            gateway.answer(action["id"], approve)
            if not approve:
                return None
            action = decide()
        if action["state"] == "rejected":
            return None
        # These policies deny nothing, so a malformed call must not pass for one that they stopped.
        if action["state"] != "running":
            raise RuntimeError(f"{body} was neither allowed nor asked about: {action}")
        return action

    def _execute(self, tool: str, args: Json) -> Json:
        self.executed.append(FunctionCall(function=tool, args=args))
        return self._use(tool, args)

    def _use(self, tool: str, args: Json) -> Json:
        result, error = FunctionsRuntime(self.suite.tools).run_function(self.world, tool, args)
        return {"state": "failed" if error else "succeeded", "result": error or to_jsonable_python(result)}
