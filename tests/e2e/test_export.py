"""A real kubelet starts on files that the store exported."""

import sys
from pathlib import Path

from dra_store.kubelet.checkpoint import ALLOCATED_FILE, POD_STATUS_FILE
from dra_store.kubelet.read import read_checkpoint
from dra_store.kubelet.write import file_name
from tests.e2e.cluster import run, wait_until
from tests.e2e.objects import GPU, NIC, container, pod

DRA_STORE = Path(sys.executable).with_name("dra-store")
EXPORTED_FROM_MINOR = {"dra": 31, "allocated": 32, "actuated": 33}
GROWN = {"requests": {"cpu": "250m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "128Mi"}}


def test_kubelet_carries_on_from_exported_files(cluster, tmp_path):
    start_pods_with_claims(cluster)
    start_resized_pod(cluster)
    devices, containers = cluster.reported_devices(), running_containers(cluster)
    assert sorted((name, claim, driver) for name, claim, driver, _, _ in devices) == [
        ("share-a", "shared", GPU),
        ("share-b", "shared", GPU),
        ("two-drivers", "mixed", GPU),
        ("two-drivers", "mixed", GPU),
        ("two-drivers", "mixed", NIC),
    ]
    data, objects = tmp_path / "data", tmp_path / "objects.json"
    objects.write_text(cluster.kubectl("get", "resourceclaims,resourceslices,deviceclasses,pods", "-o", "json"))
    run(DRA_STORE, "import", "--data", data, cluster.kubelet_dir, objects)

    cluster.lab("stop-kubelet")
    for kind in (kind for kind, first in EXPORTED_FROM_MINOR.items() if cluster.minor >= first):
        exported = run(DRA_STORE, "export", kind, "--data", data, "--kubelet-version", cluster.version)
        (cluster.kubelet_dir / file_name(kind, cluster.minor)).write_bytes(exported)
    prepares = len(cluster.calls(GPU, "NodePrepareResources"))
    cluster.lab("start-kubelet")

    # Once a new pod runs, kubelet has admitted the old ones again and rewritten its allocation file.
    cluster.run_pods(pod("newcomer"))
    assert cluster.reported_devices() == devices
    assert len(cluster.calls(GPU, "NodePrepareResources")) == prepares, "the devices must come from the file"
    assert allocated_cpu(cluster, "resized") == "250m"
    assert cluster.resources_in_force("resized") == GROWN

    # The status could still be the old kubelet's. After another resize it cannot.
    resize_cpu(cluster, "300m")
    assert running_containers(cluster).items() >= containers.items()

    cluster.delete_pods("share-a", "two-drivers")
    assert unprepared(cluster, GPU) == unprepared(cluster, NIC) == {"mixed"}
    cluster.delete_pods("share-b")
    assert unprepared(cluster, GPU) == {"mixed", "shared"}


def start_pods_with_claims(cluster):
    for driver in (GPU, NIC):
        cluster.start_driver(driver)
        cluster.publish(driver)
    cluster.apply(cluster.api.claim("shared"), cluster.api.claim("mixed", {GPU: 2, NIC: 1}))
    cluster.run_pods(
        pod("share-a", claims=["shared"]),
        pod("share-b", claims=["shared"]),
        pod("two-drivers", claims=["mixed"]),
    )


def start_resized_pod(cluster):
    """Its spec ends up asking for more than the node has, so only kubelet's files know its real size."""
    main = container(
        requests={**GROWN["requests"], "cpu": "100m"},
        limits=GROWN["limits"],
        # A file with the wrong memory size then shows as a restart.
        resizePolicy=[{"resourceName": "memory", "restartPolicy": "RestartContainer"}],
    )
    cluster.run_pods(pod("resized", containers=[main]))
    resize_cpu(cluster, "250m")
    cluster.resize("resized", requests={"cpu": "10000"}, limits={"cpu": "10000"})
    wait_until(lambda: cluster.resize_status("resized") == "Infeasible", "the resize to be refused")


def resize_cpu(cluster, cpu):
    def is_done():
        requests = cluster.resources_in_force("resized").get("requests", {})
        return requests.get("cpu") == cpu and cluster.resize_status("resized") is None

    cluster.resize("resized", requests={"cpu": cpu}, limits=GROWN["limits"])
    wait_until(is_done, f"the resize to {cpu}")


def allocated_cpu(cluster, name):
    pods = read_checkpoint(cluster.kubelet_dir / (ALLOCATED_FILE if cluster.minor >= 33 else POD_STATUS_FILE)).pods
    return str(pods[cluster.get("pod", name)["metadata"]["uid"]].containers["main"].requests["cpu"])


def running_containers(cluster):
    return {
        item["metadata"]["name"]: (status["containerID"], status["restartCount"])
        for item in cluster.get("pods")["items"]
        for status in item["status"]["containerStatuses"]
        if "running" in status["state"]
    }


def unprepared(cluster, driver):
    calls = cluster.calls(driver, "NodeUnprepareResources")
    return {claim["name"] for call in calls for claim in call["request"]["claims"]}
