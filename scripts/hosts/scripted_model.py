"""A model on loopback that plays a list of tool calls, in Anthropic's, OpenAI's or Google's API."""

import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Json = dict[str, Any]

LAST_WORDS = "The script is over."


@dataclass(frozen=True)
class Call:
    """Only the Responses API has namespaces, and tools that take bare text."""

    name: str
    args: Json | str
    namespace: str | None = None


def anthropic_events(call: Call | None, turn: int) -> list[Json]:
    usage = {"input_tokens": 20, "output_tokens": 10}
    message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": "scripted"}
    block: Json = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": LAST_WORDS}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{turn}", "name": call.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.args)}
    return [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if call else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    ]


def openai_events(call: Call | None, turn: int) -> list[Json]:
    item: Json
    if call is None:
        item = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": LAST_WORDS}],
        }
    else:
        item = {"call_id": f"call_{turn}", "name": call.name}
        if isinstance(call.args, str):
            item |= {"type": "custom_tool_call", "input": call.args}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(call.args)}
        if call.namespace:
            item["namespace"] = call.namespace
    usage = {"input_tokens": 20, "output_tokens": 10, "total_tokens": 30}
    return [
        {"type": "response.created", "response": {"id": f"resp_{turn}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{turn}", "usage": usage}},
    ]


def google_events(call: Call | None, turn: int) -> list[Json]:
    part = {"functionCall": {"name": call.name, "args": call.args}} if call else {"text": LAST_WORDS}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 20, "candidatesTokenCount": 10, "totalTokenCount": 30}
    return [{"responseId": f"resp_{turn}", "candidates": [candidate], "usageMetadata": usage}]


STREAMS = {
    "/messages": anthropic_events,
    "/responses": openai_events,
    ":streamGenerateContent": google_events,
}


def offers_tools(request: Json) -> bool:
    """For its newer models, Codex lists the tools in an input item."""
    return any(part.get("tools") for part in [request, *request.get("input", [])])


class Model:
    """Each request that offers tools gets the next call. Any other, such as for a title, gets text.

    It is also the hosts' HTTPS proxy, which forwards nothing: `refused` names what they tried to reach.
    """

    def __init__(self) -> None:
        self.script: Sequence[Call] = []
        self.played = 0
        self.requests: list[str] = []
        self.refused: list[str] = []
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), lambda *args: Handler(self, *args))
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.server.shutdown()
        self.server.server_close()

    def saw(self, text: str) -> bool:
        return any(text in request for request in self.requests)

    def next_call(self, request: Json) -> Call | None:
        if not offers_tools(request) or self.played == len(self.script):
            return None
        self.played += 1
        return self.script[self.played - 1]

    def answer(self, path: str, body: str) -> tuple[int, str, str]:
        """Returns a status, a content type and a body."""
        self.requests.append(body)
        turn = len(self.requests)
        if path.endswith(":generateContent"):
            return 200, "application/json", json.dumps(google_events(None, turn)[0])
        for suffix, events in STREAMS.items():
            if path.endswith(suffix):
                frames = map(frame, events(self.next_call(json.loads(body)), turn))
                return 200, "text/event-stream", "".join(frames)
        return 404, "application/json", "{}"


def frame(event: Json) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


class Handler(BaseHTTPRequestHandler):
    def __init__(self, model: Model, *args: Any) -> None:
        self.model = model
        super().__init__(*args)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        self.reply(*self.model.answer(self.path.partition("?")[0], body))

    def do_GET(self) -> None:
        self.reply(404, "application/json", "{}")

    def do_CONNECT(self) -> None:
        self.model.refused.append(self.path)
        self.reply(403, "text/plain", "")

    def reply(self, status: int, content_type: str, body: str) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: Any) -> None:
        pass
