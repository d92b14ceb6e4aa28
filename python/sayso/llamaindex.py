"""LlamaIndex: a `Context` is a run, and a call that waits for a person waits for a `HumanResponseEvent`."""

import asyncio
import functools
import inspect
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from llama_index.core.llms import ChatMessage
from llama_index.core.tools import AsyncBaseTool, ToolMetadata, ToolOutput
from llama_index_instrumentation import get_dispatcher
from llama_index_instrumentation.span_handlers import NullSpanHandler
from workflows import Context, Workflow
from workflows.context.state_store import DictState
from workflows.events import Event, HumanResponseEvent, InputRequiredEvent
from workflows.runtime.types.results import StepWorkerStateContextVar

from . import _adapting, _steps, _turns
from ._actions import Json, Tool
from ._errors import OutcomeUnknown, Waiting
from ._gate import Gate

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
        worker, outer = StepWorkerStateContextVar.get(None), _steps.current.get()
        is_agents = worker is not None and worker.state.step_name == "call_tool"
        try:
            async with (
                _in_step(pauses_on=(Waiting, OutcomeUnknown)) if is_agents and not outer else nullcontext()
            ):
                return self._output(args, await _adapting.aanswer(self._gate, self._tool, args))
        except (Waiting, OutcomeUnknown) as stop:
            # The agent runs in a governed step, whose stream is the one that the host reads.
            if is_agents and outer:
                outer.halt(stop)
            raise

    def _output(self, args: Json, answer: _adapting.Answer) -> ToolOutput:
        name, text = self._metadata.get_name(), answer.text
        return ToolOutput(
            tool_name=name, content=text, raw_input=args, raw_output=text, is_error=answer.is_error
        )


class _Listener(NullSpanHandler):
    """Reads the outermost workflow's `user_msg` as it starts, in the task that its steps descend from."""

    def span_enter(
        self,
        id_: str,
        bound_args: inspect.BoundArguments,
        instance: Any = None,
        parent_id: str | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        is_run = isinstance(instance, Workflow) and "init_state" in bound_args.arguments
        if is_run and _turns.current.get() is None:
            is_outermost = parent_id is None and StepWorkerStateContextVar.get(None) is None
            message = getattr(bound_args.arguments.get("start_event"), "user_msg", None)
            if isinstance(message, ChatMessage) and message.role == "user":
                message = message.content
            _turns.current.set(_turns.Turn(message if is_outermost else None))


get_dispatcher().add_span_handler(_Listener())


class Never(Event):
    """A second delivery of a step's event waits for this, so that what follows the step happens once."""


@dataclass
class _Memory:
    """Of one context, while it is in this process."""

    anchor: str = field(default_factory=_steps.unique)
    turns: dict[str, asyncio.Lock] = field(default_factory=dict)
    ended: set[str] = field(default_factory=set)


_memories: WeakKeyDictionary[Any, _Memory] = WeakKeyDictionary()


@asynccontextmanager
async def _in_step(pauses_on: tuple[type[Waiting | OutcomeUnknown], ...]) -> AsyncIterator[None]:
    context, worker = Context.get_step_context(), StepWorkerStateContextVar.get()
    memory, item = (
        _memories.setdefault(context.store, _Memory()),
        f"{worker.state.step_name} {worker.state.work_item_id}",
    )
    # The step's event is saved with the context. So a context that is restored in mid-step goes on under the
    # same names, and one that is restored for a new turn does not.
    noted = worker.event._data.setdefault(CONTEXT, {})
    memory.anchor = noted.setdefault(item, memory.anchor)
    run = await context.store.get(RUN, None) or await _name_of(context)
    step = _steps.Step(run, f"{noted.get(item, memory.anchor)} {item}")

    async def wait(number: int, event: Paused | None = None) -> None:
        await context.wait_for_event(HumanResponseEvent, event, f"sayso {item} {number}", timeout=None)

    known = {waiter.waiter_id for waiter in worker.state.collected_waiters}
    pauses = next(number for number in itertools.count() if f"sayso {item} {number}" not in known)
    # Each response wakes every waiter, also one that an earlier response has woken.
    async with memory.turns.setdefault(item, asyncio.Lock()) if pauses else nullcontext():
        if item in memory.ended:
            await context.wait_for_event(Never, waiter_id=f"sayso {item}", timeout=None)
        # A waiter is forgotten only if the execution that completes the step has taken its event.
        for number in range(pauses):
            await wait(number)
        try:
            with step.entered():
                yield
        except pauses_on as stop:
            await wait(pauses, Paused(**_adapting.pause_of(stop), prefix=str(stop)))
        memory.ended.update([item] if pauses else [])
    noted.pop(item, None)
    if not noted:
        worker.event._data.pop(CONTEXT, None)


async def _name_of(context: Context) -> str | None:
    """A context has no id of its own that outlives being saved. None if its state has no room for one."""
    if not await context.store.get(CONTEXT, None):
        async with context.store.edit_state() as state:
            has_room = isinstance(state, DictState) or hasattr(state, CONTEXT)
            if has_room and not getattr(state, CONTEXT, None):
                setattr(state, CONTEXT, f"context-{_steps.unique()}")
    return cast(str | None, await context.store.get(CONTEXT, None))
