"""The base of every stored value, and the hooks that let msgspec carry quantities as text."""

from typing import Any

import msgspec

from dra_store.model.quantity import Quantity


class Value(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Immutable, the mappings inside included: states and snapshots share values without copying them."""


def encode_hook(value: Any) -> str:
    if isinstance(value, Quantity):
        return str(value)
    raise NotImplementedError(type(value))


def schema_hook(kind: type) -> dict[str, str]:
    if kind is Quantity:
        return {"type": "string", "description": "A Kubernetes quantity, such as 500m or 1Gi."}
    raise NotImplementedError(kind)


def decode_hook(kind: type, value: Any) -> Quantity:
    if kind is Quantity:
        return Quantity.from_json(value)
    raise NotImplementedError(kind)
