"""Agno: a session is a run, and a call that waits for a person pauses its workflow's step."""

import functools
import inspect
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from agno.exceptions import RunCancelledException
from agno.run import RunContext
from agno.tools.function import Function
from agno.workflow import step as steps
from agno.workflow.types import HumanReview, OnError, StepInput

from . import _adapting, _errors, _steps
from ._actions import Tool
from ._gate import Gate

__all__ = ["step", "tools"]

MAX_RUNS = 10_000


class OutcomeUnknown(_errors.OutcomeUnknown, steps.UnresolvableCallableError):
    """The one kind of exception that no step retries, skips or turns into a failed output."""


def tools(gate: Gate) -> list[Function]:
    """For an `Agent` or a `Team`."""
    return [
        Function(
            name=_adapting.name_of(tool),
            description=tool.description,
            parameters=_adapting.schema_of(tool),
            entrypoint=_entrypoint(gate, tool),
            skip_entrypoint_processing=True,
        )
        for tool in gate.tools()
    ]


def step(executor: Callable[..., Any], **options: Any) -> steps.Step:
    """A `Step` for a function that calls a gate, a governed function or an agent with our tools."""
    if inspect.isgeneratorfunction(executor) or inspect.isasyncgenfunction(executor):
        raise TypeError(f"{executor.__name__} is a generator; a governed step returns its output")
    options.setdefault("name", executor.__name__)
    options.setdefault("max_retries", 0)
    options.setdefault("human_review", HumanReview(on_error=OnError.pause))
    takes_context = "run_context" in inspect.signature(executor).parameters
    # By run, how often this step has ended: a loop's next turn is a new call, and a retry is not.
    turns = functools.lru_cache(MAX_RUNS)(lambda run: [0])

    @contextmanager
    def in_step(context: RunContext) -> Iterator[dict[str, RunContext]]:
        turn = turns(context.run_id)
        try:
            with _steps.Step(context.session_id, f"{context.run_id} {options['name']} {turn[0]}").entered():
                yield {"run_context": context} if takes_context else {}
        except _errors.OutcomeUnknown as unknown:
            raise OutcomeUnknown(str(unknown), unknown.action) from unknown
        turn[0] += 1

    def blocking(step_input: StepInput, run_context: RunContext) -> Any:
        with in_step(run_context) as extra:
            return executor(step_input, **extra)

    async def awaitable(step_input: StepInput, run_context: RunContext) -> Any:
        with in_step(run_context) as extra:
            return await executor(step_input, **extra)

    wrapper: Any = awaitable if inspect.iscoroutinefunction(executor) else blocking
    wrapper.__name__ = executor.__name__
    return steps.Step(executor=wrapper, **options)


def _entrypoint(gate: Gate, tool: Tool) -> Callable[..., str]:
    def call(_agno_run_context: RunContext | None = None, **args: Any) -> str:
        outer = _steps.current.get()
        session = _agno_run_context and _agno_run_context.session_id
        try:
            with nullcontext() if outer else _steps.Step(session, uuid.uuid4().hex).entered():
                return _adapting.answer(gate, tool, args).text
        except (_errors.Waiting, _errors.OutcomeUnknown) as stop:
            if outer:
                outer.halt(stop)
            elif isinstance(stop, _errors.Waiting):
                return str(stop)
            # Any other exception goes to the model.
            raise RunCancelledException(str(stop)) from stop

    return call
