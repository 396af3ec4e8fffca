"""The rules that it takes two claims to break."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from dra_store.core.events import Source
from dra_store.core.ownership import conflict
from dra_store.core.state import ClaimState
from dra_store.core.views import device_uses
from dra_store.forensics.case import Case
from dra_store.forensics.finding import Suspicion
from dra_store.model.claim_info import Device, DeviceId
from dra_store.model.times import format_second


class _Use(NamedTuple):
    witness: Source
    device: Device
    since: datetime
    sequence: int
    # Whether it is known if this is admin access or a share.
    is_confirmed: bool


def _uses(claim: ClaimState) -> dict[DeviceId, list[_Use]]:
    allocation = claim.object.status.allocation if claim.object else None
    uses: dict[DeviceId, list[_Use]] = {}
    for identity, witness, preparation, device in device_uses(claim):
        results = [each for each in allocation.devices.results if each.device_id == identity] if allocation else []
        if results and witness != "driver":
            is_admin = all(each.admin_access for each in results)
            device = replace(device, admin_access=is_admin, share_id=device.share_id or results[0].share_id)
        since = preparation.held_since or preparation.since
        is_confirmed = bool(allocation) or witness == "driver"
        uses.setdefault(identity, []).append(_Use(witness, device, since, preparation.sequence, is_confirmed))
    return uses


def device_conflict(one: Case, other: Case) -> Iterator[Suspicion]:
    own, theirs = _uses(one.claim), _uses(other.claim)
    for identity in sorted(own.keys() & theirs.keys()):
        # The first witness knows best what kind of use it is.
        first, second = own[identity][0], theirs[identity][0]
        if not conflict(first.device, second.device):
            continue
        (earlier, older), (later, newer) = sorted([(first, one), (second, other)], key=lambda each: each[0].since)
        has_one_witness = not {use.witness for use in own[identity]}.isdisjoint(use.witness for use in theirs[identity])
        is_confirmed = first.is_confirmed and second.is_confirmed
        doubt = " This is unconfirmed: without both claim objects, it could be admin access or a share."
        yield older.suspect(
            "device-conflict",
            "error" if is_confirmed else "warning",
            f"{identity} is held by claim {older.with_pods()} since {format_second(earlier.since)}, and by claim "
            f"{newer.with_pods()} since {format_second(later.since)}.{'' if is_confirmed else doubt}",
            f"Tearing down either claim breaks the other. Delete the pods of {older.ref}, then recreate those of "
            f"{newer.ref}.",
            since=later.since,
            evidence=[earlier.sequence, later.sequence],
            patience=0 if has_one_witness else 1,
            others=[newer],
            devices=[identity],
        )


def name_reused(one: Case, other: Case) -> Iterator[Suspicion]:
    if not one.ref.name or str(one.ref) != str(other.ref):
        return
    # Within one transaction, the one that the API server still has is the newer.
    old, new = sorted([one, other], key=lambda case: (case.claim.object is not None, case.claim.first_seen))
    if holders := sorted({work.witness for work in old.every_work}):
        since = max(old.claim.first_seen, new.claim.first_seen)
        yield old.suspect(
            "name-reused",
            "warning",
            f"the name {old.ref} now means claim {new.ref.uid}, but {' and '.join(holders)} still holds the earlier "
            f"claim of that name, {old.ref.uid}.",
            "Kubelet knows claims by name, so pods of the new one wait, or get the old one's devices. Have the old one "
            "unprepared first.",
            since=since.time,
            evidence=[since.sequence, *(work.preparation.sequence for work in old.every_work)],
            others=[new],
        )


PAIR_RULES = (device_conflict, name_reused)
