"""A pod's story, and what it waits for."""

from collections import deque
from collections.abc import Iterator
from datetime import datetime

import msgspec

from dra_store.core import events as ev
from dra_store.core.describe import describe_sizing
from dra_store.core.events import Record
from dra_store.core.ownership import pods_of
from dra_store.core.state import ClaimState, PodState, State
from dra_store.core.subjects import EventFilter, subjects
from dra_store.core.views import joined_pod
from dra_store.errors import NotFoundError
from dra_store.forensics.case import Case, device_words, last_error, life_of
from dra_store.forensics.finding import Finding
from dra_store.forensics.judge import findings_at
from dra_store.log.history import History, Reading
from dra_store.log.names import matching, names_in_log, names_in_state
from dra_store.model.claim_info import Ref
from dra_store.model.times import format_age, format_second

MAX_STORY_EVENTS = 60


class Wait(msgspec.Struct, kw_only=True):
    summary: str
    # "allocate", "prepare", "unprepare" or "resize".
    step: str
    claim: Ref | None = None
    driver: str = ""
    since: datetime | None = None
    error: str = ""


class Story(msgspec.Struct, kw_only=True):
    pod: Ref
    status: str
    waits: list[Wait]
    # What is in order: the claims that are prepared.
    holds: list[str]
    findings: list[Finding]
    # Earlier pods of the same name.
    namesakes: list[str]
    events: list[Record]
    events_left_out: int


def _choose(history: History, state: State, text: str) -> tuple[Ref, list[str]]:
    names = names_in_log(history, "pod", state.sequence)
    uids = matching("pod", text, names)
    if not uids:
        raise NotFoundError(
            f"the log never saw a pod {text} up to sequence {state.sequence}. It may be unscheduled, or on another "
            "node than this one. For one that is unscheduled, `dra-store fit` says whether it would get devices here."
            + ("" if "api" in state.sources else " Without the API server's account, try the pod's UID.")
        )
    if len(uids) > 1:
        records = history.events(EventFilter(pod_uids=tuple(uids)), history.extent.horizon, state.sequence)
        order = [key.split(" ")[1] for record in records for key in subjects(record.event) if key.startswith("pod ")]
        uids.sort(key=lambda uid: order.index(uid) if uid in order else -1)
    namespace, _, name = min(names[uids[-1]] or names_in_state(state, "pod").get(uids[-1], ()), default="").rpartition(
        "/"
    )
    return Ref(uids[-1], namespace, name), uids[:-1]


def _since(time: datetime, now: datetime) -> str:
    return f"since {format_second(time)} ({format_age(now - time)})"


def _claim_waits(case: Case, pod: Ref, now: datetime) -> Iterator[Wait]:
    user = next(each for each in case.users if each.ref.uid == pod.uid)
    is_last = all(each.life in ("terminating", "ended") for each in case.users)
    allocation = case.claim.object.status.allocation if case.claim.object else None
    drivers = {each.driver for each in allocation.devices.results} if allocation else set()
    for driver in sorted(drivers | case.work.keys()) or [""]:
        preparation = case.work[driver].preparation if driver in case.work else None
        who, phase = driver or "its driver", preparation.phase if preparation else None
        if preparation and (phase == "unpreparing" or is_last):
            step, since = "unprepare", preparation.since if phase == "unpreparing" else min(user.since.time, now)
            words = f"{who} to unprepare claim {case.ref}"
        elif phase != "prepared" and user.life in ("pending", "unknown"):
            step, since = "prepare", preparation.since if preparation else user.since.time
            words = f"{who} to prepare claim {case.ref}" + ("" if preparation else ", which has not begun")
        else:
            continue
        failures = f", after {preparation.failures} failed attempts" if preparation and preparation.failures > 1 else ""
        summary = f"{words}, {_since(since, now)}{failures}"
        yield Wait(
            summary=summary, step=step, claim=case.ref, driver=driver, since=since, error=last_error(case, preparation)
        )


def _unreserved_claims(state: State, pod: PodState, reserved: list[ClaimState]) -> Iterator[Wait]:
    if pod.object is None or life_of(state, pod.ref.uid)[0] != "pending":
        return
    error = pod.prepare_failure.error if pod.prepare_failure else ""
    for alias, name in pod.object.claim_names.items():
        if name is None:
            yield Wait(summary=f"its claim {alias} to be made from the template", step="allocate", error=error)
        elif all(claim.ref.name != name for claim in reserved):
            words = f"claim {pod.ref.namespace}/{name} to exist, and to be allocated and reserved for it"
            yield Wait(summary=words, step="allocate", claim=Ref("", pod.ref.namespace, name), error=error)


def _resize_waits(pod: PodState, now: datetime) -> Iterator[Wait]:
    view = joined_pod(pod)
    if view.resizing and not pod.gone_since:
        stages = {"desired": view.desired, "allocated": view.allocated, "actuated": view.actuated}
        sizes = "; ".join(
            f"{name} {describe_sizing(sized.sizing)} ({format_age(now - sized.since)})"
            for name, sized in stages.items()
            if sized
        )
        resize, since = view.resizing.resize, view.resizing.since
        summary = f"a resize that is {resize.status} {_since(since, now)}: {sizes}"
        yield Wait(summary=summary, step="resize", since=since, error=resize.message)


def _status(state: State, uid: str, events: list[Record]) -> str:
    life, _ = life_of(state, uid)
    known = state.pods.get(uid)
    if known and known.object:
        return "is terminating" if life == "terminating" else f"is {known.object.status.phase or 'Pending'}"
    for record in events:
        if isinstance(record.event, ev.ObjectGone) and record.event.ref.uid == uid:
            return f"was deleted at {format_second(record.time)}"
    is_listed = known or any(uid in pods_of(claim) for claim in state.claims.values())
    return "is on the node, in a phase that the log does not know" if is_listed and life == "unknown" else "has gone"


def _events(history: History, uid: str, claims: set[str], last: int) -> list[Record]:
    horizon = history.extent.horizon
    own = {record.sequence: record for record in history.events(EventFilter(pod_uids=(uid,)), horizon, last)}
    claims = claims | {each.event.claim.uid for each in own.values() if isinstance(each.event, ev.ClaimEvent)}
    first, final, is_over = min(own, default=horizon), max(own, default=last), False
    earlier: deque[Record] = deque(maxlen=2)  # A shared claim was prepared before this pod came.
    calls: deque[Record] = deque()
    for record in history.events(EventFilter(claim_uids=tuple(claims)), horizon, last) if claims else ():
        is_over |= record.sequence > final and isinstance(record.event, ev.PodJoined | ev.Reserved)
        if isinstance(record.event, ev.DriverEvent) and not is_over:
            (earlier if record.sequence < first else calls).append(record)
    return sorted([*earlier, *calls, *own.values()], key=lambda record: record.sequence)


def story_of(history: History, reading: Reading, text: str) -> Story:
    state, now = reading.state, reading.now
    pod, namesakes = _choose(history, state, text)
    claims = [claim for claim in state.claims.values() if pod.uid in pods_of(claim)]
    cases = [Case(state, claim) for claim in sorted(claims, key=lambda claim: str(claim.ref))]
    waits = [wait for case in cases for wait in _claim_waits(case, pod, now)]
    if known := state.pods.get(pod.uid):
        waits += [*_unreserved_claims(state, known, claims), *_resize_waits(known, now)]
    events = _events(history, pod.uid, {claim.ref.uid for claim in claims}, state.sequence)
    return Story(
        pod=pod,
        status=_status(state, pod.uid, events),
        waits=waits,
        holds=[
            f"claim {case.ref}: {work.driver} prepared {device_words(work)} at {format_second(work.preparation.since)}"
            for case in cases
            for work in case.work.values()
            if work.preparation.phase == "prepared"
        ],
        findings=[each for each in findings_at(reading) if any(subject.id == pod.uid for subject in each.subjects)],
        namesakes=namesakes,
        events=events[-MAX_STORY_EVENTS:],
        events_left_out=max(0, len(events) - MAX_STORY_EVENTS),
    )
