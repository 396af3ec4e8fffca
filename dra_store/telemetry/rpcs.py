"""A span and a duration for each RPC."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from opentelemetry import propagate
from opentelemetry.metrics import Meter
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer

from dra_store.errors import StoreError
from dra_store.telemetry.logs import current_trace

_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)
# The others blame the caller, and OpenTelemetry's conventions leave the server's span unmarked for them.
_SERVER_FAULTS = frozenset({"UNKNOWN", "DEADLINE_EXCEEDED", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"})


class RpcObserver:
    def __init__(self, tracer: Tracer | None, meter: Meter) -> None:
        self._tracer = tracer
        self._duration = meter.create_histogram(
            "dra_store.rpc.duration",
            "s",
            "How long RPCs took. A stream counts once, when it ends.",
            explicit_bucket_boundaries_advisory=_BUCKETS_S,
        )

    @contextmanager
    def observe(self, method: str, context: "grpc.aio.ServicerContext[Any, Any]") -> Iterator[None]:
        method = method.removeprefix("/")
        span = _start_span(self._tracer, method, context) if self._tracer else None
        started_s = time.perf_counter()
        failure: BaseException | None = None
        try:
            yield
        except BaseException as error:
            failure = error
            raise
        finally:
            code = _code_of(failure, context)
            self._duration.record(time.perf_counter() - started_s, {"method": method, "code": code})
            if span:
                _end_span(span, code, failure)


def _start_span(tracer: Tracer, method: str, context: "grpc.aio.ServicerContext[Any, Any]") -> Span:
    headers = {key: value for key, value in context.invocation_metadata() or () if isinstance(value, str)}
    attributes = {"rpc.system.name": "grpc", "rpc.method": method}
    span = tracer.start_span(method, propagate.extract(headers), SpanKind.SERVER, attributes)
    ids = span.get_span_context()
    # Never reset: each RPC has a task of its own, and a cancelled stream is closed from another.
    current_trace.set((f"{ids.trace_id:032x}", f"{ids.span_id:016x}"))
    return span


def _end_span(span: Span, code: str, failure: BaseException | None) -> None:
    span.set_attribute("rpc.response.status_code", code)
    if isinstance(failure, StoreError):
        span.set_attribute("dra_store.reason", failure.reason)
    if code in _SERVER_FAULTS:
        span.set_attribute("error.type", code)
        span.set_status(StatusCode.ERROR, str(failure or ""))
    span.end()


def _code_of(failure: BaseException | None, context: "grpc.aio.ServicerContext[Any, Any]") -> str:
    if isinstance(failure, StoreError):
        return failure.code
    if isinstance(failure, asyncio.CancelledError | GeneratorExit):
        return "CANCELLED"
    if isinstance(code := context.code(), grpc.StatusCode):
        return code.name
    return "UNKNOWN" if failure else "OK"
