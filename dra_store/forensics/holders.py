"""Who held which device, from when to when."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from dra_store.core.apply import apply
from dra_store.core.events import Record, Source
from dra_store.core.ownership import name_pod, pods_of
from dra_store.core.state import State
from dra_store.core.subjects import EventFilter, subjects
from dra_store.core.views import admin_devices, device_uses
from dra_store.forensics.period import state_before
from dra_store.log.history import History
from dra_store.model.claim_info import Ref


class Holding(msgspec.Struct, kw_only=True):
    device: str
    claim: Ref
    pods: list[Ref]
    since: datetime
    until: datetime | None = None
    admin_access: bool
    share_id: str
    witnesses: list[Source]
    # The records at which it was first seen, and at which it ended.
    evidence: list[int]


class Holdings:
    def __init__(self) -> None:
        self.all: list[Holding] = []
        self._open: dict[str, dict[str, Holding]] = {}

    def update(self, state: State, claim_uids: Iterable[str]) -> None:
        for uid in sorted(claim_uids):
            before, after = self._open.pop(uid, {}), {}
            claim = state.claims.get(uid)
            for identity, witness, preparation, device in device_uses(claim) if claim else ():
                assert claim
                key = str(identity)
                if key not in before:
                    before[key] = Holding(
                        device=key,
                        claim=claim.ref,
                        pods=[],
                        since=preparation.held_since or preparation.since,
                        admin_access=False,
                        share_id=device.share_id,
                        witnesses=[],
                        evidence=[preparation.sequence],
                    )
                    self.all.append(before[key])
                after[key] = holding = before[key]
                holding.claim = claim.ref
                holding.admin_access |= device.admin_access or identity in admin_devices(claim)
                holding.witnesses = sorted({*holding.witnesses, witness})
                pods = {pod.uid: pod for pod in holding.pods}
                pods.update(
                    (each, name_pod(state, claim, each)) for each in pods_of(claim) if not pods.get(each, Ref("")).name
                )
                holding.pods = list(pods.values())
            for key in before.keys() - after.keys():
                before[key].until = state.time
                before[key].evidence.append(state.sequence)
            if after:
                self._open[uid] = after


def _claims_in(record: Record) -> set[str]:
    return {key.split(" ")[1] for key in subjects(record.event) if key.startswith("claim ")}


def holders_at(state: State, devices: Iterable[str]) -> list[Holding]:
    holdings, wanted = Holdings(), set(devices)
    holdings.update(
        state, (uid for uid, claim in state.claims.items() if any(str(use[0]) in wanted for use in device_uses(claim)))
    )
    return sorted((each for each in holdings.all if each.device in wanted), key=lambda each: each.since)


def holders_between(history: History, devices: Iterable[str], first: int, last: int) -> list[Holding]:
    """Claims do not depend on one another, so only the events of those that had the device are replayed."""
    wanted, state = tuple(devices), state_before(history, first, last)
    first = state.sequence + 1
    uids = {each.claim.uid for each in holders_at(state, wanted)}
    uids.update(
        uid for record in history.events(EventFilter(devices=wanted), first, last) for uid in _claims_in(record)
    )
    holdings = Holdings()
    holdings.update(state, uids)
    changed: set[str] = set()
    for record in history.events(EventFilter(claim_uids=tuple(uids)), first, last) if uids else ():
        if record.time != state.time:  # All of a transaction's records share one time.
            holdings.update(state, changed)
            changed = set()
        apply(state, record)
        changed |= _claims_in(record)
    holdings.update(state, changed)
    found = sorted((each for each in holdings.all if each.device in wanted), key=lambda each: each.since)
    if any(not pod.name for each in found for pod in each.pods):
        names = history.subjects("pod", first, last)
        for each in found:
            each.pods = [_named(pod, names.get(pod.uid, ())) for pod in each.pods]
    return found


def _named(pod: Ref, aliases: Iterable[str]) -> Ref:
    namespace, _, name = min(aliases, default="").rpartition("/")
    return pod if pod.name else Ref(pod.uid, namespace, name)
