"""Where in a framework's program a call is made."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ._errors import OutcomeUnknown, Waiting

MAX_RUN_NAME = 128
current: ContextVar["Step | None"] = ContextVar("sayso_step", default=None)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def unique() -> str:
    return os.urandom(16).hex()


class Step:
    """One execution of a node. Its `name` is the same when it is resumed, retried or replayed.

    With no name it only gives the run.
    """

    def __init__(self, thread: object, name: str | None, execution: str | None = None) -> None:
        self.run = None if thread is None else _run_name(str(thread))
        self.name, self.execution = name and digest(f"{self.run} {name}"), execution or unique()
        self.stop: Waiting | OutcomeUnknown | None = None

    def within(self, name: str) -> "Step":
        """A part of it that a replay may pass over."""
        return Step(self.run, self.name and f"{self.name} {name}", self.execution)

    def halt(self, stop: Waiting | OutcomeUnknown) -> None:
        """For a tool whose agent lets no exception out: later calls raise this, and so does the step."""
        if not isinstance(self.stop, OutcomeUnknown):
            self.stop = stop

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        except Exception as error:
            if self.stop is None or isinstance(error, OutcomeUnknown):
                raise
        finally:
            current.reset(token)
        if self.stop:
            raise self.stop


def _run_name(thread: str) -> str:
    is_name = 0 < len(thread) <= MAX_RUN_NAME and thread == thread.strip()
    return thread if is_name and thread.isascii() and thread.isprintable() else f"thread-{digest(thread)}"
