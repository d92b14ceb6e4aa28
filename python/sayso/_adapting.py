"""What the four adapters share."""

import copy
import re
from typing import TYPE_CHECKING, Any, NamedTuple

from ._actions import Json, Tool
from ._calling import log
from ._errors import AlreadyRan, Failed, OutcomeUnknown, Refused, Unavailable, Waiting
from ._flows import Flow, both
from ._gate import Gate
from ._json import readable
from ._steps import digest

if TYPE_CHECKING:
    from pydantic import BaseModel

MAX_NAME = 64


class Answer(NamedTuple):
    """What a model is told of its call."""

    text: str
    is_error: bool = False


def _answer(gate: Gate, tool: Tool, args: Json) -> Flow[Answer]:
    """Raises only what is for the host: a wait, or an unknown outcome."""
    try:
        call, action = yield from gate._make(tool.name, args)
    except Failed as unfit:
        return Answer(str(unfit), is_error=True)
    except (Refused, Unavailable) as fault:
        log.error("%s was not called: %s", tool.name, fault)
        return Answer("Nothing ran, because of a fault in the set-up. Tell the user.", is_error=True)
    if action.state == "succeeded":
        try:
            return Answer(_text(call.value(action)))
        except AlreadyRan as repeat:
            return Answer(str(repeat))
    error = call.error(action)
    if isinstance(error, Waiting | OutcomeUnknown):
        raise error from call.raised
    if action.cause == "raised":
        log.warning("%s raised an error, of which the model is not told", tool.name, exc_info=call.raised)
    return Answer(str(error), is_error=True)


answer, aanswer = both(_answer)


def _text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else readable(value)
    except (TypeError, ValueError):
        return str(value)


def name_of(tool: Tool) -> str:
    """`server__tool`, within what model APIs take."""
    name = tool.name.replace(".", "__", 1)
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return name if plain == name and len(name) <= MAX_NAME else f"{plain[: MAX_NAME - 9]}_{digest(name)[:8]}"


def schema_of(tool: Tool) -> Json:
    return {"type": "object", "properties": {}} | copy.deepcopy(tool.input_schema)


def model_of(tool: Tool) -> "type[BaseModel]":
    """For a framework that wants a class. It shows the tool's schema, and leaves checking to sayso."""
    from pydantic import BaseModel

    class Arguments(BaseModel, extra="allow"):
        @classmethod
        def model_json_schema(cls, *args: Any, **kwargs: Any) -> Json:
            return schema_of(tool)

    return Arguments


def pause_of(stop: Waiting | OutcomeUnknown) -> Json:
    """What a framework's pause carries."""
    if stop.action is None:
        return {"id": None, "state": "unknown", "rules": [], "expires": None}
    return {
        "id": stop.id,
        "state": stop.action.state,
        "rules": stop.action.rules,
        "expires": stop.action.expires,
    }
