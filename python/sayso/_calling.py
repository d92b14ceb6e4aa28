"""One call: its proposal, the facts that it needs from here, and for a hosted tool its run and its report."""

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from ._actions import Action, Json, text_of, value_of
from ._errors import AlreadyRan, Denied, Error, Failed, OutcomeUnknown, Refused, Unavailable, Waiting
from ._flows import Flow, Invoke
from ._http import Lost, Request
from ._json import encode, encode_call
from ._link import Link, refusal

if TYPE_CHECKING:
    from ._functions import Function

log = logging.getLogger("sayso")
NEEDS_FACT = 428
REPORT_TRIES = 3


class Call:
    def __init__(
        self,
        link: Link,
        tool: str,
        function: "Function | None",
        args: Mapping[str, Any],
        scope: Callable[[str], AbstractContextManager[Any]],
    ) -> None:
        """`scope` is entered around each function, so that its own calls have the same authority."""
        self.link, self.tool, self.function, self.scope = link, tool, function, scope
        # Arguments that do not fit are left for sayso to refuse and record.
        self.values = function.complete(args) if function else None
        self.args = {**args, **(self.values or {})}
        self.raised: BaseException | None = None
        """What a function raised: the tool's own, or else a fact's."""
        self.has_run = False

    def propose(self, identity: bytes, options: bytes, extras: Json, wait: int) -> Flow[Action]:
        body = encode_call({"tool": self.tool, "args": self.args, **extras}).encode()
        request = Request(
            "POST", f"actions?wait={wait}" if wait else "actions", identity + options, body, wait
        )
        try:
            status, answer = yield from self.link.send(request)
            while status == NEEDS_FACT:
                fact = yield from self._look_up(answer["tool"], answer["args"])
                request = Request("POST", f"lookups/{answer['id']}", identity, fact, wait)
                status, answer = yield from self.link.send(request)
        except Lost as error:
            if self.function:
                raise Unavailable(f"no answer came from sayso, so nothing ran: {error}") from error
            raise OutcomeUnknown(f"No answer came from sayso: {error}. The call may have run.") from error
        if "id" not in answer:
            raise refusal(status, answer)
        action = Action.of(answer)
        if "permit" in answer:
            yield from self._run(action, answer["permit"])
        return action

    def value(self, action: Action) -> Any:
        """What `call` returns or raises."""
        match action.state:
            case "succeeded" if self.has_run:
                return action.result
            case "succeeded" if action.result is None and action.message:
                raise AlreadyRan(action.message, action)
            case "succeeded":
                return self.function.restore(action.result) if self.function else value_of(action.result)
            case "failed" if self.has_run and self.raised:
                raise self.raised
        raise self.error(action) from self.raised

    def error(self, action: Action) -> Error:
        """For an action that did not succeed."""
        match action.state:
            case "waiting":
                return Waiting(action.message, action)
            case "unknown":
                return OutcomeUnknown(action.message, action)
            case "failed" if action.cause == "not_sent":
                return Unavailable(action.message, action)
            case "failed" if isinstance(action.result, dict):
                return Failed(text_of(action.result), action)
            case "failed":
                return Failed(action.result or action.message, action)
        return Denied(action.message, action)

    def _look_up(self, tool: str, args: Json) -> Flow[bytes]:
        function = self.link.functions.get(tool)
        if function is None:
            log.warning("a fact comes from %s, and this gate has no such function", tool)
            return _report("not_run")
        try:
            result = yield from self._invoke(tool, function.bind_for_fact(args))
            return _report("succeeded", result=result)
        except Exception as error:
            self.raised = error
            if isinstance(error, function.fails):
                return _report("failed")
            log.warning("%s gave no fact", tool, exc_info=error)
            return _report("unknown")

    def _run(self, action: Action, permit: Json) -> Flow[None]:
        try:
            if self.function is None:
                raise Refused(f"{self.tool} is hosted, and this gate has no such function; see gate.tool")
            bound = self.function.bind(permit["args"], self.values)
        except Exception:
            yield from self._settle(action, _report("not_run"))
            raise
        self.has_run, self.raised = True, None
        try:
            action.result = yield from self._invoke(self.tool, bound)
            state = "succeeded"
        except GeneratorExit:
            raise
        except BaseException as error:
            self.raised, state = error, "failed" if isinstance(error, self.function.fails) else "unknown"
            action.result = (str(error) or type(error).__name__) if state == "failed" else None
        reports = [_report(state)]
        if permit["keep"]:
            try:
                reports.insert(0, _report(state, result=action.result))
            except (TypeError, ValueError, RecursionError) as error:
                log.warning(
                    "the result of %s is not JSON, so it cannot be kept, vouch or bind: %s", self.tool, error
                )
        yield from self._settle(action, *reports)
        if state == "unknown" and action.state == "unknown":
            action.message = (
                f"The outcome of {action.id} is unknown: the tool raised an error. It may have taken effect. "
                "Do not repeat it; a person must find out."
            )
        elif state == "unknown":
            action.message = "The call failed: the tool raised an error."
        if self.raised and not isinstance(self.raised, Exception):
            raise self.raised

    def _invoke(self, tool: str, function: Callable[[], Any]) -> Flow[Any]:
        with self.scope(tool):
            return (yield Invoke(function))

    def _settle(self, action: Action, *reports: bytes) -> Flow[None]:
        """Sends the first report that sayso takes. If none arrives the log says `unknown`, and so do we."""
        why: object = None
        for report in reports + reports[-1:] * (REPORT_TRIES - 1):
            request = Request("POST", f"actions/{action.id}/outcome", self.link.headers, report)
            try:
                status, answer = yield from self.link.send(request)
                # An earlier try arrived, or a person was quicker.
                if status == 409:
                    status, answer = yield from self.link.send(
                        Request("GET", f"actions/{action.id}", request.headers)
                    )
            except (Lost, Unavailable) as error:
                why = error
                continue
            if status == 200:
                action.state, action.cause = answer["state"], answer.get("cause")
                return
            why = answer.get("error")
        action.state = "unknown"
        action.message = f"The outcome of {action.id} could not be recorded: {why}. Do not repeat it."


def _report(state: str, **result: Any) -> bytes:
    return encode({"state": state, **result}).encode()
