"""LlamaIndex: a `Context` is a run, and a call that waits for a person waits for a `HumanResponseEvent`."""

import functools
import inspect
import itertools
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar, cast

from llama_index.core.tools import AsyncBaseTool, ToolMetadata, ToolOutput
from workflows import Context
from workflows.context.state_store import DictState
from workflows.events import HumanResponseEvent, InputRequiredEvent
from workflows.runtime.types.results import StepWorkerStateContextVar

from . import _adapting
from ._actions import Json, Tool
from ._errors import OutcomeUnknown, Waiting
from ._gate import Gate
from ._steps import Step

__all__ = ["Paused", "governed", "tools"]

F = TypeVar("F", bound=Callable[..., Any])
RUN, CONTEXT = "sayso_run", "sayso_context"


class Paused(InputRequiredEvent):
    """On the event stream. Any `HumanResponseEvent` makes the call again, and approves nothing."""

    id: str | None
    state: str
    """`waiting`; or from an agent's tool `unknown`, since an agent hands every exception to its model."""
    rules: list[str]
    expires: str | None
    prefix: str


def tools(gate: Gate) -> list[AsyncBaseTool]:
    """For `FunctionAgent`, `ReActAgent` or `AgentWorkflow`."""
    return [_Tool(gate, tool) for tool in gate.tools()]


def governed(step: F) -> F:
    """For an async step that calls a gate or a governed function itself. It goes below `@step`."""
    if not inspect.iscoroutinefunction(step):
        raise TypeError(f"only an async step can pause; write `async def {step.__name__}`")

    @functools.wraps(step)
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        async with _in_step(pauses_on=(Waiting,)):
            return await step(*args, **kwargs)

    return cast(F, wrapper)


class _Tool(AsyncBaseTool):
    def __init__(self, gate: Gate, tool: Tool) -> None:
        self._gate, self._tool = gate, tool
        self._metadata = ToolMetadata(tool.description, _adapting.name_of(tool), _adapting.model_of(tool))

    @property
    def metadata(self) -> ToolMetadata:
        return self._metadata

    def call(self, /, **args: Any) -> ToolOutput:  # type: ignore[override]
        return self._output(args, _adapting.answer(self._gate, self._tool, args))

    async def acall(self, /, **args: Any) -> ToolOutput:  # type: ignore[override]
        worker = StepWorkerStateContextVar.get(None)
        # In a step of the user's own, it is that step which pauses.
        if worker is None or worker.state.step_name != "call_tool":
            return self._output(args, await _adapting.aanswer(self._gate, self._tool, args))
        async with _in_step(pauses_on=(Waiting, OutcomeUnknown)):
            return self._output(args, await _adapting.aanswer(self._gate, self._tool, args))

    def _output(self, args: Json, answer: _adapting.Answer) -> ToolOutput:
        name, text = self._metadata.get_name(), answer.text
        return ToolOutput(
            tool_name=name, content=text, raw_input=args, raw_output=text, is_error=answer.is_error
        )


@asynccontextmanager
async def _in_step(pauses_on: tuple[type[Waiting | OutcomeUnknown], ...]) -> AsyncIterator[None]:
    context, worker = Context.get_step_context(), StepWorkerStateContextVar.get()
    name = await _name_of(context)
    # Typed state may have no room for a name. The step's event is saved with the context too, and has.
    run, anchor = (
        await context.store.get(RUN, name),
        name or worker.event._data.setdefault(CONTEXT, uuid.uuid4().hex),
    )
    step = Step(run, f"{anchor} {worker.state.step_name} {worker.state.work_item_id}")

    async def wait(number: int, event: Paused | None = None) -> None:
        await context.wait_for_event(HumanResponseEvent, event, f"sayso {step.name} {number}", timeout=None)

    # A waiter is forgotten only if the execution that completes the step has taken its event.
    known = {waiter.waiter_id for waiter in worker.state.collected_waiters}
    pauses = next(number for number in itertools.count() if f"sayso {step.name} {number}" not in known)
    for number in range(pauses):
        await wait(number)
    try:
        with step.entered():
            yield
    except pauses_on as stop:
        await wait(pauses, Paused(**_adapting.pause_of(stop), prefix=str(stop)))


async def _name_of(context: Context) -> str | None:
    """A context has no id of its own that outlives being saved."""
    if not await context.store.get(CONTEXT, None):
        async with context.store.edit_state() as state:
            if (isinstance(state, DictState) or hasattr(state, CONTEXT)) and not getattr(
                state, CONTEXT, None
            ):
                setattr(state, CONTEXT, f"context-{uuid.uuid4().hex}")
    return cast(str | None, await context.store.get(CONTEXT, None))
