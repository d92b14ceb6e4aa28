"""Just enough of an MCP server on stdio for these examples, so that they need nothing installed."""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


class ToolError(Exception):
    """Its text is the tool's answer."""


@dataclass
class Tool:
    description: str
    arguments: Json
    run: Callable[..., Json | str]
    # With none, a result is only JSON as text, as with most servers.
    output: Json | None = None


def record(**fields: str | Json) -> Json:
    """The schema of an object with all these fields, each a schema or the name of a type."""
    properties = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in fields.items()}
    return {"type": "object", "properties": properties, "required": list(fields)}


def many(item: str | Json) -> Json:
    return {"type": "array", "items": {"type": item} if isinstance(item, str) else item}


def call(tool: Tool, arguments: Json) -> Json:
    try:
        value = tool.run(**arguments)
    except ToolError as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return {"content": [{"type": "text", "text": text}]} | (
        {"structuredContent": value} if tool.output else {}
    )


def answer(tools: dict[str, Tool], method: str, params: Json) -> Json:
    if method == "tools/call":
        return {"result": call(tools[params["name"]], params.get("arguments", {}))}
    if method == "tools/list":
        listed = [
            {"name": name, "description": tool.description, "inputSchema": tool.arguments}
            | ({"outputSchema": tool.output} if tool.output else {})
            for name, tool in tools.items()
        ]
        return {"result": {"tools": listed}}
    if method == "initialize":
        info = {"name": "example", "version": "1"}
        return {
            "result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
        }
    return {"result": {}} if method == "ping" else {"error": {"code": -32601, "message": "no such method"}}


def serve(tools: dict[str, Tool]) -> list[tuple[float, float]]:
    """Serves until its input ends. Returns when it began on each request, and when its answer was ready."""
    busy = []
    for line in sys.stdin.buffer:
        began, message = time.monotonic(), json.loads(line)
        if "id" in message and "method" in message:
            outcome = answer(tools, message["method"], message.get("params") or {})
            response = json.dumps({"jsonrpc": "2.0", "id": message["id"], **outcome}).encode() + b"\n"
            busy.append((began, time.monotonic()))
            sys.stdout.buffer.write(response)
            sys.stdout.buffer.flush()
    return busy
