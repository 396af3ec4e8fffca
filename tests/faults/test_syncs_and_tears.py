"""Single faults that the long runs have met: a sync fails and the writer carries on, or the power tears a write."""

import sqlite3
from contextlib import closing, suppress

import anyio
import pytest

from dra_store.errors import OutcomeUnknownError, StoreError
from dra_store.log import migrations
from dra_store.log.pages import surely_committed
from dra_store.log.reader import open_storage
from dra_store.log.writer import LogWriter

pytestmark = pytest.mark.anyio


@pytest.fixture
async def writer(mounted):
    migrations.create(mounted.path / "log.db")
    opened = LogWriter(mounted.path / "log.db")
    await opened.open()
    yield opened
    await opened.close()


@pytest.fixture
def head_after_a_power_cut(mounted, tmp_path):
    async def cut():
        mounted.cut_power()
        # By another process, since closing the files in this one would drop SQLite's locks.
        await anyio.run_process(["cp", "-r", mounted.path, tmp_path / "after"])
        (tmp_path / "after/log.db-shm").unlink(missing_ok=True)
        with closing(sqlite3.connect(tmp_path / "after/log.db")) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            return connection.execute("SELECT max(sequence) FROM records").fetchone()[0]

    return cut


def row(sequence):
    return [(sequence, bytes(20_000), b"", None)]


@pytest.mark.parametrize("failing_syncs", [1, 2, 3, 4])
async def test_what_is_read_back_after_a_failed_sync_survives(writer, mounted, head_after_a_power_cut, failing_syncs):
    await writer.append(row(1))
    mounted.fail_syncs(failing_syncs)
    with pytest.raises(OutcomeUnknownError):
        await writer.append(row(2))
    while not writer.is_open:
        with suppress(StoreError):
            await writer.open()
    with open_storage(mounted.path) as storage:
        believed = storage.extent().head

    assert await head_after_a_power_cut() == believed


@pytest.mark.parametrize("then_closes", [False, True])
async def test_pages_of_a_checkpoint_that_a_reader_cut_short_survive(
    writer, mounted, head_after_a_power_cut, then_closes
):
    await writer.append(row(1))
    with open_storage(mounted.path) as reader:
        reader.query("BEGIN")
        reader.query("SELECT count(*) FROM records")
        await writer.append(row(2))
        assert not await writer.empty_wal()
    mounted.fail_syncs(1, only="log.db")
    with pytest.raises(StoreError):
        await writer.empty_wal()

    if then_closes:
        await writer.close()
        await writer.open()
    assert await writer.empty_wal()
    await writer.append(row(3))

    assert await head_after_a_power_cut() == 3


async def test_a_torn_frame_header_does_not_pass_for_a_commit(tmp_path):
    """Frame 41's header crosses a sector, so its first half can be that of an older frame which ended a commit."""
    migrations.create(tmp_path / "log.db")
    writer = LogWriter(tmp_path / "log.db")
    await writer.open()
    await writer.append([(1, b"[1,", b"", None)])
    await writer.append([(number, b"[%d," % number + bytes(3000), b"", None) for number in range(2, 60)])
    wal = bytearray((tmp_path / "log.db-wal").read_bytes())
    await writer.close()
    header = 32 + 41 * (24 + 4096)
    wal[header + 4 : header + 8] = (7).to_bytes(4)
    (tmp_path / "torn").write_bytes(wal)

    assert ((header + 8) % 512, surely_committed(tmp_path / "torn")) == (0, 1)


async def test_an_old_frame_with_a_newer_page_proves_nothing(tmp_path):
    """A WAL that starts over is written over its old frames, and a power cut can keep a page without its header."""
    migrations.create(tmp_path / "log.db")
    writer = LogWriter(tmp_path / "log.db")
    await writer.open()
    for number in (1, 2, 3, 4):
        await writer.append([(number, b"[%d," % number, b"", None)])
    wal = bytearray((tmp_path / "log.db-wal").read_bytes())
    await writer.close()
    pages = [slice(32 + 24 + number * 4120, 32 + (number + 1) * 4120) for number in range(4)]
    wal[16:24], wal[pages[1]] = b"new salt", wal[pages[3]]
    (tmp_path / "torn").write_bytes(wal)

    assert surely_committed(tmp_path / "torn") == 3
