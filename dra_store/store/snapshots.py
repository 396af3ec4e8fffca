"""Snapshots and index segments, taken off the event loop as the log grows."""

import logging
import zlib
from contextlib import suppress
from pathlib import Path

import anyio
from anyio import to_thread

from dra_store.core.events import Record
from dra_store.core.state import State
from dra_store.errors import BeforeHorizonError, DamagedLogError, StoreError
from dra_store.log.codec import encode_snapshot
from dra_store.log.history import open_history
from dra_store.log.index import INSERT_SEGMENT, encode_segment, postings_of
from dra_store.log.writer import Statement
from dra_store.store.committer import Commit, Committer

_TYPICAL_RECORD_BYTES = 300
_MAX_SEGMENT_RECORDS = 16_384
_MAX_UNINDEXED_BYTES = 1 << 20

logger = logging.getLogger(__name__)


class Snapshotter:
    def __init__(self, directory: Path, committer: Committer, last_snapshot: int, interval_bytes: int) -> None:
        self._directory = directory
        self._committer = committer
        self._last_snapshot = last_snapshot
        self._interval_bytes = interval_bytes
        self._state_bytes = 0
        self._logged_bytes = (committer.state.sequence - last_snapshot) * _TYPICAL_RECORD_BYTES
        self._due = anyio.Event()
        # The newest records that no segment covers, while there are few enough. It saves reading them back.
        self._unindexed: list[Record] = []
        committer.listeners.append(self._count)

    @property
    def is_due(self) -> bool:
        return self._logged_bytes >= max(self._interval_bytes, self._state_bytes)

    def _count(self, commit: Commit) -> None:
        self._logged_bytes += commit.size_bytes
        self._unindexed += commit.records
        if commit.changes is None or self._logged_bytes > _MAX_UNINDEXED_BYTES:
            self._unindexed = []
        if self.is_due:
            self._due.set()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            self._due = anyio.Event()
            if self.is_due:
                await self.take()

    async def take(self) -> None:
        state, checksum = self._committer.state.copy(), self._committer.tip.checksum
        records, self._unindexed, self._logged_bytes = self._unindexed, [], 0
        try:
            statements = await to_thread.run_sync(self._encode, state, checksum, records)
            with anyio.CancelScope(shield=True):
                await self._committer.writer.commit(statements)
                await self._committer.writer.keep_wal_short()
        except StoreError as error:
            logger.warning("no snapshot was taken, so reads of the past will be slower: %s", error)
        else:
            self._last_snapshot = state.sequence

    def _encode(self, state: State, checksum: bytes, records: list[Record]) -> list[Statement]:
        snapshot = encode_snapshot(state, checksum)
        self._state_bytes = len(zlib.decompress(snapshot.body))
        statements: list[Statement] = [("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?)", snapshot)]
        if records and records[0].sequence == self._last_snapshot + 1:
            segment = encode_segment(self._committer.log_id, records[0].sequence, state.sequence, postings_of(records))
            return [*statements, (INSERT_SEGMENT, segment)]
        with open_history(self._directory) as history:
            start = max(self._last_snapshot + 1, history.extent.horizon)
            for first in range(start, state.sequence + 1, _MAX_SEGMENT_RECORDS):
                last = min(first + _MAX_SEGMENT_RECORDS - 1, state.sequence)
                # Records that are damaged or just compacted must not cost the snapshot, which leads past them.
                with suppress(DamagedLogError, BeforeHorizonError):
                    postings = postings_of(history.records(first, last))
                    statements.append((INSERT_SEGMENT, encode_segment(history.extent.log_id, first, last, postings)))
        return statements
