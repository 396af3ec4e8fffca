"""What `fit` answers. The field names are those of its JSON."""

from typing import Any, Literal

import msgspec

from dra_store.simulate.candidates import Way

Answer = Literal["fits", "does-not-fit", "could-not-decide"]


class Removal(msgspec.Struct):
    condition: str
    devices: int


class Holder(msgspec.Struct, frozen=True):
    device: str
    claim: str
    pods: tuple[str, ...]


class RequestReport(msgspec.Struct, kw_only=True):
    claim: str
    request: str
    needs: int
    devices: int
    removed: list[Removal]
    left: int
    holders: list[Holder]


class Verdict(msgspec.Struct, kw_only=True):
    # "Pod" or "ResourceClaim".
    kind: str
    name: str
    answer: Answer
    reason: str = ""
    # If it fits: its claims as manifests, each with its allocation.
    claims: list[dict[str, Any]] = []
    requests: list[RequestReport] = []


def report_on(way: Way) -> RequestReport:
    holders = (
        Holder(
            str(hold.result.device_id), str(hold.claim.ref), tuple(each.name for each in hold.claim.status.reserved_for)
        )
        for hold in way.holders
    )
    return RequestReport(
        claim=str(way.claim.ref),
        request=way.alternative.name,
        needs=way.count,
        devices=way.total,
        removed=[Removal(*each) for each in way.removed.items()],
        left=len(way.candidates),
        holders=list(dict.fromkeys(holders)),
    )
