import pytest

from dra_store.client import HeldClaim
from dra_store.errors import DeviceBusyError, NotAdoptedError
from tests.log.test_format import edit
from tests.script import GPU, device, ref
from tests.tools import answer, dra_store


def three_claims(server):
    with server.client() as client:
        client.adopt(GPU)
        return [client.prepare(ref(name), GPU, [device(f"gpu-{number}")]).sequence for number, name in enumerate("abc")]


def test_a_lost_record_is_noted_and_its_device_is_granted_to_nobody(server):
    _, lost, _ = three_claims(server)
    parent = server.ask("status")["log_id"]
    assert "another dra-store" in dra_store("repair", "--data", server.data).stderr
    server.stop()
    edit(server.data, "UPDATE records SET body = x'00' WHERE sequence = ?", lost)
    damaged = (server.data / "log.db").read_bytes()

    preview = dra_store("repair", "--data", server.data)
    assert (preview.exit_code, f"Lost: record {lost}" in preview.stdout) == (1, True)
    assert (server.data / "log.db").read_bytes() == damaged
    done = answer("repair", "--data", server.data, "--write")

    assert (server.data / done["kept_in"] / "log.db").read_bytes() == damaged
    assert answer("verify", "--data", server.data)["problems"] == []
    [loss] = server.start().events("--type", "records_lost")
    assert loss["payload"] == {"parent_id": parent, "first": lost, "last": lost}
    assert server.ask("status")["log_id"] == done["log_id"] != parent
    with server.client() as client:
        assert [(claim.name, claim.drivers[0].unknown) for claim in client.claims()] == [("a", True), ("c", False)]
        with pytest.raises(NotAdoptedError):
            client.prepare(ref("newcomer"), GPU, [device("gpu-1")])
        with pytest.raises(NotAdoptedError):
            client.claim_infos()
        client.adopt(GPU, [HeldClaim(ref("b"), (device("gpu-1"),))])
        with pytest.raises(DeviceBusyError):
            client.prepare(ref("newcomer"), GPU, [device("gpu-1")])
        client.store_claim_infos([])
        assert client.claim_infos() == []


def test_commits_behind_a_flipped_bit_in_the_wal_are_missed_and_then_saved(server):
    three_claims(server)
    before = server.ask("claims")["items"]
    server.kill()
    wal = server.data / "log.db-wal"
    content = bytearray(wal.read_bytes())
    content[-3 * (4096 + 24) + 20] ^= 1  # In the checksum of the third frame from the end.
    wal.write_bytes(content)
    (server.data / "log.db-shm").unlink()

    assert "missing" in dra_store("claims", "--data", server.data).stderr
    server.spawn()
    assert server.process.wait(30) == 2
    assert wal.read_bytes() == content
    answer("repair", "--data", server.data, "--write")

    assert [claim["name"] for claim in answer("claims", "--data", server.data)["items"]] == [
        claim["name"] for claim in before
    ]


def test_damage_that_loses_nothing_keeps_the_logs_id(server):
    sequence = three_claims(server)[0]
    server.ask("compact", "--before", sequence)
    before = server.ask("claims")
    server.stop()
    with (server.data / "log.db").open("r+b") as file:
        file.write(bytes(100))

    done = answer("repair", "--data", server.data, "--write")

    assert (done["losses"], done["log_id"]) == ([], before["log_id"])
    assert server.start().ask("claims")["items"] == before["items"]
    assert "needs no repair" in (server.stop() or dra_store("repair", "--data", server.data).stdout)


def test_a_deleted_log_does_not_pass_for_a_new_node(server):
    three_claims(server)
    server.stop()
    (server.data / "log.db").unlink()

    server.spawn()
    assert (server.process.wait(30), "is missing" in server.log) == (2, True)
    assert answer("repair", "--data", server.data, "--write")["records_saved"] == 0
    with server.start().client() as client, pytest.raises(NotAdoptedError):
        client.prepare(ref("newcomer"), GPU, [device()])
