"""The one connection that writes. SQLite before 3.51.3 can corrupt a WAL that two write or checkpoint."""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

import aiosqlite
import anyio

from dra_store.errors import DiskFullError, OutcomeUnknownError, UnavailableError
from dra_store.log.sqlite_errors import Translating, translate

NewRow = tuple[int, bytes, bytes, bytes | None]  # sequence, body, checksum, private
Statement = tuple[str, Sequence[object]]

WAL_BYTES = 4 << 20
_ROWS_PER_INSERT = 128
_PRAGMAS = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;  -- Sync the WAL at every commit: a reply promises the disk.
    PRAGMA journal_size_limit = {WAL_BYTES};  -- Give back what a long read made the WAL grow by.
    PRAGMA cache_size = -1024;  -- KiB. Appending touches few pages.
    PRAGMA trusted_schema = OFF;
"""


@cache
def _insert(row_count: int) -> str:
    return "INSERT INTO records VALUES " + ",".join(["(?,?,?,?)"] * row_count)


def _inserts(rows: Sequence[NewRow]) -> list[Statement]:
    chunks = (rows[start : start + _ROWS_PER_INSERT] for start in range(0, len(rows), _ROWS_PER_INSERT))
    return [(_insert(len(chunk)), tuple(chain.from_iterable(chunk))) for chunk in chunks]


class LogWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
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
                    await connection.executescript(_PRAGMAS)
                    await self._settle(connection)
                except BaseException:
                    await connection.close()
                    raise
            self._connection = connection

    async def _settle(self, connection: aiosqlite.Connection) -> None:
        """A commit that was never synced can be in the WAL, and in the page cache alone.

        A checkpoint writes it again and syncs it, so that nothing is built on what a power cut would take.
        """
        try:
            await connection.execute_fetchall("PRAGMA wal_checkpoint(RESTART)")
        except sqlite3.Error as error:
            # The WAL is synced before the first page is copied, and copying is what needs the room.
            if not isinstance(translate(error, self.path), DiskFullError):
                raise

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
        async with self._turn:
            connection = self._connection
            if connection is None:
                raise UnavailableError(f"{self.path} is closed after an error.")
            try:
                if len(statements) == 1:
                    await connection.execute_fetchall(*statements[0])  # The usual case: one hop to its thread.
                else:
                    for statement in (("BEGIN IMMEDIATE", ()), *statements, ("COMMIT", ())):
                        await connection.execute_fetchall(*statement)
            except sqlite3.Error as error:
                translated = translate(error, self.path)
                if isinstance(translated, DiskFullError):
                    with suppress(sqlite3.Error):
                        await connection.rollback()
                    if not connection.in_transaction:
                        raise translated from error
                await self._drop()
                raise OutcomeUnknownError(
                    f"writing to {self.path} failed ({error}), and the write may or may not be there. "
                    "Send it again with the same request id."
                ) from error

    async def run_script(self, script: str) -> None:
        """For upkeep that changes no record, such as a checkpoint."""
        async with self._turn:
            if self._connection:
                with Translating(self.path):
                    await self._connection.executescript(script)
