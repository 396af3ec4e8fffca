"""Short runs of what `make faults` does at length."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import anyio
import pytest

from dra_store.errors import OutcomeUnknownError, StoreError
from dra_store.log import migrations
from dra_store.log.reader import open_storage
from dra_store.log.writer import LogWriter
from tests.faults import damage, disk
from tests.faults.crashes import Run
from tests.tools import answer, dra_store, import_steps, require, require_program


@pytest.fixture
def mounted(tmp_path):
    require_program("fusermount3")
    require(os.geteuid() == 0 and Path("/dev/fuse").exists(), "root and FUSE")
    with disk.mounted(tmp_path / "disk") as opened:
        yield opened


@pytest.mark.parametrize("may_migrate", [False, True])
def test_kill_9_loses_no_acknowledged_write(tmp_path, may_migrate):
    assert Run(tmp_path, seed=2).play(14, may_migrate=may_migrate)["writes acknowledged"] > 0


def test_power_cuts_and_failed_syncs_lose_no_acknowledged_write(tmp_path, mounted):
    assert Run(tmp_path, seed=1, disk=mounted).play(12, may_migrate=False)["writes acknowledged"] > 0


def test_the_harness_fails_when_syncing_is_off(tmp_path, mounted):
    with pytest.raises(Exception, match=r"lost|gone|malformed|no such table|not in the log|did not start"):
        Run(tmp_path, seed=1, disk=mounted, syncs=False).play(30, may_migrate=False)


def test_damage_gives_the_right_answer_or_a_named_error(tmp_path):
    outcomes = damage.trials(tmp_path, 1, 250)

    assert min(outcomes[name] for name in ("with a named error", "all answered rightly", "repaired with losses")) > 0


@pytest.mark.parametrize("table", ["records", "base", "snapshots", "segments"])
def test_a_table_that_has_lost_its_key_gives_the_right_answer_or_a_message(tmp_path, table):
    data = tmp_path / "data"
    import_steps(data, 34, last=3)
    answer("compact", "--data", data, "--before", 30, "--retention-age", "36000d")
    expected = dra_store("claims", "--data", data).stdout
    with closing(sqlite3.connect(data / "log.db")) as connection, connection:
        connection.execute("PRAGMA writable_schema = ON")
        connection.execute("UPDATE sqlite_schema SET sql = replace(sql, 'PRIMARY KEY', '') WHERE name = ?", [table])

    claims, verified = (dra_store(command, "--data", data) for command in ("claims", "verify"))

    assert claims.stdout == expected or (claims.exit_code == 2 and verified.exit_code != 0)


@pytest.mark.anyio
@pytest.mark.parametrize("failing_syncs", [1, 2, 3, 4])
async def test_what_is_read_back_after_a_failed_sync_survives_a_power_cut(tmp_path, mounted, failing_syncs):
    path = mounted.path / "log.db"
    migrations.create(path)
    writer = LogWriter(path)
    await writer.open()
    await writer.append([(1, b"synced", b"", None)])
    mounted.fail_syncs(failing_syncs)
    with pytest.raises(OutcomeUnknownError):
        await writer.append([(2, b"in doubt", b"", None)])
    while not writer.is_open:
        with suppress(StoreError):
            await writer.open()

    def head(directory):
        with open_storage(directory) as storage:
            return storage.extent().head

    believed = head(mounted.path)
    mounted.cut_power(0)
    await anyio.run_process(["cp", "-r", mounted.path, tmp_path / "after"])
    (tmp_path / "after/log.db-shm").unlink(missing_ok=True)
    await writer.close()

    assert head(tmp_path / "after") == believed
