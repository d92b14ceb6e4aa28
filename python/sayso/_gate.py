"""The gate, and its views: one of its runs, or a child under a grant."""

import functools
import inspect
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from decimal import Decimal
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar, cast

from . import _steps, _turns
from ._actions import Action, Json, Tool
from ._calling import Call
from ._errors import Refused
from ._flows import Flow, both, drive
from ._http import header
from ._link import Link, bearer, segment

if TYPE_CHECKING:
    from ._functions import Function

P = ParamSpec("P")
T = TypeVar("T")
Rights = Mapping[str, str | Sequence[str]]
Claims = Sequence[Mapping[str, Any]]

_entered: ContextVar[tuple["Gate", ...]] = ContextVar("sayso_gates", default=())


class Gate:
    """A caller's way to sayso. Each method that makes a request has a twin to await, such as `acall`."""

    def __init__(self, link: Link, run: str | None = None) -> None:
        self._link, self._run, self._run_header = link, run, header("Sayso-Run", run)

    @property
    def url(self) -> str:
        """With `/v1` after it, it is a model client's base URL."""
        return self._link.endpoint.url

    @property
    def token(self) -> str:
        return self._link.token

    def _propose(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        justification: str | None = None,
        expect: Claims | None = None,
        wait: float = 0,
    ) -> Flow[Action]:
        """As `call`, but returns the action whatever became of it."""
        return (yield from self._make(tool, args, key, justification, expect, wait))[1]

    def _call(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        justification: str | None = None,
        expect: Claims | None = None,
        wait: float = 0,
    ) -> Flow[Any]:
        """Runs the tool if sayso allows it, and returns its result. `wait` is in seconds, for a person."""
        call, action = yield from self._make(tool, args, key, justification, expect, wait)
        return call.value(action)

    propose, apropose = both(_propose)
    call, acall = both(_call)

    def tool(
        self,
        name: str,
        *,
        fails: type[Exception] | Sequence[type[Exception]] = (),
        description: str | None = None,
    ) -> Callable[[Callable[P, T]], Callable[P, T]]:
        """Governs a function as `server.tool`. Any exception not in `fails` makes a write unknown."""
        if not isinstance(name, str):
            raise TypeError('give the tool a name, as in @gate.tool("crm.close_ticket")')
        from ._functions import Function

        def govern(code: Callable[P, T]) -> Callable[P, T]:
            function = Function(code, tuple(fails) if isinstance(fails, Sequence) else (fails,), description)
            self._link.register(name, function)

            def run(*args: Any, **kwargs: Any) -> Flow[Any]:
                # Its own function, even if the name has since been given to another.
                call, action = yield from self._make(name, function.named(args, kwargs), function=function)
                return call.value(action)

            blocking, awaitable = both(run)
            governed: Any = functools.wraps(code)(
                awaitable if inspect.iscoroutinefunction(code) else blocking
            )
            # Some frameworks unwrap a function before they call it, which would go round sayso.
            del governed.__wrapped__
            governed.__signature__ = function.signature
            return cast(Callable[P, T], governed)

        return govern

    def _tools(self) -> Flow[list[Tool]]:
        """The tools that this caller could be allowed. Of the hosted ones, those that this gate has."""
        answer = yield from self._link.ask("GET", "tools", (yield from self._acting()._identity()))
        return [
            Tool(tool["name"], tool["description"] or "", tool["inputSchema"], tool["effect"])
            for tool in answer["tools"]
            if not tool["hosted"] or tool["name"] in self._link.functions
        ]

    def _action(self, id: str, *, wait: float = 0) -> Flow[Action]:
        """How an action stands. While it is waiting or running, waits up to `wait` seconds for a change."""
        path, identity = (
            f"actions/{segment(id)}?wait={math.ceil(wait)}",
            (yield from self._acting()._identity()),
        )
        return Action.of((yield from self._link.ask("GET", path, identity, wait=math.ceil(wait))))

    tools, atools = both(_tools)
    action, aaction = both(_action)

    def _prompt(self, text: str) -> Flow[None]:
        """Gives the run a person's own words, so that a target which they typed has the origin `user`."""
        yield from self._link.ask("POST", "prompts", (yield from self._acting()._identity()), {"text": text})

    def _bind(self, /, **values: str | float | Decimal) -> Flow[None]:
        """Sets `context.run.values` in a named run. Raises `Refused` if one is set to something else."""
        yield from self._link.ask("POST", "values", (yield from self._acting()._identity()), values)

    prompt, aprompt = both(_prompt)
    bind, abind = both(_bind)

    def run(self, name: str) -> "Gate":
        """This gate in a named run. In a `with` block, the gate and its functions are in that run too."""
        if isinstance(self._acting(), Child):
            raise Refused("a child's grant fixes its run; name the run before delegating")
        return Gate(self._link, name)

    def _delegate(
        self,
        name: str | None = None,
        *,
        exercise: Rights | None = None,
        delegate: Rights | None = None,
        returns: Mapping[str, Any] | None = None,
        budget: Mapping[str, Any] | None = None,
        **terms: Any,
    ) -> Flow["Child"]:
        """Makes a grant, below this gate's if it has one, and returns the gate that acts under it."""
        acting = self._acting()
        terms |= {
            "name": name,
            "exercise": exercise,
            "delegate": delegate,
            "returns": returns,
            "budget": budget,
        }
        # With the program's token, since a child may be given what its parent can only pass on.
        headers, parent = (self._link.headers, acting.id) if isinstance(acting, Child) else (None, None)
        terms = {term: value for term, value in (terms | {"parent": parent}).items() if value is not None}
        made = yield from self._link.ask("POST", "grants", headers or (yield from acting._identity()), terms)
        return Child(self._link, made, (*acting._above, acting.id) if isinstance(acting, Child) else ())

    delegate, adelegate = both(_delegate)

    def _approvals(self, *, token: str | None = None) -> Flow[list[Json]]:
        """The actions that are waiting, approved or unknown, each with its whole call."""
        return cast(
            list[Json], (yield from self._link.ask("GET", "approvals", self._approver(token)))["actions"]
        )

    def _approve(self, id: str, *, note: str | None = None, token: str | None = None) -> Flow[Action]:
        """Runs nothing: the same call, made again, claims the approval. `token` is an approver's."""
        return self._review(id, "approve", token, note=note)

    def _reject(self, id: str, *, note: str | None = None, token: str | None = None) -> Flow[Action]:
        """The agent is shown the note."""
        return self._review(id, "reject", token, note=note)

    def _revoke(self, id: str, *, note: str | None = None, token: str | None = None) -> Flow[Action]:
        """Takes back an approval that is not yet claimed."""
        return self._review(id, "revoke", token, note=note)

    def _reconcile(
        self, id: str, *, happened: bool, note: str | None = None, token: str | None = None
    ) -> Flow[Action]:
        """Says whether a write of unknown outcome took effect."""
        return self._review(id, "reconcile", token, happened=happened, note=note)

    approvals, aapprovals = both(_approvals)
    approve, aapprove = both(_approve)
    reject, areject = both(_reject)
    revoke, arevoke = both(_revoke)
    reconcile, areconcile = both(_reconcile)

    def close(self) -> None:
        """Closes the connections of this gate and its views, and stops the sayso that `local` started."""
        self._link.close()

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *raised: object) -> None:
        _entered.set(_entered.get()[:-1])
        self._leave()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *raised: object) -> None:
        import asyncio

        _entered.set(_entered.get()[:-1])
        await asyncio.to_thread(self._leave)

    def _leave(self) -> None:
        if self._run is None:
            self.close()

    def _acting(self) -> "Gate":
        """A child's block narrows every gate above it. A run's block moves only the first gate."""
        entered = [gate for gate in reversed(_entered.get()) if gate._link is self._link]
        for child in (gate for gate in entered if isinstance(gate, Child)):
            return child if not isinstance(self, Child) or self.id in child._above else self
        return entered[0] if entered and self._run is None else self

    @contextmanager
    def _around(self, tool: str) -> Iterator[None]:
        """For a function's body. A replay passes over it, so its calls are kept apart from the step's."""
        step, token = _steps.current.get(), _entered.set((*_entered.get(), self))
        try:
            with _turns.WORDLESS.entered(), step.within(tool).entered() if step else nullcontext():
                yield
        finally:
            _entered.reset(token)

    def _identity(self) -> Flow[bytes]:
        link, step = self._link, _steps.current.get()
        if self._run is not None or step is None or step.run is None:
            return link.headers + self._run_header
        return link.headers + header("Sayso-Run", step.run if (yield from link.holds_host_token()) else None)

    def _make(
        self,
        tool: str,
        args: Mapping[str, Any] | None,
        key: str | None = None,
        justification: str | None = None,
        expect: Claims | None = None,
        wait: float = 0,
        function: "Function | None" = None,
    ) -> Flow[tuple[Call, Action]]:
        acting, step = self._acting(), _steps.current.get()
        if step and step.stop:
            raise step.stop
        call = Call(self._link, tool, function or self._link.functions.get(tool), args or {}, acting._around)
        options = header("Idempotency-Key", key)
        options += header("Sayso-Step", f"{step.name} {step.execution}") if step and step.name else b""
        identity, extras = (yield from acting._identity()), {"justification": justification, "expect": expect}
        turn = _turns.current.get()
        if turn and not any(isinstance(gate, Child) for gate in (acting, *_entered.get())):
            yield from turn.tell(self._link, identity)
        return call, (yield from call.propose(identity, options, extras, math.ceil(wait)))

    def _review(self, id: str, act: str, token: str | None, **body: Any) -> Flow[Action]:
        path = f"actions/{segment(id)}/{act}"
        return Action.of((yield from self._link.ask("POST", path, self._approver(token), body)))

    def _approver(self, token: str | None) -> bytes:
        token = token or (os.environ.get("SAYSO_TOKEN") if self._link.stop else self.token)
        if not token:
            fix = "make one with `sayso key add --approver NAME`, and give it as `token` or in SAYSO_TOKEN"
            raise Refused(f"this needs an approver's token: {fix}")
        return bearer(token)


class Child(Gate):
    """A gate under a grant. In a `with` block the gate and its functions act as it, and then it ends."""

    def __init__(self, link: Link, grant: Json, above: tuple[str, ...]) -> None:
        super().__init__(link, grant["run"])
        self._above = above
        self.id: str = grant["id"]
        self._token: str = grant["token"]
        self._own, self._as_host = bearer(self._token), link.headers + header("Sayso-Grant", self.id)

    @property
    def token(self) -> str:
        """Its own, which is all that a sub-agent in another process needs."""
        return self._token

    def _context(self) -> Flow[Json]:
        """What it was given, and what its children have returned, by name."""
        return cast(Json, (yield from self._link.ask("GET", "context", self._own))["inputs"])

    def _publish(self, value: Mapping[str, Any]) -> Flow[Json]:
        """The return gate. Returns the value as the parent gets it, and finishes the grant."""
        return cast(
            Json, (yield from self._link.ask("POST", "artifacts", self._own, {"value": value}))["value"]
        )

    def _result(self) -> Flow[Json]:
        """For the parent: what the child has published."""
        answer = yield from self._link.ask("GET", f"grants/{self.id}/artifact", self._link.headers)
        return cast(Json, answer["value"])

    def _standing(self) -> Flow[Json]:
        """Its terms and `state`, and what it has `used` and has `left`."""
        return self._link.ask("GET", f"grants/{self.id}", self._link.headers)

    def _spend(self, *, tokens: int = 0, money: float = 0) -> Flow[None]:
        """Charges what it is about to spend out of sayso's sight."""
        yield from self._link.ask("POST", "spend", self._own, {"tokens": tokens, "money": money})

    def _end(self) -> Flow[None]:
        """Revokes it and its descendants."""
        yield from self._link.ask("POST", f"grants/{self.id}/revoke", self._link.headers)

    context, acontext = both(_context)
    publish, apublish = both(_publish)
    result, aresult = both(_result)
    standing, astanding = both(_standing)
    spend, aspend = both(_spend)
    end, aend = both(_end)

    def close(self) -> None:
        """The same as `end`, unless the gate is closed already."""
        if not self._link.is_closed:
            drive(self._end())

    def _leave(self) -> None:
        self.close()

    def _identity(self) -> Flow[bytes]:
        # Only a host is given permits and asked for facts.
        yield from ()
        return self._as_host if self._link.functions else self._own
