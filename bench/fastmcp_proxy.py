"""FastMCP as a proxy with no policy and no log: one open client upstream, and JSON responses.

Usage: fastmcp_proxy.py UPSTREAM_URL PORT
"""

import asyncio
import sys

from fastmcp import Client
from fastmcp.server import create_proxy


async def main(url: str, port: int) -> None:
    async with Client(url) as client:
        await create_proxy(client).run_http_async(
            host="127.0.0.1",
            port=port,
            json_response=True,
            show_banner=False,
            log_level="error",
            uvicorn_config={"access_log": False},
        )


asyncio.run(main(sys.argv[1], int(sys.argv[2])))
