"""The evaluator-optimizer: a model drafts, software judges, and a fallback bounds the retries."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

T = TypeVar("T")


class Draft(NamedTuple):
    content: Any
    model_calls: int = 1
    """An attempt can take none, as from a cache, or several, as when an agent mends its own output."""


@dataclass(frozen=True)
class Progress(Generic[T]):
    """Plain data, so that a framework can keep it in its state."""

    attempts: int = 0
    model_calls: int = 0
    feedback: str | None = None
    """Why the last draft was not accepted, for the next."""
    source: Literal["first_pass", "retry", "fallback"] | None = None
    """Where `value` came from. None until there is one."""
    value: T | None = None


@dataclass(frozen=True)
class Refiner(Generic[T]):
    validate: Callable[[Any], T]
    """Makes the value from a draft's content, or raises a ValueError whose text is the feedback."""
    fallback: Callable[[], T]
    max_attempts: int = 2

    def judge(self, progress: Progress[T], draft: Draft) -> Progress[T]:
        """One turn, for a framework that runs the loop itself."""
        if progress.source:
            raise RuntimeError("this refinement has ended, and takes no more drafts")
        attempts, calls = progress.attempts + 1, progress.model_calls + draft.model_calls
        try:
            value = self.validate(draft.content)
        except ValueError as rejection:
            if attempts < self.max_attempts:
                return Progress(attempts, calls, str(rejection))
            return Progress(attempts, calls, str(rejection), "fallback", self.fallback())
        return Progress(attempts, calls, None, "first_pass" if attempts == 1 else "retry", value)

    def run(self, draft: Callable[[str | None], Draft]) -> Progress[T]:
        """`draft` is given the feedback, or at first None."""
        progress: Progress[T] = Progress()
        while not progress.source:
            progress = self.judge(progress, draft(progress.feedback))
        return progress

    async def arun(self, draft: Callable[[str | None], Awaitable[Draft]]) -> Progress[T]:
        progress: Progress[T] = Progress()
        while not progress.source:
            progress = self.judge(progress, await draft(progress.feedback))
        return progress
