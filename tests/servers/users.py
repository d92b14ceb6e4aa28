"""A server on the official SDK, with a tool for each way in which that wraps what a function returns."""

import json

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

server = MCPServer("users")


class User(BaseModel):
    id: str
    account: int


def users(start, count):
    return [User(id=f"user-{n}-private", account=900100200 + n) for n in range(start, start + count)]


@server.tool()
def typed_list(start: int, count: int) -> list[User]:
    return users(start, count)


@server.tool()
def untyped_list(start: int, count: int):
    return [user.model_dump() for user in users(start, count)]


@server.tool()
def optional(start: int, count: int) -> User | None:
    return users(start, count)[0]


@server.tool()
def json_text(start: int, count: int) -> str:
    return json.dumps([user.model_dump() for user in users(start, count)])


@server.tool()
def prose(start: int, count: int) -> str:
    return f"found {users(start, count)}"


@server.tool()
def lines(start: int, count: int) -> list[str]:
    return [f"found {user}" for user in users(start, count)]


server.run()
