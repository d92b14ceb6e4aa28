"""Agno: a session is a run, and a call that waits for a person pauses its workflow's step."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, cast

from agno.exceptions import RunCancelledException
from agno.models.message import Message
from agno.run import RunContext
from agno.run.cancel import get_active_runs
from agno.tools.function import Function
from agno.workflow import Workflow
from agno.workflow import step as steps
from agno.workflow.types import HumanReview, OnError, StepInput

from . import _adapting, _errors, _steps, _turns
from ._actions import Json, Tool
from ._gate import Gate

__all__ = ["step", "tools"]

_under_way: dict[tuple[str, str], _turns.Turn] = {}


class OutcomeUnknown(_errors.OutcomeUnknown, steps.UnresolvableCallableError):
    """The one kind of exception that no step retries, skips or turns into a failed output."""


class Waiting(_errors.Waiting, steps.UnresolvableCallableError):
    """For a step that cannot pause. Its container would go on as though it had only failed."""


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

    @contextmanager
    def in_step(step_input: StepInput, context: RunContext) -> Iterator[dict[str, RunContext]]:
        # Its turn in this run, and its tries at that turn. They are in the session, which a pause saves.
        state, key = cast(Json, context.session_state), f"_sayso {made.name}"
        run, turn, tries = state.get(key, (None, 0, 0))
        if run != context.run_id:
            turn, tries = 0, 0
        if tries > made.max_retries and is_outermost and _was_paused_at(made, step_input, context):
            tries = 0
        elif not 0 < tries <= made.max_retries:
            turn, tries = turn + 1, 0
        state[key] = [context.run_id, turn, tries + 1]
        try:
            with (
                _turn(context.run_id, step_input.input).entered(),
                _steps.Step(context.session_id, f"{context.run_id} {key} {turn}").entered(),
            ):
                yield {"run_context": context} if takes_context else {}
        except _errors.OutcomeUnknown as unknown:
            raise OutcomeUnknown(str(unknown), unknown.action) from unknown
        except _errors.Waiting as waiting:
            if is_outermost and not made.skip_on_failure and made.human_review.on_error == OnError.pause:
                raise
            raise Waiting(str(waiting), waiting.action) from waiting
        state[key] = [context.run_id, turn, 0]

    def blocking(step_input: StepInput, run_context: RunContext) -> Any:
        with in_step(step_input, run_context) as extra:
            return executor(step_input, **extra)

    async def awaitable(step_input: StepInput, run_context: RunContext) -> Any:
        with in_step(step_input, run_context) as extra:
            return await executor(step_input, **extra)

    wrapper: Any = awaitable if inspect.iscoroutinefunction(executor) else blocking
    wrapper.__name__ = executor.__name__
    made, is_outermost = steps.Step(executor=wrapper, **options), True

    # Agno pauses on an error only where the workflow itself runs the step, and tells a step nothing of that.
    def noting_its_runner(execute: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        nonlocal is_outermost
        is_outermost = isinstance(sys._getframe(1).f_locals.get("self"), Workflow)
        return execute(*args, **kwargs)

    for name in ("execute", "execute_stream", "aexecute", "aexecute_stream"):
        setattr(made, name, functools.partial(noting_its_runner, getattr(made, name)))
    return made


def _was_paused_at(step: steps.Step, step_input: StepInput, context: RunContext) -> bool:
    saved = step_input.workflow_session.get_run(context.run_id) if step_input.workflow_session else None
    return saved is not None and saved.paused_step_name == step.name


def _turn(run_id: str, input: object) -> _turns.Turn:
    """Agno does not mark a run that a tool has started. So one is outermost only if no other is under way."""
    words = input.content if isinstance(input, Message) and input.role == "user" else input
    if not isinstance(words, str):
        return _turns.WORDLESS
    if turn := _turns.current.get() or _under_way.get((run_id, words)):
        return turn
    active = set(get_active_runs())
    for ended in (key for key in list(_under_way) if key[0] not in active):
        _under_way.pop(ended, None)
    is_outermost = active == {run_id} and not steps._nested_workflow_depth.get()
    return _under_way.setdefault((run_id, words), _turns.Turn(words if is_outermost else None))


def _agents_turn(context: RunContext | None, agent: Any) -> _turns.Turn:
    run = context and context._reference_output()
    if not (context and run and run.input and agent) or run.parent_run_id or context.workflow_id:
        return _turns.WORDLESS
    # A pre-hook may have rewritten the input.
    return _turn(run.run_id, None if agent.pre_hooks else run.input.input_content)


def _entrypoint(gate: Gate, tool: Tool) -> Callable[..., str]:
    def call(
        _agno_run_context: RunContext | None = None,
        _agno_agent: Any = None,
        _agno_team: Any = None,
        **args: Any,
    ) -> str:
        turn = _agents_turn(_agno_run_context, _agno_agent or _agno_team)
        outer = _steps.current.get()
        session = _agno_run_context and _agno_run_context.session_id
        try:
            with turn.entered(), nullcontext() if outer else _steps.Step(session, None).entered():
                return _adapting.answer(gate, tool, args).text
        except (_errors.Waiting, _errors.OutcomeUnknown) as stop:
            if outer:
                outer.halt(stop)
            elif isinstance(stop, _errors.Waiting):
                return str(stop)
            # Any other exception goes to the model.
            raise RunCancelledException(str(stop)) from stop

    return call
