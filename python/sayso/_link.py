"""What a gate, its runs and its children share: one sayso, and the functions that are hosted here."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from ._actions import Json
from ._errors import Denied, Error, Refused, Unavailable
from ._flows import Flow, Send, drive
from ._http import Endpoint, Lost, NotSent, Request, header
from ._json import encode

if TYPE_CHECKING:
    from ._functions import Function


def bearer(token: str) -> bytes:
    return header("Authorization", f"Bearer {token.strip()}")


class Link:
    def __init__(
        self, endpoint: Endpoint, token: str, stop: Callable[[], Any] | None = None, *, prompts: bool = False
    ) -> None:
        """`stop` ends the process, if this program started it."""
        self.endpoint, self.token, self.headers, self.stop = endpoint, token, bearer(token), stop
        self.is_host, self.passes_prompts = True if stop else None, prompts
        self.functions: dict[str, Function] = {}
        self.is_closed = False

    def send(self, request: Request) -> Flow[tuple[int, Json]]:
        """Raises `Lost` unless it is sayso that answered."""
        if self.is_closed:
            raise Unavailable("this gate is closed")
        try:
            response = yield Send(self.endpoint, request)
        except NotSent as error:
            raise Unavailable(f"sayso cannot be reached at {self.endpoint.url}: {error}") from error
        try:
            body = json.loads(b"".join(response.chunks))
        except ValueError:
            body = None
        if not isinstance(body, dict) or (response.status > 499 and not _is_own(body)):
            raise Lost(f"the answer, of status {response.status}, is not sayso's")
        return response.status, body

    def ask(self, method: str, path: str, headers: bytes, body: Any = None, wait: int = 0) -> Flow[Json]:
        """Any request but a proposal."""
        request = Request(method, path, headers, b"" if body is None else encode(body).encode(), wait)
        try:
            status, answer = yield from self.send(request)
        except Lost as error:
            raise Error(f"no answer came from {self.endpoint.url}: {error}") from error
        if status > 299:
            raise refusal(status, answer)
        return answer

    def holds_host_token(self) -> Flow[bool]:
        if self.is_host is None:
            self.is_host = bool((yield from self.ask("GET", "tools", self.headers))["host"])
        return self.is_host

    def register(self, name: str, function: "Function") -> None:
        drive(self.ask("PUT", f"tools/{segment(name)}", self.headers, function.definition))
        self.functions[name], self.is_host = function, True

    def close(self) -> None:
        self.is_closed = True
        self.endpoint.close()
        if self.stop:
            self.stop()


def _is_own(body: Json) -> bool:
    """An error that a proxy made up proves nothing about the call."""
    return "verdict" in body or str(body.get("error")).startswith("nothing was done")


def refusal(status: int, body: Json) -> Error:
    kind = Unavailable if status == 503 else Denied if body.get("reason") and status != 401 else Refused
    return kind(str(body.get("error", body)), reason=body.get("reason"))


def segment(text: str) -> str:

    return quote(text, safe="")
