"""The `OTEL_*` variables that choose exporters. The SDK reads all the others itself."""

import os
from typing import Literal

from dra_store.errors import InvalidInputError

Signal = Literal["traces", "metrics", "logs"]
Protocol = Literal["grpc", "http/protobuf"]


def _read(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def is_sdk_disabled() -> bool:
    return _read("OTEL_SDK_DISABLED") == "true"


def exports_otlp(signal: Signal) -> bool:
    """Unlike in the SDK, nothing goes to localhost unless a variable asks for an export."""
    if is_sdk_disabled():
        return False
    variable = f"OTEL_{signal.upper()}_EXPORTER"
    chosen = {name.strip() for name in _read(variable).split(",")} - {""}
    known = ("otlp", "none", "prometheus") if signal == "metrics" else ("otlp", "none")
    if unknown := sorted(chosen.difference(known)):
        raise InvalidInputError(f"{variable} names {unknown[0]!r}. Use {' or '.join(known)}.", field=variable)
    if chosen:
        return "otlp" in chosen
    return bool(_read(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT") or _read("OTEL_EXPORTER_OTLP_ENDPOINT"))


def otlp_protocol(signal: Signal) -> Protocol:
    for variable in (f"OTEL_EXPORTER_OTLP_{signal.upper()}_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"):
        match _read(variable):
            case "":
                continue
            case "grpc":
                return "grpc"
            case "http/protobuf":
                return "http/protobuf"
            case other:
                raise InvalidInputError(f"{variable} is {other!r}. Use grpc or http/protobuf.", field=variable)
    return "grpc"
