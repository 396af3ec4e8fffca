"""What the store's answers become."""

from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from dra_store.core.state import Gap
from dra_store.core.views import PreparationView
from dra_store.model.claim_info import Ref
from dra_store.wire.convert import from_message

T = TypeVar("T")


class Written(msgspec.Struct, frozen=True, gc=False):
    """The fields of WriteResponse."""

    sequence: int
    changed: bool
    revision: int
    attempt: int
    preparation: PreparationView | None


class DriverClaim(msgspec.Struct, frozen=True, kw_only=True):
    claim: Ref
    revision: int
    pod_uids: tuple[str, ...]
    preparation: PreparationView


class Listing(list[T]):
    """A whole list as of one record. With `gaps` it may be out of date."""

    def __init__(self, items: Iterable[T], header: Any) -> None:
        super().__init__(items)
        self.log_id: str = header.log_id
        self.sequence: int = header.sequence
        self.gaps = tuple(from_message(gap, Gap) for gap in header.gaps)


def written(result: Any, sequence: int) -> Written:
    preparation = from_message(result.preparation, PreparationView) if result.HasField("preparation") else None
    return Written(sequence, result.changed, result.revision, result.attempt, preparation)
