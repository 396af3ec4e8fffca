"""The one connection that writes. SQLite before 3.51.3 can corrupt a WAL that two write or checkpoint."""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

import aiosqlite
import anyio
from anyio import to_thread

from dra_store.errors import DamagedLogError, DiskFullError, OutcomeUnknownError, StoreError, UnavailableError
from dra_store.files import sync_path
from dra_store.log.pages import PAGE_BYTES
from dra_store.log.reader import wal_of
from dra_store.log.sqlite_errors import Translating, translate

NewRow = tuple[int, bytes, bytes, bytes | None]  # sequence, body, checksum, private
Statement = tuple[str, Sequence[object]]

WAL_BYTES = 4 << 20
_ROWS_PER_INSERT = 128
_LOCK_WAIT_MS = 5000
# Writes wait while a checkpoint waits for readers, whose transactions are short.
_CHECKPOINT_WAIT_MS = 50
_PRAGMAS = f"""
    PRAGMA busy_timeout = {_LOCK_WAIT_MS};
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;  -- Sync the WAL at every commit: a reply promises the disk.
    PRAGMA secure_delete = FAST;  -- Freed pages are cut off the file, so zeroing them would only fill the WAL.
    PRAGMA cache_size = -1024;  -- KiB. Appending touches few pages.
    PRAGMA trusted_schema = OFF;
"""


def _wal_pragmas(size_bytes: int) -> str:
    """The limit gives back what a long read made the WAL grow by. It leaves room for the commit that crosses it."""
    pages = size_bytes // PAGE_BYTES * 15 // 16
    return f"PRAGMA wal_autocheckpoint = {pages}; PRAGMA journal_size_limit = {size_bytes};"


@cache
def _insert(row_count: int) -> str:
    return "INSERT INTO records VALUES " + ",".join(["(?,?,?,?)"] * row_count)


def _inserts(rows: Sequence[NewRow]) -> list[Statement]:
    chunks = (rows[start : start + _ROWS_PER_INSERT] for start in range(0, len(rows), _ROWS_PER_INSERT))
    return [(_insert(len(chunk)), tuple(chain.from_iterable(chunk))) for chunk in chunks]


class LogWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        # While it is set, every commit is refused for this reason.
        self.refusal = ""
        self._wal_bytes = WAL_BYTES
        self._in_doubt = False
        self._connection: aiosqlite.Connection | None = None
        self._turn = anyio.Lock(fast_acquire=True)

    @property
    def is_open(self) -> bool:
        """False after a write whose outcome is unknown: the tail must be read again before the next."""
        return self._connection is not None

    async def open(self) -> None:
        async with self._turn:
            with Translating(self.path):
                connection = await aiosqlite.connect(self.path, isolation_level=None)
                try:
                    await connection.executescript(_PRAGMAS + _wal_pragmas(self._wal_bytes))
                    await self._settle(connection)
                except BaseException:
                    await connection.close()
                    raise
            self._connection = connection

    async def _settle(self, connection: aiosqlite.Connection) -> None:
        """A commit that was never synced can be in the WAL, and in the page cache alone.

        A checkpoint writes it again and syncs it, so that nothing is built on what a power cut would take. The
        WAL must then be gone for good too: on disk it may lack that commit, and its older pages would hide it.
        """
        try:
            [(is_busy, _, _)] = await connection.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.Error as error:
            # The WAL is synced before the first page is copied, and copying is what needs the room. But after
            # a sync has failed, Linux counts the pages as clean, and only the copy saves them.
            if self._in_doubt or getattr(error, "sqlite_errorcode", 0) != sqlite3.SQLITE_FULL:
                raise
            return
        if self._in_doubt and is_busy:
            raise UnavailableError(f"cannot write to {self.path} after an error until a long read of it has ended.")
        for path in (wal_of(self.path), self.path.parent):  # SQLite syncs neither a truncation nor a deletion.
            await to_thread.run_sync(sync_path, path)
        self._in_doubt = False

    async def close(self) -> None:
        async with self._turn:
            await self._drop()

    async def _drop(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(sqlite3.Error):
                await connection.close()

    async def append(self, rows: Sequence[NewRow], also: Iterable[Statement] = ()) -> None:
        await self.commit([*also, *_inserts(rows)])

    async def commit(self, statements: Sequence[Statement]) -> None:
        """Atomic, and on disk when it returns. Callers must not cancel it: SQLite would carry on."""
        if self.refusal:
            raise DiskFullError(self.refusal)
        async with self._turn:
            connection = self._require_open()
            try:
                if len(statements) == 1:
                    await connection.execute_fetchall(*statements[0])  # The usual case: one hop to its thread.
                else:
                    for statement in (("BEGIN IMMEDIATE", ()), *statements, ("COMMIT", ())):
                        await connection.execute_fetchall(*statement)
            except sqlite3.Error as error:
                raise await self._failure(connection, error) from error

    async def shrink(self, deletion: str, pages: int) -> None:
        """Deletes, and cuts up to that many free pages off the file."""
        async with self._turn:
            connection = self._require_open()
            try:
                # As a script, since `execute` stops a vacuum after its first page.
                await connection.executescript(
                    f"BEGIN IMMEDIATE; {deletion}; PRAGMA incremental_vacuum({pages}); COMMIT"
                )
            except sqlite3.Error as error:
                raise await self._failure(connection, error) from error

    async def empty_wal(self) -> bool:
        """Copies the WAL into the file, and gives its room back. False if a reader is in the way."""
        async with self._turn:
            connection = self._require_open()
            with Translating(self.path):
                await connection.execute_fetchall(f"PRAGMA busy_timeout = {_CHECKPOINT_WAIT_MS}")
                try:
                    [(busy, _, _)] = await connection.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
                finally:
                    await connection.execute_fetchall(f"PRAGMA busy_timeout = {_LOCK_WAIT_MS}")
            return not busy

    async def limit_wal(self, size_bytes: int) -> None:
        async with self._turn:
            self._wal_bytes = size_bytes
            if self._connection:
                with Translating(self.path):
                    await self._connection.executescript(_wal_pragmas(size_bytes))

    def _require_open(self) -> aiosqlite.Connection:
        if self._connection is None:
            raise UnavailableError(f"{self.path} is closed after an error.")
        return self._connection

    async def _failure(self, connection: aiosqlite.Connection, error: sqlite3.Error) -> StoreError:
        translated = translate(error, self.path)
        # The shared memory grows only after the commit has been synced.
        if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL:
            with suppress(sqlite3.Error):
                await connection.rollback()
            if not connection.in_transaction:
                return translated
        await self._drop()
        self._in_doubt = True
        if isinstance(translated, DamagedLogError):
            return translated
        return OutcomeUnknownError(
            f"writing to {self.path} failed ({error}), and the write may or may not be there. "
            "Send it again with the same request id."
        )
