"""The API source against a server that misbehaves. tests/e2e has it against a real one."""

import sys

import pytest

from tests.script import GPU, NODE, claim_object, pod_object
from tests.sources.api_server import ApiServer
from tests.tools import wait_until

IMPATIENT = """
from dra_store.cli.main import main
from dra_store.sources import api_claims, api_client
api_client.SILENCE_S, api_claims.LINGER_S, api_claims.MAX_WATCHES = 3, 0.2, 2
main()
"""


@pytest.fixture
def api(tmp_path):
    with ApiServer(tmp_path) as server:
        yield server


@pytest.fixture
def store(stopped_server, api):
    stopped_server.program = (sys.executable, "-c", IMPATIENT)
    stopped_server.start("--node", NODE, "--kubeconfig", api.kubeconfig)
    wait_until(lambda: is_following(stopped_server))
    yield stopped_server
    assert "Traceback" not in stopped_server.log


def is_following(store):
    return [each["state"] for each in store.ask("status")["sources"]] == ["following"]


def wait_for_pods(store, *names):
    wait_until(
        lambda: [each["name"] for each in store.ask("pods")["items"]] == list(names) and is_following(store), names
    )


def reasons(store):
    return " ".join(each["payload"]["reason"] for each in store.events("--type", "source_lost"))


def test_it_asks_only_for_this_nodes_objects_and_keeps_no_secret(api, store):
    names = [f"claim-{number}" for number in range(4)]
    for name in (*names, "of-another-node"):
        api.put(claim_object(name, ["p"], [name]))
    pod = pod_object("p", names)
    pod["metadata"]["annotations"] = {"token": "hunter2"}
    pod["spec"]["containers"][0] |= {"env": [{"name": "A", "value": "hunter2"}], "args": ["hunter2"]}
    api.put(pod)

    wait_until(lambda: len(store.events("--type", "reserved")) == 4, "watched and polled claims")
    api.put(pod, "DELETED")
    api.put(claim_object(names[0]), "DELETED")
    gone = wait_until(lambda: (found := store.events("--type", "object_gone"))[4:] and found)

    assert {each["payload"]["ref"]["name"] for each in gone if not each["payload"].get("still_exists")} == {
        "p",
        names[0],
    }
    selectors = {(path.rpartition("/")[2], query.get("fieldSelector")) for path, query in api.requests[1:]}
    assert selectors == {
        ("pods", f"spec.nodeName={NODE}"),
        ("resourceslices", f"spec.nodeName={NODE}"),
        ("deviceclasses", None),
        *(("resourceclaims", f"metadata.name={name}") for name in names),
    }
    assert not any(b"hunter2" in path.read_bytes() for path in store.data.glob("log.db*"))


def test_an_expired_position_is_a_gap_and_a_new_list(api, store):
    api.put(pod_object("old"))
    wait_for_pods(store, "old")
    with api.changed:
        api.end_watches()
        api.put(pod_object("old"), "DELETED")
        api.put(pod_object("new"))
        api.oldest = len(api.history)

    wait_for_pods(store, "new")
    assert "too old" in reasons(store)


def test_it_backs_off_when_told_to_and_keeps_its_view_meanwhile(api, store):
    api.put(pod_object("p"))
    wait_for_pods(store, "p")
    api.refusals += [429] * 3
    before = len(api.requests)
    api.end_watches()

    wait_until(lambda: not is_following(store))
    assert [each["name"] for each in store.ask("pods")["items"]] == ["p"]
    wait_for_pods(store, "p")
    assert "429" in reasons(store)
    assert all("watch" in query for _, query in api.requests[before:]), "it resumes without listing"


def test_a_silent_connection_is_given_up(api, store):
    api.end_watches(silently=True)
    api.put(pod_object("p"))

    wait_for_pods(store, "p")
    assert "fell silent" in reasons(store)


def test_a_rotated_token_is_picked_up(api, store):
    api.token = "second"
    api.token_file.write_text("second")
    api.end_watches()
    api.put(pod_object("p"))

    wait_for_pods(store, "p")


def test_another_version_is_found_after_an_upgrade_and_a_bad_object_is_passed_over(api, store):
    api.version = "v1beta1"
    api.end_watches()
    api.put(pod_object("odd", cpu="lots"))
    device = {"name": "gpu-0", "basic": {"attributes": {"uuid": {"string": "GPU-7"}}}}
    spec = {"driver": GPU, "nodeName": NODE, "pool": {"name": NODE}, "devices": [device]}
    api.put({"kind": "ResourceSlice", "metadata": {"name": "s", "uid": "s"}, "spec": spec})

    wait_until(lambda: [each["hardware_ids"] for each in store.ask("devices")["items"]] == [["GPU-7"]])
    wait_for_pods(store)
