"""Decides what each of kubelet's files should hold, and carries that out.

A file that can still be believed is at least as new as the log. So the plan starts from the log's state,
lays every such file over it, adds what running pods have lost, and exports the result.
"""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec

from dra_store.core.apply import apply
from dra_store.core.events import EVENT_VERSION, Event, Record
from dra_store.core.state import Gap, State
from dra_store.errors import InvalidInputError, PreconditionError
from dra_store.kubelet.checkpoint import (
    ACTUATED_FILE,
    ALLOCATED_FILE,
    DRA_FILE,
    POD_STATUS_FILE,
    Checkpoint,
    can_load,
)
from dra_store.kubelet.export import ExportKind, export
from dra_store.kubelet.observe import checkpoint_changes
from dra_store.kubelet.read import decode_checkpoint
from dra_store.log.history import History
from dra_store.log.moments import At
from dra_store.rescue.freshness import last_known_good
from dra_store.rescue.host import Condition, Found, KubeletDirectory, kubelet_is_running, read_directory, replace_file
from dra_store.rescue.losses import known_pods, last_seen_in, restore_claims, restore_sizes, running_pods
from dra_store.rescue.release import describe_releases, last_seen_releases
from dra_store.rescue.unseen_sizes import grants_shown_by, starts_shown_by

# `write` becomes `written` once it is done. `cannot`: the file needs rescue, and the log cannot give it.
Action = Literal["none", "write", "written", "cannot"]


class FilePlan(msgspec.Struct, kw_only=True):
    name: str
    condition: Condition
    detail: str = ""
    action: Action = "none"
    # Why it cannot be written.
    reason: str = ""
    content: bytes = b""
    # `content`, read back.
    checkpoint: Checkpoint | None = None
    # The UIDs of the claims or pods that the file had lost.
    recovered: frozenset[str] = frozenset()
    # When what is taken from the log was last known to be right. None if nothing is.
    as_of: datetime | None = None
    gaps: tuple[Gap, ...] = ()
    kept_as: Path | None = None


class Plan(msgspec.Struct, kw_only=True):
    directory: Path
    log_id: str
    # For its names: the log's state, with the plan laid over it.
    state: State
    releases: tuple[int, int]
    files: list[FilePlan]
    warnings: list[str]


def _files_of(minor: int) -> dict[str, ExportKind]:
    if minor < 33:
        return {DRA_FILE: "dra", POD_STATUS_FILE: "allocated"}
    return {DRA_FILE: "dra", ALLOCATED_FILE: "allocated", ACTUATED_FILE: "actuated"}


def _suppose(state: State, events: Iterable[Event]) -> None:
    """Applies what the store would have logged, had it been there to see."""
    for event in events:
        apply(state, Record(state.sequence, state.time, "", 0, 0, "kubelet", EVENT_VERSION, event, True, "", 0))


def _believable(logged: State, directory: KubeletDirectory, minor: int) -> dict[str, Checkpoint]:
    files = directory.files
    names = list(_files_of(minor))
    # Across 1.33 the allocation file changes its name. The other name is current only if it was in use last.
    uses_split_files = ALLOCATED_FILE in logged.files and POD_STATUS_FILE not in logged.files
    if minor >= 33 and not uses_split_files and files[ALLOCATED_FILE].condition == "missing":
        names.append(POD_STATUS_FILE)
    elif (
        minor < 33
        and uses_split_files
        and not 0 < files[ALLOCATED_FILE].modified_ns < files[POD_STATUS_FILE].modified_ns
    ):
        names = [DRA_FILE, ALLOCATED_FILE]
    return {name: checkpoint for name in names if (checkpoint := files[name].checkpoint)}


def _unseen_sizes(logged: State, believed: dict[str, Checkpoint]) -> Iterable[Event]:
    if ACTUATED_FILE in believed and believed.keys().isdisjoint({ALLOCATED_FILE, POD_STATUS_FILE}):
        return grants_shown_by(believed[ACTUATED_FILE], logged)
    if ALLOCATED_FILE in believed and ACTUATED_FILE not in believed:
        return starts_shown_by(believed[ALLOCATED_FILE], logged)
    return ()


class _Planner:
    def __init__(self, history: History, directory: KubeletDirectory, at: At, now: datetime, minor: int | None) -> None:
        self.history, self.directory = history, directory
        reading = history.read(at, now)
        self.logged, self.moment = reading.state, reading.now
        self.gaps = history.gaps(now, self.logged)
        self.releases = (minor, minor) if minor else last_seen_releases(self.logged, directory)
        self.minor = self.releases[0]
        self.running = running_pods(history, self.logged, directory.pod_uids)
        self.state = self.logged.copy()
        self.believed = _believable(self.logged, directory, self.minor)
        for name, checkpoint in self.believed.items():
            _suppose(self.state, checkpoint_changes(self.state, checkpoint, name))
        _suppose(self.state, _unseen_sizes(self.logged, self.believed))

    def found(self, name: str) -> Found:
        found = self.directory.files[name]
        if found.condition != "sound" or found.checkpoint is None:
            return found
        if not can_load(found.checkpoint.format, self.minor):
            detail = f"kubelet {describe_releases(found.checkpoint.releases)} wrote it"
            return found._replace(condition="other_release", detail=detail)
        if name not in self.believed:
            return found._replace(condition="other_release", detail="it dates from before kubelet 1.33 ran here")
        return found

    def recover(self, name: str, kind: ExportKind) -> tuple[frozenset[str], State]:
        """What running pods had lost, and the oldest state that any of it came from."""
        recovered: set[str] = set()
        oldest = self.logged
        for earlier, uids in last_seen_in(self.history, self.logged, kind, name, self.running):
            if kind == "dra":
                restored = restore_claims(self.state, earlier, uids)
            else:
                restored = restore_sizes(self.state, earlier, uids, kind)
            if restored:
                recovered, oldest = recovered | restored, earlier
        return frozenset(recovered), oldest

    def file(self, name: str, kind: ExportKind) -> FilePlan:
        found = self.found(name)
        plan = FilePlan(name=name, condition=found.condition, detail=found.detail)
        plan.recovered, oldest = self.recover(name, kind)
        if found.condition == "sound":
            if not plan.recovered:
                return plan
            plan.condition, plan.detail = "incomplete", "it has lost entries of pods that still run"
        elif found.condition == "missing" and not self.has_entries(kind):
            return plan  # Kubelet takes a missing file for an empty one.
        if not self.is_known(kind):
            plan.action, plan.reason = "cannot", "the log has never seen this file sound."
            return plan
        try:
            plan.content = export(self.state, kind, self.minor, kubelet_only=True)
        except (PreconditionError, InvalidInputError) as error:
            plan.action, plan.reason = "cannot", str(error)
            return plan
        plan.action, plan.checkpoint = "write", decode_checkpoint(plan.content, name)
        if plan.recovered or not any(checkpoint.kind == kind for checkpoint in self.believed.values()):
            moment = self.moment if oldest is self.logged else oldest.time
            plan.as_of, plan.gaps = last_known_good(self.history, oldest, moment, name, self.gaps)
        return plan

    def is_known(self, kind: ExportKind) -> bool:
        names = (DRA_FILE,) if kind == "dra" else (ALLOCATED_FILE, POD_STATUS_FILE)
        return any(name in self.state.files and self.state.files[name].format for name in names)

    def has_entries(self, kind: ExportKind) -> bool:
        if kind == "dra":
            return any(self.state.claim_account(uid, "kubelet").listed_at for uid in self.state.claims)
        accounts = (self.state.pod_account(uid, "kubelet") for uid in self.state.pods)
        return any(account.allocated or account.actuated for account in accounts)

    def warnings(self, files: list[FilePlan]) -> list[str]:
        logged, on_disk = self.logged, self.directory.pod_uids
        if not any(each.as_of for each in files):
            return []
        warnings = []
        restores_claims = any(each.as_of for each in files if each.name == DRA_FILE)
        known = known_pods(logged)
        if on_disk is None:
            warnings.append(f"{self.directory.path} has no pods/ directory. Is it kubelet's root?")
        elif on_disk and known and on_disk.isdisjoint(known):
            warnings.append(f"none of the log's pods has a directory in {self.directory.path}. Is it this node's log?")
        elif restores_claims and logged.pods and (unknown := sorted(on_disk - known)):
            warnings.append(
                f"the log does not know these pods, so any claims of theirs are missing: {', '.join(unknown)}"
            )
        if logged.lost_before:
            warnings.append("a repair lost records of this log, which may have changed these files.")
        return warnings


def plan_rescue(history: History, directory: Path, now: datetime, at: At = None, minor: int | None = None) -> Plan:
    """Reads only. `minor` is the release that is to start, by default the one last seen."""
    planner = _Planner(history, read_directory(directory), at, now, minor)
    files = [planner.file(name, kind) for name, kind in _files_of(planner.minor).items()]
    return Plan(
        directory=directory,
        log_id=history.extent.log_id,
        state=planner.state,
        releases=planner.releases,
        files=files,
        warnings=planner.warnings(files),
    )


def carry_out(plan: Plan) -> None:
    """Marks each file in the plan as it is written, so that the plan stays true after an error."""
    due = [each for each in plan.files if each.action == "write"]
    if due and kubelet_is_running(plan.directory):
        raise PreconditionError(
            f"a kubelet is running on {plan.directory}. It would ignore these files and then overwrite them, so "
            "nothing was written. Stop it (`systemctl stop kubelet`; pods keep running) and run this again."
        )
    # What keeps a restarting kubelet down goes last, so that it cannot start on half a rescue.
    for each in sorted(due, key=lambda each: each.condition in ("damaged", "other_release")):
        each.kept_as = replace_file(plan.directory / each.name, each.content)
        each.action = "written"
