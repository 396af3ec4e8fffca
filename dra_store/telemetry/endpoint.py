"""The HTTP endpoint for probes and scrapes. It runs on the event loop, so an answer shows that the loop turns."""

import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import NamedTuple

import anyio
import h11
from anyio.abc import SocketStream

from dra_store.errors import InvalidInputError, PreconditionError
from dra_store.tasks import unwrapping_task_group

MAX_CONNECTIONS = 64
REQUEST_TIMEOUT_S = 10
_MAX_REQUEST_BYTES = 16 << 10

logger = logging.getLogger(__name__)


class Page(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


Routes = Mapping[str, Callable[[], Awaitable[Page]]]


def parse_address(address: str) -> tuple[str | None, int]:
    """Without a host, every address of both families."""
    match = re.fullmatch(r"(?:\[(.+)\]|([^:/]*)):([0-9]{1,5})", address.strip())
    if not match or not 0 < int(match[3]) < 65536:
        raise InvalidInputError(
            f"--http is {address!r}. Give HOST:PORT, such as 127.0.0.1:9464, [::1]:9464 or :9464.", field="http"
        )
    return match[1] or match[2] or None, int(match[3])


@asynccontextmanager
async def open_endpoint(address: str, routes: Routes) -> AsyncIterator[None]:
    host, port = parse_address(address)
    try:
        listener = await anyio.create_tcp_listener(local_host=host, local_port=port)
    except (OSError, UnicodeError) as error:
        raise PreconditionError(f"cannot serve HTTP on {address}: {error}. Give --http another address.") from None
    async with listener, unwrapping_task_group() as tasks:
        tasks.start_soon(listener.serve, _Endpoint(routes).serve)
        yield
        tasks.cancel_scope.cancel()


class _Endpoint:
    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._connections: dict[anyio.CancelScope, None] = {}

    async def serve(self, stream: SocketStream) -> None:
        """One request for each connection. At the limit the oldest goes, so that idle ones never fail a probe."""
        if len(self._connections) >= MAX_CONNECTIONS:
            oldest = next(iter(self._connections))
            del self._connections[oldest]
            oldest.cancel()
        async with stream:
            with anyio.move_on_after(REQUEST_TIMEOUT_S) as scope:
                self._connections[scope] = None
                with suppress(anyio.EndOfStream, anyio.BrokenResourceError, OSError):
                    await self._exchange(stream)
        self._connections.pop(scope, None)

    async def _exchange(self, stream: SocketStream) -> None:
        connection = h11.Connection(h11.SERVER, _MAX_REQUEST_BYTES)
        method = b"GET"
        try:
            while not isinstance(request := connection.next_event(), h11.Request):
                connection.receive_data(await stream.receive())
        except h11.RemoteProtocolError as error:
            page = Page(HTTPStatus(error.error_status_hint), b"not a valid HTTP request\n")
        else:
            method = request.method
            page = await self._page(method, request.target.decode().partition("?")[0])
        headers = [
            ("Content-Type", page.content_type),
            ("Content-Length", str(len(page.body))),
            ("Allow", "GET, HEAD"),
            ("Connection", "close"),
        ]
        head = connection.send(h11.Response(status_code=page.status, reason=page.status.phrase, headers=headers))
        await stream.send(head if method == b"HEAD" else head + page.body)

    async def _page(self, method: bytes, path: str) -> Page:
        if path not in self._routes:
            return Page(HTTPStatus.NOT_FOUND, f"try {', '.join(self._routes)}\n".encode())
        if method not in (b"GET", b"HEAD"):
            return Page(HTTPStatus.METHOD_NOT_ALLOWED, b"use GET\n")
        try:
            return await self._routes[path]()
        except Exception:
            logger.exception("cannot answer %s", path)
            return Page(HTTPStatus.INTERNAL_SERVER_ERROR, b"see the store's log\n")
