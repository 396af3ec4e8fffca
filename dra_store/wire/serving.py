"""Starting and stopping a gRPC server on a Unix socket."""

import socket
from collections.abc import Callable, Sequence
from pathlib import Path

import anyio
import grpc

from dra_store.errors import PreconditionError
from dra_store.wire.sockets import address_of

DRAIN_TIMEOUT_S = 10
_FLUSH_S = 0.05


def is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except OSError as error:
            return isinstance(error, BlockingIOError)  # Its backlog is full.
        return True


def bind_socket(server: grpc.aio.Server, path: Path) -> None:
    try:
        server.add_insecure_port(address_of(path))
    except RuntimeError:
        raise PreconditionError(f"cannot listen at {path}. Is its directory there, and writable?", file=path) from None
    path.chmod(0o600)


async def drain(servers: Sequence[grpc.aio.Server], in_flight: Callable[[], int]) -> None:
    """Takes no new calls, lets those at work finish, and then ends the streams, which never would."""
    with anyio.CancelScope(shield=True):
        async with anyio.create_task_group() as tasks:
            for server in servers:
                tasks.start_soon(server.stop, DRAIN_TIMEOUT_S)
            with anyio.move_on_after(DRAIN_TIMEOUT_S):
                while in_flight():  # noqa: ASYNC110
                    await anyio.sleep(_FLUSH_S)
            await anyio.sleep(_FLUSH_S)
            for server in servers:
                await server.stop(None)
