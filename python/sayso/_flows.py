"""Each operation is written once, as a generator of things to do, and driven with or without a loop."""

import contextvars
import functools
import inspect
from collections.abc import Callable, Coroutine, Generator
from typing import Any, NamedTuple, ParamSpec, TypeVar

from ._http import Endpoint, Request

T = TypeVar("T")
P = ParamSpec("P")


class Send(NamedTuple):
    endpoint: Endpoint
    request: Request


class Invoke(NamedTuple):
    """One of the user's functions, with its arguments bound."""

    function: Callable[[], Any]


Flow = Generator[Send | Invoke, Any, T]
"""It is sent each result, and thrown each exception."""


def drive(flow: Flow[T]) -> T:
    try:
        job = next(flow)
        while True:
            try:
                result = job.endpoint.exchange(job.request) if isinstance(job, Send) else _invoke(job)
            except BaseException as error:
                job = flow.throw(error)
            else:
                job = flow.send(result)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def adrive(flow: Flow[T]) -> T:
    try:
        job = next(flow)
        while True:
            try:
                result = await (
                    job.endpoint.aexchange(job.request) if isinstance(job, Send) else _ainvoke(job)
                )
            except BaseException as error:
                job = flow.throw(error)
            else:
                job = flow.send(result)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def _invoke(job: Invoke) -> Any:
    result = job.function()
    if not inspect.iscoroutine(result):
        return result
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    # This thread may be running a loop already.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, asyncio.run, result).result()


async def _ainvoke(job: Invoke) -> Any:
    import asyncio

    function = job.function
    result = function() if inspect.iscoroutinefunction(function) else await asyncio.to_thread(function)
    return await result if inspect.iscoroutine(result) else result


def both(operation: Callable[P, Flow[T]]) -> tuple[Callable[P, T], Callable[P, Coroutine[Any, Any, T]]]:
    """An operation as a plain function, and as one to await."""

    @functools.wraps(operation)
    def blocking(*args: P.args, **kwargs: P.kwargs) -> T:
        return drive(operation(*args, **kwargs))

    @functools.wraps(operation)
    async def awaitable(*args: P.args, **kwargs: P.kwargs) -> T:
        return await adrive(operation(*args, **kwargs))

    return blocking, awaitable
