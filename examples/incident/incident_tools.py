"""Telemetry and deployment, as an MCP server. Each rollback is written to state/changes.jsonl."""

import json
from pathlib import Path
from typing import Any

from stdio_server import Json, Tool, ToolError, record, serve

HERE = Path(__file__).parent
CHANGES = HERE / "state/changes.jsonl"


def read(source: str) -> Any:
    sources = {str(it.relative_to(HERE / "data").with_suffix("")): it for it in HERE.glob("data/**/*.json")}
    if source not in sources:
        raise ToolError("not found")
    return json.loads(sources[source].read_text("utf-8-sig"))


def roll_back(service: str, version: str) -> Json:
    if not any((it["service"], it["previous"]) == (service, version) for it in read("telemetry/deploys")):
        raise ToolError(f"{service} never ran {version}")
    change = {"service": service, "version": version}
    CHANGES.parent.mkdir(exist_ok=True)
    with CHANGES.open("a") as changes:
        print(json.dumps(change), file=changes)
    return change


serve(
    {
        "read": Tool("Reads the alert, telemetry or evidence.", record(source="string"), read),
        "roll_back": Tool("Rolls a service back.", record(service="string", version="string"), roll_back),
    }
)
