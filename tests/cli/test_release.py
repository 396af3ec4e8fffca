import threading

from dra_store.client import PrivateData
from tests.script import GPU, device, ref
from tests.tools import CAPTURES, answer, dra_store


def test_release_previews_needs_force_and_keeps_the_data_for_teardown(server):
    with server.client() as client:
        client.adopt(GPU)
        client.prepare(ref("a"), GPU, [device()], pod_uids=["p"], private_data=PrivateData("v1", b"partition"))
        release = ("release", "ml/a", "--reason", "orphan", "--socket", server.socket)

        assert "add --write --force" in dra_store(*release).stdout
        assert "may still be used by p" in dra_store(*release, "--write").stderr
        assert client.devices()[0].holders
        assert answer(*release, "--write", "--force")["devices"] == [f"{GPU}/node-1/gpu-0"]

        assert client.prepare(ref("b"), GPU, [device()]).changed
        with client.unpreparing(ref("a"), GPU) as attempt:
            assert attempt.private_data.data == b"partition"
    assert server.events("--type", "claim_released")[0]["payload"]["reason"] == "orphan"


def test_release_works_on_a_stopped_stores_log_without_making_the_rest_stale(script):
    script.prepare("a")
    script.prepare("b", device("gpu-1"))

    assert script.ask("release", "a", "--reason", "orphan", "--write")["released"]
    assert [(each["name"], each["drivers"][0]["stale"]) for each in script.ask("claims")["items"]] == [("b", False)]


def test_an_observed_claim_cannot_be_released(tmp_path):
    answer("import", "--data", tmp_path, CAPTURES / "v1.34/01-one-pod-one-claim")

    assert (
        "was only observed"
        in dra_store("release", "single", "--reason", "x", "--write", "--force", "--data", tmp_path).stderr
    )


def test_the_drain_gate_opens_only_when_the_driver_is_known_to_hold_nothing(server):
    def gate(timeout):
        return dra_store("status", "--wait-drained", GPU, "--timeout", timeout, "--socket", server.socket).exit_code

    assert gate("0s") == 2
    with server.client() as client:
        client.adopt(GPU)
        client.prepare(ref("a"), GPU, [device()])
        assert gate("100ms") == 1
        threading.Timer(0.3, client.unprepare, (ref("a"), GPU)).start()
        assert gate("60s") == 0
