"""The rules about kubelet's files and about allocations."""

from collections.abc import Iterator

from dra_store.core.state import State
from dra_store.forensics.finding import Finding, Subject, Suspicion, subjects_of
from dra_store.kubelet.checkpoint import DRA_FILE, HEALTH_FILE
from dra_store.model.times import format_second
from dra_store.simulate.audit import InvalidAllocation

_PROBLEMS = {
    "damaged": "is damaged",
    "other_release": "is not damaged, but of another kubelet release",
    "missing": "is missing",
    "emptied": "has lost entries",
}


def unreadable_files(state: State) -> Iterator[Suspicion]:
    for name, file in sorted(state.files.items()):
        # For claims that were lost, `sources-disagree` says more.
        if file.problem is None or (name, file.problem) == (DRA_FILE, "emptied"):
            continue
        last_good = f"The last good state is at sequence {file.sequence - 1}." if file.format else "It was never read."
        stops_kubelet = file.problem in ("damaged", "other_release")
        finding = Finding(
            rule="unreadable-state-file",
            severity="info" if name == HEALTH_FILE else "error" if stops_kubelet else "warning",
            summary=f"{name} {_PROBLEMS[file.problem]} since {format_second(file.since)}: {file.detail}. {last_good}",
            subjects=(Subject("file", name, name),),
            since=file.since,
            evidence=(file.sequence,),
            next_step="None: kubelet starts without it."
            if name == HEALTH_FILE
            else "Run `dra-store rescue --kubelet-dir DIR` to see what can be put back. Do not just delete the file.",
        )
        yield Suspicion(finding, 0, frozenset())


def invalid_allocation(state: State, breach: InvalidAllocation) -> Suspicion:
    finding = Finding(
        rule="invalid-allocation",
        severity="error",
        summary=f"{breach.problem}.",
        subjects=subjects_of(breach.claims, devices=breach.devices),
        since=breach.since,
        evidence=tuple(sorted({state.unchanged_since[claim.uid].sequence for claim in breach.claims})),
        next_step="Delete the claim's pods, so that it is allocated anew, and report it as a bug of the scheduler.",
    )
    # Each claim has a watch of its own, so one's allocation can be seen before another's end.
    return Suspicion(finding, 0.25 if len(breach.claims) > 1 else 0, frozenset({"api"}))
