"""Log messages and list-change notifications, for clients of both protocol eras."""

from typing import get_args

import mcp_types as types
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, PromptsListChanged, ToolsListChanged

from .inputs import Context, is_modern

# 2026-07-28 clients hear of changes through `subscriptions/listen`, which reads this bus.
BUS = InMemorySubscriptionBus()

# Handshake-era state. Closed sessions stay here; the SDK drops what is sent to them.
_sessions: list[ServerSession] = []
_log_levels: dict[str | None, types.LoggingLevel] = {}

_SEVERITY = get_args(types.LoggingLevel)


def _session_id(ctx: Context) -> str | None:
    return ctx.request.headers.get("mcp-session-id") if ctx.request else None


async def remember_session(ctx: Context, _params: types.NotificationParams) -> None:
    _sessions.append(ctx.session)


async def set_log_level(ctx: Context, params: types.SetLevelRequestParams) -> types.EmptyResult:
    _log_levels[_session_id(ctx)] = params.level
    return types.EmptyResult()


async def log_info(ctx: Context, message: str) -> None:
    # In 2026-07-28 the level comes with each request, and the SDK applies it.
    threshold = "debug" if is_modern(ctx) else _log_levels.get(_session_id(ctx), "debug")
    if _SEVERITY.index(threshold) <= _SEVERITY.index("info"):
        await ctx.session.send_log_message("info", message, related_request_id=ctx.request_id)


async def tools_changed() -> None:
    await BUS.publish(ToolsListChanged())
    for session in list(_sessions):
        await session.send_tool_list_changed()


async def prompts_changed() -> None:
    await BUS.publish(PromptsListChanged())
    for session in list(_sessions):
        await session.send_prompt_list_changed()
