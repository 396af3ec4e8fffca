"""Turns plain async methods into gRPC handlers. Errors become statuses here, and nowhere else."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, aclosing, nullcontext
from typing import Any, NamedTuple, TypeAlias

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from dra_store.errors import InvalidInputError, ReadOnlyError, StoreError, UnavailableError
from dra_store.wire.errors import abort

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
Observer = Callable[[str, Any], AbstractContextManager[None]]

_UNOBSERVED = nullcontext()

logger = logging.getLogger(__name__)


class Service(NamedTuple):
    descriptor: ServiceDescriptor
    # Has a method for each RPC, which takes the request and the context. One that streams its replies is a
    # generator; if it also takes a stream, it is called once for each request and returns the reply.
    methods: object
    # On a read-only socket all of its methods are refused.
    writes: bool = False


class Calls:
    """What the handlers of all sockets share."""

    def __init__(self, observe: Observer | None) -> None:
        self.in_flight = 0
        self.draining = False
        self.observe = observe

    def handlers(self, service: Service, *, read_only: bool) -> dict[str, "grpc.RpcMethodHandler[Any, Any]"]:
        is_refused = read_only and service.writes
        return {
            method.name: _Method(self, method, getattr(service.methods, method.name), is_refused).handler()
            for method in service.descriptor.methods
        }


class _Method:
    def __init__(self, calls: Calls, method: MethodDescriptor, run: Any, is_refused: bool) -> None:
        self._calls, self._method, self._run, self._is_refused = calls, method, run, is_refused
        self._path = f"/{method.containing_service.full_name}/{method.name}"
        self._request_class = GetMessageClass(method.input_type)

    def handler(self) -> "grpc.RpcMethodHandler[Any, Any]":
        if self._method.client_streaming:
            return grpc.stream_stream_rpc_method_handler(self._exchange)
        if self._method.server_streaming:
            return grpc.unary_stream_rpc_method_handler(self._replies)
        return grpc.unary_unary_rpc_method_handler(self._unary)

    def _admit(self, raw: bytes) -> Any:
        """gRPC would call a request that it cannot parse an internal error."""
        if self._is_refused:
            raise ReadOnlyError("this socket is read-only.")
        if self._calls.draining:
            raise UnavailableError("the store is shutting down.")
        try:
            return self._request_class.FromString(raw)
        except DecodeError:
            raise InvalidInputError(f"the request is not a valid {self._method.input_type.name}") from None

    async def _unary(self, raw: bytes, context: Context) -> Any:
        calls = self._calls
        calls.in_flight += 1
        try:
            with calls.observe(self._path, context) if calls.observe else _UNOBSERVED:
                return (await self._run(self._admit(raw), context)).SerializeToString()
        except Exception as error:
            await abort(context, _explained(error, self._path))
        finally:
            calls.in_flight -= 1

    async def _replies(self, raw: bytes, context: Context) -> AsyncIterator[bytes]:
        try:
            with self._calls.observe(self._path, context) if self._calls.observe else _UNOBSERVED:
                async with aclosing(self._run(self._admit(raw), context)) as stream:
                    async for reply in stream:
                        yield reply.SerializeToString()
        except Exception as error:
            await abort(context, _explained(error, self._path))

    async def _exchange(self, _: object, context: Context) -> None:
        while (raw := await context.read()) is not grpc.aio.EOF:
            await context.write(await self._unary(raw, context))


def _explained(error: Exception, path: str) -> StoreError:
    if isinstance(error, StoreError):
        return error
    logger.error("%s failed", path, exc_info=error)
    return StoreError("the store hit a bug, which its own log describes. Please report it.")
