"""LangGraph: a thread is a run, and a call that waits for a person is an `interrupt`."""

import asyncio
import functools
import inspect
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, ToolException
from langchain_core.tracers.context import register_configure_hook
from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_SEND,
    RESUME,
)
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import get_runtime
from langgraph.types import interrupt

from . import _adapting, _errors, _steps, _turns
from ._actions import Json, Tool
from ._gate import Gate

__all__ = ["governed", "tools"]

F = TypeVar("F", bound=Callable[..., Any])
# In a node's list of resume values, what follows this answers our own interrupt.
OURS = "sayso: waiting"
BRANCHES = ("fork", "update")
SAVE_SECONDS = 2

_task: ContextVar[object] = ContextVar("sayso_task", default=None)
_executions: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


class OutcomeUnknown(_errors.OutcomeUnknown, GraphBubbleUp):
    """LangGraph neither retries one of these nor hands it to the model."""


def tools(gate: Gate) -> list[BaseTool]:
    """For `ToolNode`, `create_agent` or `bind_tools`."""
    return [
        _Tool(
            name=_adapting.name_of(tool),
            description=tool.description,
            args_schema=_adapting.schema_of(tool),
            handle_tool_error=True,
            gate=gate,
            tool=tool,
        )
        for tool in gate.tools()
    ]


def governed(node: F) -> F:
    """For a node that calls a gate or a governed function itself."""

    @functools.wraps(node)
    def blocking(*args: Any, **kwargs: Any) -> Any:
        with _in_node(_place()):
            return node(*args, **kwargs)

    @functools.wraps(node)
    async def awaitable(*args: Any, **kwargs: Any) -> Any:
        with _in_node(await asyncio.to_thread(_place)):
            return await node(*args, **kwargs)

    return cast(F, awaitable if inspect.iscoroutinefunction(node) else blocking)


class _Tool(BaseTool):
    gate: Gate
    tool: Tool

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[tuple[Any, ...], Json]:
        """As keywords, LangChain would take an argument named `config` for its own."""
        return (self._parse_input(tool_input, tool_call_id),), {}

    def _run(self, args: Json) -> str:
        with _in_node(_place()):
            return _content(_adapting.answer(self.gate, self.tool, args))

    async def _arun(self, args: Json) -> str:
        with _in_node(await asyncio.to_thread(_place)):
            return _content(await _adapting.aanswer(self.gate, self.tool, args))


def _content(answer: _adapting.Answer) -> str:
    if answer.is_error:
        raise ToolException(answer.text)
    return answer.text


@contextmanager
def _in_node(place: str) -> Iterator[None]:
    config, outer = ensure_config()["configurable"], _steps.current.get()
    # One object for all of a task's threads and attempts, and for no other's.
    task = CONFIG_KEY_SCRATCHPAD in config and config[CONFIG_KEY_SCRATCHPAD].get_null_resume
    if not task or _task.get() is task:
        yield
        return
    if outer:
        # A graph that a governed node runs gets new ids when that node is retried.
        metadata = ensure_config()["metadata"]
        nodes = re.findall(r"([^|]+):", metadata["langgraph_checkpoint_ns"])
        step = outer.within(f"{nodes} {metadata['langgraph_step']} {metadata['langgraph_path']}")
    else:
        attempt = getattr(get_runtime().execution_info, "node_attempt", 1)
        step = _steps.Step(
            config.get("thread_id"), place, f"{_executions.setdefault(task, _steps.unique())}-{attempt}"
        )
    scratchpad, send, token = config[CONFIG_KEY_SCRATCHPAD], config[CONFIG_KEY_SEND], _task.set(task)
    # Resume values go to a node's interrupts in turn, so ours would otherwise answer the node's own next one.
    ours = [at for at, value in enumerate(scratchpad.resume) if isinstance(value, str) and value == OURS]
    if ours:
        del scratchpad.resume[ours[0] :]
        scratchpad.get_null_resume(True)
        send([(RESUME, scratchpad.resume)])
    try:
        with _turn().entered(), step.entered():
            yield
    except _errors.Waiting as waiting:
        scratchpad.resume.append(OURS)
        while True:
            interrupt(_adapting.pause_of(waiting))
    except _errors.OutcomeUnknown as unknown:
        raise OutcomeUnknown(str(unknown), unknown.action) from unknown
    finally:
        _task.reset(token)


class _Listener(BaseCallbackHandler):
    """Reads the outermost graph's input as it starts. Later, a node may have rewritten it in place."""

    run_inline = ignore_llm = ignore_chat_model = ignore_retriever = ignore_agent = ignore_custom_event = True
    turn: _turns.Turn | None = None

    @classmethod
    def get(cls) -> "_Listener":
        """In place of a context variable's. LangChain adds the new one only where none is inherited."""
        return cls()

    def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> None:
        if self.turn is None:
            is_outermost = run.get("parent_run_id") is None and var_child_runnable_config.get() is None
            self.turn = _turns.Turn(_words(inputs) if is_outermost else None)


register_configure_hook(cast(Any, _Listener), inheritable=True, handle_class=_Listener)


def _words(input: Any) -> str | None:
    """Only the last message: a history may hold anything in the user's role."""
    messages = input.get("messages") if isinstance(input, dict) else None
    try:
        (last,) = convert_to_messages(messages[-1:] if isinstance(messages, list) else [cast(Any, messages)])
    except (ValueError, TypeError, NotImplementedError):
        return None
    return last.text if isinstance(last, HumanMessage) and "lc_source" not in last.additional_kwargs else None


def _turn() -> _turns.Turn:
    handlers = getattr(ensure_config().get("callbacks"), "handlers", ())
    return next((it.turn for it in handlers if isinstance(it, _Listener) and it.turn), _turns.WORDLESS)


def _place() -> str:
    """Names this execution of a node. In a subgraph, a replay of the parent is a new one."""
    config = ensure_config()
    own, metadata = config["configurable"], config["metadata"]
    saver, task = own.get(CONFIG_KEY_CHECKPOINTER), str(metadata.get("langgraph_checkpoint_ns"))
    if not isinstance(saver, BaseCheckpointSaver) or "|" in task:
        return task
    checkpoint = _first_visit(saver, own["thread_id"], own["checkpoint_map"][""], "checkpoint_id" in metadata)
    return f"{checkpoint} {metadata['langgraph_path']}"


def _first_visit(saver: BaseCheckpointSaver[Any], thread: str, checkpoint: str, is_addressed: bool) -> str:
    """Time travel and `update_state` make new checkpoints. This is the oldest that is as many steps in."""
    whole: RunnableConfig = {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}
    branches = (list(saver.list(whole, filter={"source": source}, limit=1)) for source in BRANCHES)
    if not is_addressed and not any(branches):
        return checkpoint
    # By default a checkpoint is saved while its step runs.
    this: RunnableConfig = {"configurable": {**whole["configurable"], "checkpoint_id": checkpoint}}
    deadline = time.monotonic() + SAVE_SECONDS
    while not saver.get_tuple(this) and time.monotonic() < deadline:
        time.sleep(0.005)
    history = sorted(
        (
            it.checkpoint["id"],
            it.parent_config and it.parent_config["configurable"]["checkpoint_id"],
            it.metadata["source"],
        )
        for it in saver.list(whole)
    )
    depths: dict[str, int] = {}
    for id, parent, source in history:
        depths[id] = depths.get(str(parent), 0) + (source not in BRANCHES)
    return next((id for id, depth in depths.items() if depth == depths.get(checkpoint)), checkpoint)
