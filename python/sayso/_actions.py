"""What the API answers with."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

Json = dict[str, Any]


@dataclass(slots=True)
class Action:
    """One proposal, and what became of it."""

    id: str
    verdict: str
    state: str
    gate: str
    reason: str
    rules: list[str]
    message: str
    """For a model: what happened, and what it may do next."""
    result: Any = None
    """The tool's result as it came: a server's whole MCP result, or what a function returned."""
    cause: str | None = None
    expires: str | None = None
    call: Json | None = None
    """For an approver: the whole call."""
    receipt: Json | None = field(default=None, repr=False)

    @classmethod
    def of(cls, body: Json) -> Self:
        return cls(*map(body.get, cls.__slots__))  # type: ignore[arg-type]


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    input_schema: Json
    effect: str


def value_of(result: Json) -> Any:
    """An MCP result's structured content, else its one text, parsed if that is JSON's object or list."""
    if result.get("structuredContent") is not None:
        return result["structuredContent"]
    blocks = result.get("content", result.get("contents"))
    if not isinstance(blocks, list):
        return result
    if len(blocks) != 1 or "text" not in blocks[0]:
        return blocks or None
    text = blocks[0]["text"]
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else text
    except ValueError:
        return text


def text_of(result: Json) -> str:
    texts = [block["text"] for block in result.get("content", ()) if "text" in block]
    return "\n".join(texts) or json.dumps(result.get("structuredContent", "The tool failed."))
