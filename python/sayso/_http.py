"""HTTP/1.1 on kept connections. A general client takes longer than sayso does to decide, and may retry."""

import os
import select
import socket
import time
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import httptools

CONNECT_SECONDS = 10
# Well under the server's 75, so that it never closes a connection as a request goes out.
IDLE_SECONDS = 30
MAX_IDLE = 64


class Request(NamedTuple):
    method: str
    path: str
    headers: bytes
    body: bytes = b""
    wait: int = 0


class NotSent(Exception):
    """The request certainly never left."""


class Lost(Exception):
    """The request may have arrived, and no answer came."""


class Response:
    """The target of the parser's callbacks."""

    def __init__(self) -> None:
        self.status, self.chunks, self.keeps_alive = 0, list[bytes](), False
        self.on_body = self.chunks.append
        self._parser = httptools.HttpResponseParser(self)

    def on_message_complete(self) -> None:
        self.status, self.keeps_alive = self._parser.get_status_code(), self._parser.should_keep_alive()
        del self._parser

    def feed(self, data: bytes) -> None:
        if not data:
            raise ConnectionError("the connection was closed")
        self._parser.feed_data(data)


class Endpoint:
    """Safe to share between threads, event loops and forks."""

    def __init__(self, url: str, timeout: float) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
            raise ValueError("sayso's URL must be like http://127.0.0.1:7878, with no user or password")
        self._address = (parts.hostname, parts.port or {"http": 80, "https": 443}[parts.scheme])
        self._host, self._prefix = parts.netloc, parts.path.rstrip("/").removesuffix("/v1")
        self.url = f"{parts.scheme}://{self._host}{self._prefix}"
        self._timeout, self._idle, self._pid = timeout, list[tuple[socket.socket, float]](), os.getpid()
        self._tls = None
        if parts.scheme == "https":
            import ssl

            self._tls = ssl.create_default_context()

    def exchange(self, request: Request) -> Response:
        connection, response = self._reuse() or self._connect(), Response()
        try:
            connection.settimeout(self._timeout + request.wait)
            # A server that refuses a body stops reading it, and has still answered.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.sendall(self._encode(request))
            while not response.status:
                response.feed(connection.recv(1 << 16))
        except (OSError, httptools.HttpParserError) as error:
            raise Lost(str(error)) from error
        finally:
            self._release(connection, response)
        return response

    async def aexchange(self, request: Request) -> Response:
        import asyncio

        # A loop's own socket calls take no TLS.
        if self._tls:
            return await asyncio.to_thread(self.exchange, request)
        loop, response = asyncio.get_running_loop(), Response()
        connection = self._reuse() or await asyncio.to_thread(self._connect)
        try:
            connection.setblocking(False)
            async with asyncio.timeout(self._timeout + request.wait):
                with suppress(BrokenPipeError, ConnectionResetError):
                    await loop.sock_sendall(connection, self._encode(request))
                while not response.status:
                    response.feed(await loop.sock_recv(connection, 1 << 16))
        except (OSError, httptools.HttpParserError) as error:
            raise Lost(str(error) or "timed out") from error
        finally:
            self._release(connection, response)
        return response

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection, _ in idle:
            connection.close()

    def _encode(self, request: Request) -> bytes:
        head = f"{request.method} {self._prefix}/v1/{request.path} HTTP/1.1\r\nHost: {self._host}\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(request.body)}\r\n"
        return b"".join((head.encode(), request.headers, b"\r\n", request.body))

    def _connect(self) -> socket.socket:
        try:
            connection = socket.create_connection(self._address, CONNECT_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                return self._tls.wrap_socket(connection, server_hostname=self._address[0])
        except OSError as error:
            raise NotSent(str(error)) from error
        return connection

    def _reuse(self) -> socket.socket | None:
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self.close()
        with suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < IDLE_SECONDS and _is_quiet(connection):
                    return connection
                connection.close()
        return None

    def _release(self, connection: socket.socket, response: Response) -> None:
        if response.keeps_alive and len(self._idle) < MAX_IDLE:
            self._idle.append((connection, time.monotonic()))
        else:
            connection.close()


def _is_quiet(connection: socket.socket) -> bool:
    """A connection that the server has closed is readable. A write sent on it would be of unknown outcome."""
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return not poll.poll(0)


def header(name: str, given: object) -> bytes:
    if given is None:
        return b""
    value = str(given)
    if not value.isprintable() or value != value.strip():
        raise ValueError(f"the value for {name} can have no control character, and no space at either end")
    return f"{name}: {value}\r\n".encode()
