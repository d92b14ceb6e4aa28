"""CrewAI: a flow is a run, and a call that waits for a person pauses it as human feedback does."""

import asyncio
import copy
import inspect
from collections.abc import Callable
from typing import Any

import pydantic
from crewai.flow import flow as flows
from crewai.flow.async_feedback import HumanFeedbackPending, PendingFeedbackContext
from crewai.flow.flow_context import current_flow_id
from crewai.flow.human_feedback import HumanFeedbackResult
from crewai.flow.types import FlowMethodName
from crewai.tools import BaseTool
from crewai.tools.tool_failure import ToolFailure, ToolFailurePolicy
from crewai.utilities.crew.crew_context import get_crew_context

from . import _adapting, _steps, _turns
from ._actions import Json, Tool
from ._errors import OutcomeUnknown, Waiting
from ._gate import Gate

__all__ = ["Flow", "tools"]

PROGRESS = "sayso_progress"


def tools(gate: Gate) -> list[BaseTool]:
    """For an `Agent`."""
    return [_tool(gate, tool) for tool in gate.tools()]


def _never(*call: Any) -> bool:
    return False


def _tool(gate: Gate, tool: Tool) -> BaseTool:
    class Governed(BaseTool):
        def _run(self, /, **args: Any) -> str | ToolFailure:
            step = _steps.current.get()
            try:
                return _adapting.answer(gate, tool, args).text
            except (Waiting, OutcomeUnknown) as stop:
                if step:
                    step.halt(stop)
                elif isinstance(stop, Waiting):
                    return str(stop)
                # This ends the crew. An exception would be retried, and then go to the model.
                return ToolFailure(message=str(stop), code=type(stop).__name__, details={"id": stop.id})

    return Governed(
        name=_adapting.name_of(tool),
        description=tool.description,
        args_schema=_adapting.model_of(tool),
        # An answer from CrewAI's cache would be one that sayso never gave.
        cache_function=_never,
        tool_failure_policy=ToolFailurePolicy.RAISE,
    )


def _no_progress() -> Json:
    return {"kickoff": _steps.unique(), "ended": {}, "begun": {}}


class Flow(flows.Flow[flows.T]):
    """CrewAI's own resumes after the paused method. This one runs that method again."""

    # Saved with a pause: a name for this kickoff, how often each method has ended, and the input of those
    # that have begun and not ended.
    _progress: Json = pydantic.PrivateAttr(default_factory=_no_progress)

    async def kickoff_async(self, inputs: Json | None = None, *args: Any, **kwargs: Any) -> Any:
        self._progress = _no_progress()
        # An agent's executor is a flow too, so this also sees one that an agent's tool starts.
        is_outermost = current_flow_id.get() is None and get_crew_context() is None
        words = getattr(self, "_pending_user_message", None) or (inputs or {}).get("user_message")
        with _turns.Turn(words if is_outermost else None).entered():
            return await super().kickoff_async(inputs, *args, **kwargs)

    async def _execute_method(
        self, method_name: FlowMethodName, method: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> tuple[Any, str | None]:
        progress = self._progress
        turn = progress["ended"].get(method_name, 0)
        step = _steps.Step(self.flow_id, f"{progress['kickoff']} {method_name} {turn}")

        async def governed(*args: Any, **kwargs: Any) -> Any:
            progress["begun"][method_name] = next(iter(args), None)
            try:
                with _turns.WORDLESS.entered(), step.entered():
                    is_async = inspect.iscoroutinefunction(method)
                    result = (
                        method(*args, **kwargs)
                        if is_async
                        else await asyncio.to_thread(method, *args, **kwargs)
                    )
                    result = await result if inspect.iscoroutine(result) else result
            except Waiting as stop:
                # Of parallel methods CrewAI saves only the first pause, so that names them all.
                details, flow = _adapting.pause_of(stop), f"{type(self).__module__}.{type(self).__name__}"
                metadata = details | {PROGRESS: progress}
                pending = PendingFeedbackContext(
                    self.flow_id, flow, method_name, None, str(stop), metadata=metadata
                )
                raise HumanFeedbackPending(pending, details) from stop
            progress["begun"].pop(method_name, None)
            progress["ended"][method_name] = progress["ended"].get(method_name, 0) + 1
            return result

        return await super()._execute_method(method_name, governed, *args, **kwargs)

    async def _execute_listeners(
        self, trigger_method: FlowMethodName, result: Any, triggering_event_id: str | None = None
    ) -> None:
        if not (isinstance(result, HumanFeedbackResult) and PROGRESS in result.metadata):
            return await super()._execute_listeners(trigger_method, result, triggering_event_id)
        # The resume has just taken its feedback for the method's output.
        self._method_outputs.pop()
        self.human_feedback_history.pop()
        self.last_human_feedback = self.human_feedback_history[-1] if self.human_feedback_history else None
        self._completed_methods.discard(trigger_method)
        self._progress = copy.deepcopy(result.metadata[PROGRESS])
        begun = self._progress["begun"].items()
        await asyncio.gather(*[self._run_again(FlowMethodName(name), saved) for name, saved in begun])
        return None

    async def _run_again(self, name: FlowMethodName, saved: Any) -> None:
        if name in self._start_method_names():
            return await self._execute_start_method(name)
        # The input was saved as JSON.
        parameters = inspect.signature(self._methods[name], eval_str=True).parameters.values()
        kind = next((it.annotation for it in parameters if it.name != "self"), inspect.Parameter.empty)
        if kind is not inspect.Parameter.empty:
            saved = pydantic.TypeAdapter(kind).validate_python(saved)
        result, event = await self._execute_single_listener(name, saved)
        if self._is_router(name) and result is not None:
            await self._execute_listeners(
                FlowMethodName(str(getattr(result, "value", result))), result, event
            )
        return None
