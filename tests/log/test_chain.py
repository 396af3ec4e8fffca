"""A long read of a file takes a quicker way than a short one, and must end the same."""

import shutil
import sqlite3
from contextlib import closing
from random import Random

import pytest

from dra_store.core import events as ev
from dra_store.errors import StoreError
from dra_store.log.codec import chain
from dra_store.log.history import open_history
from tests.script import GPU, Script, ref
from tests.traffic import play

HARMS = {
    "nothing": "SELECT :at",
    "body": "UPDATE records SET body = CAST(body || ' ' AS BLOB) WHERE sequence = :at",
    "checksum": "UPDATE records SET checksum = randomblob(32) WHERE sequence = :at",
    "type": "UPDATE records SET body = 7, checksum = 7 WHERE sequence = :at",
    "hole": "DELETE FROM records WHERE sequence BETWEEN :at AND :at + 2",
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    script = Script(tmp_path_factory.mktemp("sound") / "data")
    play(script, Random(1), 600)
    script.see("proxy", ev.PrepareFailed(ref("large"), GPU, error="x" * 20_000))
    play(script, Random(2), 100)
    return script.finish()


def until_error(records):
    found = []
    try:
        found.extend(records)
    except StoreError as error:
        return found, str(error)
    return found, None


def assert_both_ways_agree(data, first):
    """Returns the error, if any."""
    with open_history(data) as history:
        last = history.extent.head
        short = (history.record(sequence) for sequence in range(first, last + 1))
        found, error = until_error(history.records(first, last))
        assert (found, error) == until_error(short)
        return error


@pytest.mark.parametrize("harm", HARMS)
def test_a_long_read_gives_all_that_precedes_damage_and_then_names_it(sound, tmp_path, harm):
    random = Random(harm)
    for at in (256, 257, 258, *random.sample(range(40, 700), 5)):
        data = shutil.copytree(sound, tmp_path / str(at), dirs_exist_ok=True)
        with closing(sqlite3.connect(data / "log.db", isolation_level=None)) as connection:
            connection.execute(HARMS[harm], {"at": at})

        for first in (1, at - random.randrange(40)):
            error = assert_both_ways_agree(data, first)

            assert error is None if harm == "nothing" else f"record {at} " in error


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [(b"[400,", b"[401,", "holds record 401"), (b",1,{", b",2,{", "version 2"), (b'"type":"', b'"type":"x', "newer")],
)
def test_a_long_read_refuses_a_record_that_chains_but_does_not_belong(sound, tmp_path, old, new, problem):
    data = shutil.copytree(sound, tmp_path / "data")
    with closing(sqlite3.connect(data / "log.db")) as connection, connection:
        [(checksum,)] = connection.execute("SELECT checksum FROM records WHERE sequence = 399")
        for sequence, body in connection.execute("SELECT sequence, body FROM records WHERE sequence >= 400").fetchall():
            body = body.replace(old, new, 1) if sequence == 400 else body
            checksum = chain(checksum, body)
            connection.execute("REPLACE INTO records VALUES (?, ?, ?, NULL)", (sequence, body, checksum))

    assert problem in assert_both_ways_agree(data, 300)
