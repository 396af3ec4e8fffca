"""Follows kubelet's state files, which it never opens for writing."""

from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import NoReturn

import watchfiles
from anyio import to_thread

from dra_store.core.events import Event, StateFileUnreadable, Statement
from dra_store.core.state import State
from dra_store.errors import InvalidInputError, UnavailableError
from dra_store.kubelet.checkpoint import (
    ACTUATED_FILE,
    ALLOCATED_FILE,
    POD_STATUS_FILE,
    STATE_FILES,
    Checkpoint,
    CheckpointError,
)
from dra_store.kubelet.lost_state import live_changes
from dra_store.kubelet.read import read_checkpoint
from dra_store.sources.presence import Presence
from dra_store.store.store import Store

# The files are also looked at this often, which covers any notification that is missed.
_LOOK_INTERVAL_MS = 2000
_QUIET_MS, _LONGEST_DELAY_MS = 50, 200

# Inode, time of change and size; None for a file that is not there.
_Signature = tuple[int, int, int] | None
_Content = Checkpoint | StateFileUnreadable


def _signature(path: Path) -> _Signature:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def _read(path: Path) -> _Content:
    try:
        checkpoint = read_checkpoint(path)
    except CheckpointError as error:
        return StateFileUnreadable(path.name, error.problem, error.cause)
    except InvalidInputError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            return StateFileUnreadable(path.name, "missing", "the file is gone")
        if isinstance(error.__cause__, PermissionError):
            raise  # The store is blind, and the file may well be sound.
        return StateFileUnreadable(path.name, "damaged", str(error))
    if checkpoint.kubelet_would_refuse:
        return StateFileUnreadable(path.name, "damaged", checkpoint.kubelet_would_refuse)
    return checkpoint


def _changes(state: State, name: str, content: _Content) -> list[Statement]:
    known = state.files.get(name)
    events: list[Event] = []
    if isinstance(content, Checkpoint):
        events = live_changes(state, content, name)
    elif (known.problem, known.detail) != (content.problem, content.detail) if known else content.problem != "missing":
        events = [content]
    return [("kubelet", event) for event in events]


class _Follower:
    def __init__(self, store: Store, directory: Path, presence: Presence) -> None:
        self._store, self._directory, self._presence = store, directory, presence
        self._logged: dict[str, _Signature] = {}
        self._judged_at = 0

    def _read_changed(self, recheck: set[str], known: set[str]) -> tuple[dict[str, _Signature], dict[str, _Content]]:
        if not self._directory.is_dir():
            raise UnavailableError(f"{self._directory} is not a directory")
        signatures = {name: _signature(self._directory / name) for name in STATE_FILES}
        if any(signatures[name] or name in known for name in (ALLOCATED_FILE, ACTUATED_FILE)):
            del signatures[POD_STATUS_FILE]  # From 1.33 kubelet leaves it behind, stale.
        changed = (name for name, now in signatures.items() if name in recheck or self._logged.get(name, ()) != now)
        return signatures, {name: _read(self._directory / name) for name in changed}

    async def look(self) -> None:
        state = self._store.state
        # What an emptied file lacks is kept only until those pods end, which other witnesses tell.
        has_news, self._judged_at = state.sequence != self._judged_at, state.sequence
        recheck = {name for name, file in state.files.items() if file.problem == "emptied" and has_news}
        signatures, contents = await to_thread.run_sync(self._read_changed, recheck, set(state.files))
        steps = (partial(_changes, name=name, content=content) for name, content in contents.items())
        await self._presence.report(*steps, is_up=True)
        self._logged = signatures


async def _follow(store: Store, directory: Path, presence: Presence) -> None:
    follower = _Follower(store, directory, presence)
    await follower.look()
    changes = watchfiles.awatch(
        directory,
        watch_filter=lambda change, path: Path(path).name in STATE_FILES,
        recursive=False,
        step=_QUIET_MS,
        debounce=_LONGEST_DELAY_MS,
        rust_timeout=_LOOK_INTERVAL_MS,
        yield_on_timeout=True,
    )
    async with aclosing(changes):
        async for _ in changes:
            await follower.look()


async def follow_kubelet_dir(store: Store, directory: Path) -> NoReturn:
    presence = Presence(store, "kubelet")
    await presence.keep_running(partial(_follow, store, directory, presence))
