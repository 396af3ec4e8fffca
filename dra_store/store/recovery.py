"""Reads back everything that a writer keeps in memory, through a read-only connection.

It comes before the log is opened for writing: closing a writable connection deletes the WAL, and the WAL
of a log that turns out to be too short is evidence.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dra_store.core.state import State
from dra_store.errors import DamagedLogError
from dra_store.log import migrations
from dra_store.log.codec import FORMAT_VERSION
from dra_store.log.heartbeat import HEARTBEAT_FILE, Heartbeat
from dra_store.log.history import History
from dra_store.log.reader import LOG_FILE, open_storage, wal_of
from dra_store.store.group import Tip
from dra_store.store.recent import REQUEST_WINDOW_RECORDS, Requests


class Recovered(NamedTuple):
    log_id: str
    salt_key: bytes
    state: State
    tip: Tip
    requests: Requests
    # Oldest first: each writer's epoch, and the head when it started.
    epochs: list[tuple[str, int]]
    heartbeat: Heartbeat | None
    last_snapshot: int


def ensure_log(directory: Path) -> None:
    path = directory / LOG_FILE
    if not path.exists():
        if (directory / HEARTBEAT_FILE).exists() or wal_of(path).exists():
            raise DamagedLogError(
                f"{path} is missing, although there has been a log here. Put it back, or empty "
                f"{directory} to start a new history.",
                file=path,
            )
        migrations.create(path)
    with open_storage(directory) as storage:
        history = History(storage)
        if history.extent.format_version == FORMAT_VERSION:
            return
        history.require_whole()
    migrations.upgrade(path)


def recover(directory: Path) -> Recovered:
    with open_storage(directory) as storage:
        history = History(storage)
        extent = history.extent
        history.require_whole()
        history.checksum(min(extent.horizon, extent.head))  # From the first record, it proves the log's id.
        state = history.nearest_state(extent.head)
        last_snapshot = state.sequence
        for _ in history.replay(state, extent.head):
            pass
        epochs = []
        with suppress(DamagedLogError):  # Without them, callers are only told to read afresh.
            epochs = storage.query("SELECT CAST(epoch AS TEXT), CAST(head AS INTEGER) FROM epochs ORDER BY number")
        window_start = max(extent.horizon, extent.head - REQUEST_WINDOW_RECORDS + 1)
        return Recovered(
            log_id=extent.log_id,
            salt_key=storage.meta("salt_key") or b"",
            state=state,
            tip=Tip(history.record(extent.head) if extent.head else None, history.checksum(extent.head)),
            requests=Requests(history.records(window_start, extent.head)),
            epochs=epochs,
            heartbeat=extent.heartbeat if extent.heartbeat and extent.heartbeat.log_id == extent.log_id else None,
            last_snapshot=last_snapshot,
        )
