"""How events change a pod: its size at each stage, and the resize under way."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from dra_store.core import events as ev
from dra_store.core.events import Record, Stage
from dra_store.core.state import (
    COMMAND_SOURCES,
    NO_POD_ACCOUNT,
    Departure,
    PodAccount,
    PodState,
    Resizing,
    Sized,
    Stamp,
    State,
)
from dra_store.model.claim_info import Ref
from dra_store.model.objects import Pod
from dra_store.model.sizing import Resize, Sizing

_DEPARTURES = 64


def _put(state: State, record: Record, ref: Ref, account: PodAccount, **changes: object) -> None:
    old = state.pods.get(ref.uid) or PodState(ref)
    accounts = dict(old.accounts)
    if account == NO_POD_ACCOUNT:
        accounts.pop(record.source, None)
    else:
        accounts[record.source] = account
    revision = old.revision
    if record.source in COMMAND_SOURCES:
        revision = record.sequence if record.source in accounts else 0
    new = replace(
        old,
        ref=ref if ref.name else old.ref,
        accounts=accounts,
        revision=revision,
        sequence=record.sequence,
        **changes,
    )
    if new.accounts or new.object:
        state.pods[ref.uid] = new
    elif ref.uid in state.pods:
        del state.pods[ref.uid]


def _sized(old: Sized | None, record: Record, sizing: Sizing | None) -> Sized | None:
    if old and old.sizing == sizing:
        return old
    return Sized(sizing, record.time, record.sequence) if sizing else None


def _resizing(old: Resizing | None, record: Record, resize: Resize | None) -> Resizing | None:
    if old and resize and old.resize.status == resize.status:
        return replace(old, resize=resize)
    return Resizing(resize, record.time, record.sequence) if resize else None


def _stage(stage: Stage) -> Callable[[State, Record, ev.SizingEvent], None]:
    def handle(state: State, record: Record, event: ev.SizingEvent) -> None:
        old = state.pod_account(event.pod.uid, record.source)
        sized = {stage: Sized(event.sizing, record.time, record.sequence)}
        _put(
            state,
            record,
            event.pod,
            replace(old, resizing=_resizing(old.resizing, record, event.resize), **sized),
        )

    return handle


def _status(resize_of: Callable[[Any], Resize | None]) -> Callable[[State, Record, ev.PodEvent], None]:
    def handle(state: State, record: Record, event: ev.PodEvent) -> None:
        old = state.pod_account(event.pod.uid, record.source)
        _put(state, record, event.pod, replace(old, resizing=_resizing(old.resizing, record, resize_of(event))))

    return handle


def _removed(state: State, record: Record, event: ev.PodRemoved) -> None:
    old = state.pod_account(event.pod.uid, record.source)
    _put(state, record, event.pod, replace(old, **{event.stage: None}) if event.stage else NO_POD_ACCOUNT)


def _prepare_failed(state: State, record: Record, event: ev.PodPrepareFailed) -> None:
    _put(state, record, event.pod, state.pod_account(event.pod.uid, record.source), prepare_failure=event)


def seen(state: State, record: Record, pod: Pod) -> None:
    old = state.pod_account(pod.metadata.uid, record.source)
    account = PodAccount(
        desired=_sized(old.desired, record, pod.desired),
        allocated=_sized(old.allocated, record, pod.admitted),
        actuated=_sized(old.actuated, record, pod.actual),
        resizing=_resizing(old.resizing, record, pod.resize),
    )
    known = state.pods.get(pod.metadata.uid)
    same_phase = known and known.object and known.object.status.phase == pod.status.phase
    phase_since = known.phase_since if known and same_phase else Stamp(record.sequence, record.time)
    _put(state, record, pod.ref, account, object=pod, gone_since=None, phase_since=phase_since)


def gone(state: State, record: Record, ref: Ref) -> None:
    known = state.pods.get(ref.uid)
    if known is None or known.object is None or known.object.claim_names:
        state.departures = (*state.departures[1 - _DEPARTURES :], Departure(ref, Stamp(record.sequence, record.time)))
    _put(state, record, ref, NO_POD_ACCOUNT, object=None, gone_since=record.time, prepare_failure=None)


HANDLERS: dict[type[ev.Fact], Callable[[State, Record, Any], None]] = {
    ev.PodAllocated: _stage("allocated"),
    ev.PodActuated: _stage("actuated"),
    ev.ResizeRequested: _stage("desired"),
    ev.ResizeAllocated: _stage("allocated"),
    ev.ResizeActuated: _stage("actuated"),
    ev.ResizeDeferred: _status(lambda event: Resize("Deferred", event.message)),
    ev.ResizeInfeasible: _status(lambda event: Resize("Infeasible", event.message)),
    ev.ResizeStatusChanged: _status(lambda event: event.resize),
    ev.PodPrepareFailed: _prepare_failed,
    ev.PodRemoved: _removed,
}
