"""The events behind a finding, and what the log cannot see."""

from collections import deque

from dra_store.core.events import DriverEvent, Record
from dra_store.core.state import State
from dra_store.core.subjects import EventFilter
from dra_store.forensics.finding import Finding
from dra_store.log.history import History

_ATTEMPT_EVENTS = 12


def evidence_for(history: History, finding: Finding, last: int) -> list[Record]:
    """The records that it names, with its claims' latest calls: they show where the time went."""
    kept = [number for number in finding.evidence if history.extent.horizon <= number <= last]
    found = {record.sequence: record for record in history.pick(sorted(set(kept)))}
    claims = tuple(each.id for each in finding.subjects if each.kind == "claim")
    if claims and kept:
        first = min(*kept, history.first_since(max(finding.since, history.earliest().time), finding.since))
        events = history.events(EventFilter(claim_uids=claims), first, max(kept) if finding.until else last)
        calls = deque((record for record in events if isinstance(record.event, DriverEvent)), _ATTEMPT_EVENTS)
        found.update((record.sequence, record) for record in calls)
    return [found[number] for number in sorted(found)]


def blind_spots(state: State) -> list[str]:
    notes = []
    if "api" not in state.sources:
        notes.append("the log has no account from the API server, so pods' names, phases and deletions may be unknown")
    if "kubelet" not in state.sources and "shim" not in state.sources:
        notes.append("the log has no account from kubelet's files, so what kubelet holds is unknown")
    if state.sources.keys().isdisjoint(("proxy", "driver")):
        notes.append("the log has no account from a driver or the proxy, so single calls and their errors are unknown")
    if state.lost_before:
        notes.append(f"a repair lost records before sequence {state.lost_before}")
    return notes
