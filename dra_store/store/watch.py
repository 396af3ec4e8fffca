"""Following the log. A watcher is only a position: nothing is queued for it, so no writer waits for it."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from functools import partial

import anyio

from dra_store.core.events import Record
from dra_store.core.overlay import Changes
from dra_store.errors import AfterHeadError, LimitExceededError, UnavailableError, WatcherTooSlowError
from dra_store.log.history import History
from dra_store.store.committer import Commit
from dra_store.store.store import Store

MAX_WATCHERS = 128
# A watcher that has lost this much ground will not catch up, and would read from disk for ever.
MAX_LOST_GROUND_RECORDS = 10_000
# Past this many changed entries a follower of the views starts over, so that its backlog is bounded.
MAX_PENDING_CHANGES = 4096
_RECORDS_PER_READ = 512


class PendingChanges:
    """The entries that changed since a follower of the views last looked. None stands for all."""

    def __init__(self) -> None:
        self._changes: Changes | None = None

    def add(self, commit: Commit) -> None:
        if self._changes is None or commit.changes is None:
            self._changes = None
            return
        for table, keys in commit.changes.items():
            self._changes.setdefault(table, set()).update(keys)
        if sum(map(len, self._changes.values())) > MAX_PENDING_CHANGES:
            self._changes = None

    def take(self) -> Changes | None:
        changes, self._changes = self._changes, {}
        return changes


def _transactions_after(history: History, sequence: int) -> list[Record]:
    history.require_kept(max(sequence + 1, 1))
    last = history.transaction_end(min(sequence + _RECORDS_PER_READ, history.extent.head))
    return list(history.records(sequence + 1, last))


class Watches:
    def __init__(self, store: Store) -> None:
        self.count = 0
        self._store = store
        self._grown: anyio.Event | None = None
        self._closed = False
        store.committer.listeners.append(self._wake)

    def _wake(self, commit: Commit | None = None) -> None:
        if self._grown:
            self._grown.set()
            self._grown = None

    def close(self) -> None:
        """Ends every watch, since none would end by itself."""
        self._closed = True
        self._wake()

    async def wait_past(self, sequence: int) -> None:
        while self._store.state.sequence <= sequence and not self._closed:
            self._grown = self._grown or anyio.Event()
            await self._grown.wait()
        if self._closed:
            raise UnavailableError("the store is shutting down.", resume_after=sequence)

    @contextmanager
    def _admitted(self) -> Iterator[None]:
        if self.count >= MAX_WATCHERS:
            raise LimitExceededError(f"the store has its limit of {MAX_WATCHERS} watchers.", limit=MAX_WATCHERS)
        self.count += 1
        try:
            yield
        finally:
            self.count -= 1

    async def records(self, after: int) -> AsyncGenerator[list[Record], None]:
        """Every record after that one, in order, in whole transactions. The first batch is empty."""
        store = self._store
        if after > store.state.sequence:
            raise AfterHeadError(
                f"cannot watch after {after}: the log ends at {store.state.sequence}.",
                head_sequence=store.state.sequence,
            )
        with self._admitted():
            least_lag = store.state.sequence - after
            if least_lag and store.committer.recent.after(after) is None:
                await store.look_up(lambda history: history.require_kept(after + 1))
            yield []
            while True:
                await self.wait_past(after)
                lag = store.state.sequence - after
                batch = store.committer.recent.after(after)
                if batch is None:
                    if lag > least_lag + MAX_LOST_GROUND_RECORDS:
                        raise WatcherTooSlowError(
                            f"this watch has fallen {lag} records behind. Watch again after sequence {after}.",
                            resume_after=after,
                        )
                    batch = await store.with_history(partial(_transactions_after, sequence=after))
                after = batch[-1].sequence
                least_lag = min(least_lag, store.state.sequence - after)
                yield batch

    async def changes(self) -> AsyncGenerator[Changes | None, None]:
        """The keys that changed in the live state since the last time. None, first of all, means any."""
        pending = PendingChanges()
        with self._admitted():
            self._store.committer.listeners.append(pending.add)
            try:
                while True:
                    seen = self._store.state
                    sequence, boot = seen.sequence, (seen.boot_id, seen.lost_before)
                    yield pending.take()
                    await self.wait_past(sequence)
                    if boot != (self._store.state.boot_id, self._store.state.lost_before):
                        pending.add(Commit((), None, 0, 0.0))  # Every claim may have become stale.
            finally:
                self._store.committer.listeners.remove(pending.add)
