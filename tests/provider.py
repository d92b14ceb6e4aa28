"""A scripted OpenAI-compatible provider, in a thread of the test's."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-provider-0123456789"
USAGE = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}


def completion(content=None, *calls, usage=USAGE):
    """Each call is a name and its arguments."""
    text = lambda args: args if isinstance(args, str) else json.dumps(args)  # noqa: E731
    made = [
        {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": text(args)}}
        for n, (name, args) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": content} | ({"tool_calls": made} if made else {})
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if made else "stop"}
    return {
        "id": "c1",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [choice],
        "usage": usage,
    }


def chunks(*words, usage=USAGE):
    chunk = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    deltas = [{"delta": {"content": word}} for word in words] + [{"delta": {}, "finish_reason": "stop"}]
    return [
        *(chunk | {"choices": [{"index": 0, **it}]} for it in deltas),
        chunk | {"choices": [], "usage": usage},
        "[DONE]",
    ]


def response_events(item):
    """Of the Responses API."""
    usage = {"input_tokens": 20, "output_tokens": 10, "total_tokens": 30}
    return [
        {"type": "response.created", "response": {"id": "r1"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "r1", "usage": usage}},
    ]


class Provider:
    """`script` holds its answers in turn, and the last is repeated.

    An answer is a JSON object, bytes, a (status, body, headers) tuple, a list of events to stream, or a
    function of the request that returns one of those. A function among the events is called there.
    """

    def __init__(self):
        self.script, self.requests, self.headers = [completion("hello")], [], []
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def log_message(self, *args):
                pass

            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                provider.requests.append(request)
                provider.headers.append({"path": self.path} | {k.lower(): v for k, v in self.headers.items()})
                answer = provider.script.pop(0) if len(provider.script) > 1 else provider.script[0]
                answer = answer(request) if callable(answer) else answer
                status, body, headers = answer if isinstance(answer, tuple) else (200, answer, {})
                self.send_response(status)
                kind = "text/event-stream" if isinstance(body, list) else "application/json"
                for name, value in ({"content-type": kind} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                if not isinstance(body, list):
                    self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())
                for event in body if isinstance(body, list) else []:
                    if callable(event):
                        event()
                    else:
                        self.wfile.write(
                            f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
                        )

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}/v1"
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def toml(self, more=""):
        return f'[models.small]\nurl = "{self.url}"\nkey = "{KEY}"\nname = "their-name"\n{more}\n'

    def close(self):
        self.server.shutdown()
        self.server.server_close()
