"""The user's words, from where an adapter sees them to the first call that follows."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ._calling import log
from ._errors import Error, Refused
from ._flows import Flow, Invoke, drive
from ._link import Link

current: ContextVar["Turn | None"] = ContextVar("sayso_turn", default=None)


class Turn:
    """What the program started its outermost agent or workflow with.

    It has no words unless they are known to be a person's. Whatever starts inside it is part of it, and so a
    sub-agent's prompt never makes a turn.
    """

    def __init__(self, words: object = None) -> None:
        self.words = words if isinstance(words, str) else ""
        self._told: set[tuple[Link, bytes]] = set()
        self._lock = threading.Lock()

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = current.set(current.get() or self)
        try:
            yield
        finally:
            current.reset(token)

    def tell(self, link: Link, identity: bytes) -> Flow[None]:
        """Once for each run. If sayso does not take them the call goes ahead, and its targets are unknown."""

        def once() -> None:
            # A call beside the first must wait for the words too.
            with self._lock:
                if (link, identity) in self._told:
                    return
                try:
                    if drive(link.holds_host_token()):
                        drive(link.ask("POST", "prompts", identity, {"text": self.words}))
                except Error as error:
                    log.warning("the user's words were not passed on: %s", error)
                    if not isinstance(error, Refused):
                        return
                self._told.add((link, identity))

        if self.words and link.passes_prompts and (link, identity) not in self._told:
            yield Invoke(once)


WORDLESS = Turn()
