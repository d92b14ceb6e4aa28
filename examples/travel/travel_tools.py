"""The travel desk, as an MCP server. It reads data/, and writes each booking to state/bookings.jsonl."""

import json
from pathlib import Path
from typing import Any

from stdio_server import Json, Tool, ToolError, record, serve

HERE = Path(__file__).parent
BOOKINGS = HERE / "state/bookings.jsonl"
ITINERARY = record(flight="string", hotel="string", transfer="string")


def read(name: str) -> Any:
    for path in (HERE / "data").rglob("*.json"):
        if path == HERE / "data" / f"{name}.json":
            return json.loads(path.read_text("utf-8-sig"))
    raise ToolError("not found")


def quote(**ids: str) -> Json:
    parts = [it for kind, wanted in ids.items() for it in read(f"{kind}s") if it["id"] == wanted]
    if len(parts) != len(ids):
        raise ToolError("not found")
    is_available = all(it.get("available", True) and it.get("status", "open") == "open" for it in parts)
    return {"total": round(sum(it["price"] for it in parts), 2), "available": is_available}


def book(**ids: str) -> Json:
    booking = ids | {"total": quote(**ids)["total"]}
    BOOKINGS.parent.mkdir(exist_ok=True)
    with BOOKINGS.open("a") as bookings:
        print(json.dumps(booking), file=bookings)
    return booking


serve(
    {
        "read": Tool("Reads one data set.", record(name="string"), read),
        "quote": Tool("Prices an itinerary.", ITINERARY, quote, record(total="number", available="boolean")),
        "book": Tool("Books an itinerary, and pays for it.", ITINERARY, book),
    }
)
