"""An MCP server with the tools, resources and prompts that the conformance suite's scenarios call.

    python conformance_fixture.py            # stdio
    python conformance_fixture.py --port 0   # streamable HTTP; the first line on stdout is the URL

Both transports serve both protocol eras. A suite run leaves the tool and prompt lists changed, so
start a new process for each run that depends on the initial lists.
"""

import argparse
import socket
import warnings
from typing import Any

import anyio
import mcp_types as types
import uvicorn
from conformance_parts import notifications, prompts, resources, tools
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import ListenHandler
from mcp.shared.exceptions import MCPDeprecationWarning

NAME = "sayso-conformance-fixture"


class Fixture(Server[Any]):
    def create_initialization_options(self, *_args: Any, **_kwargs: Any) -> InitializationOptions:
        # The SDK's HTTP transport passes no options, which would advertise `listChanged: false`.
        changes = NotificationOptions(tools_changed=True, prompts_changed=True)
        return super().create_initialization_options(changes)


def build_server() -> Fixture:
    server = Fixture(
        NAME,
        version="1",
        on_list_tools=tools.list_tools,
        on_call_tool=tools.call_tool,
        on_list_prompts=prompts.list_prompts,
        on_get_prompt=prompts.get_prompt,
        on_completion=prompts.complete,
        on_list_resources=resources.list_resources,
        on_list_resource_templates=resources.list_templates,
        on_read_resource=resources.read_resource,
        on_subscribe_resource=resources.acknowledge_subscription,
        on_unsubscribe_resource=resources.acknowledge_subscription,
        on_subscriptions_listen=ListenHandler(notifications.BUS),
        on_set_logging_level=notifications.set_log_level,
    )
    server.add_notification_handler(
        "notifications/initialized", types.NotificationParams, notifications.remember_session
    )
    # Seals every `requestState` on the way out and refuses one that comes back altered.
    server.middleware.append(RequestStateBoundary(RequestStateSecurity.ephemeral(), default_audience=NAME))
    return server


async def serve_stdio(server: Fixture) -> None:
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def serve_http(server: Fixture, port: int) -> None:
    # Listening starts before the URL is printed, so a client may connect as soon as it has read it.
    listener = socket.create_server(("127.0.0.1", port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    config = uvicorn.Config(server.streamable_http_app(), log_level="warning", timeout_graceful_shutdown=1)
    uvicorn.Server(config).run(sockets=[listener])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, help="serve HTTP on this loopback port (0 picks a free one)")
    port = parser.parse_args().port

    # 2026-07-28 deprecates logging, which the suite still requires.
    warnings.simplefilter("ignore", MCPDeprecationWarning)
    if port is None:
        anyio.run(serve_stdio, build_server())
    else:
        serve_http(build_server(), port)


if __name__ == "__main__":
    main()
