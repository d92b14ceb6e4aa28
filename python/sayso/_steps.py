"""Where in a framework's program a call is made."""

import hashlib
import heapq
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ._errors import OutcomeUnknown, Waiting

MAX_RUN_NAME = 128
current: ContextVar["Step | None"] = ContextVar("sayso_step", default=None)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


class Step:
    """One execution of a node. Its `name` is the same when it is resumed, retried or replayed."""

    def __init__(self, thread: object, name: str) -> None:
        self.run = None if thread is None else _run_name(str(thread))
        self.name = digest(f"{self.run} {name}")
        self._stop: Waiting | OutcomeUnknown | None = None
        self._free, self._lock = dict[str, list[int]](), threading.Lock()

    def take(self, call: str) -> int:
        """Numbers the calls that are alike, so that a second one that is meant is not taken for a replay."""
        with self._lock:
            # The numbers that were given back, and last the first that was never taken.
            free = self._free.setdefault(call, [0])
            return heapq.heappop(free) if len(free) > 1 else heapq.heapreplace(free, free[0] + 1)

    def give_back(self, call: str, number: int) -> None:
        with self._lock:
            heapq.heappush(self._free[call], number)

    def halt(self, stop: Waiting | OutcomeUnknown) -> None:
        """For a tool whose agent lets no exception out: the step raises this, however it ends."""
        if not isinstance(self._stop, OutcomeUnknown):
            self._stop = stop

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        except Exception:
            if self._stop is None:
                raise
        finally:
            current.reset(token)
        if self._stop:
            raise self._stop


def _run_name(thread: str) -> str:
    is_name = 0 < len(thread.encode(errors="replace")) <= MAX_RUN_NAME and thread == thread.strip()
    return thread if is_name and thread.isascii() and thread.isprintable() else f"thread-{digest(thread)}"
