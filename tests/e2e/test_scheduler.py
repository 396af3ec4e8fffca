"""`fit` against the real scheduler, and `validate` against the real API server. SCENARIOS=200 makes the long run."""

import copy
import json
import os
import subprocess
from random import Random

import pytest

from dra_store.simulate.cel.selectors import Selectors
from dra_store.validation.documents import remarks_on
from tests.e2e.cluster import HERE, wait_until
from tests.e2e.scheduler_defects import avoid_defects
from tests.faults.test_bad_input import places
from tests.simulate.scenarios import scenario
from tests.tools import answer

SCENARIOS = int(os.environ.get("SCENARIOS", "30"))
FIRST_SEED = int(os.environ.get("FIRST_SEED", "0"))
BATCH = 50
GATES = (
    "PrioritizedList",
    "PartitionableDevices",
    "DeviceTaints",
    "ConsumableCapacity",
    "DeviceBindingConditions",
    "ExtendedResource",
)


@pytest.fixture(autouse=True)
def _every_feature(monkeypatch, kubernetes_version):
    if kubernetes_version != "1.34":
        pytest.skip("only 1.34 has all of these features")
    monkeypatch.setenv("LAB_GATES", ",".join(f"DRA{gate}=true" for gate in GATES))


def namespace(name):
    return {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": name, "labels": {"resource.kubernetes.io/admin-access": "true"}},
    }


def as_list(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})


def stock_up(cluster, made):
    stock = [each for one in made.values() for each in one.stock]
    cluster.apply(*map(namespace, made), *stock)
    held = [each for each in stock if "status" in each]
    cluster.kubectl("apply", "--server-side", "--subresource=status", "-f", "-", stdin=as_list(held))
    cluster.apply(*(each for one in made.values() for each in one.asked if each["kind"] != "Pod"))


def schedule(cluster, made):
    """By namespace, each claim's allocation, or None if the pod does not fit."""

    def verdicts():
        pods = cluster.get("pods", "-A")["items"]
        return all(each["status"].get("conditions") for each in pods) and {
            each["metadata"]["namespace"]: each for each in pods
        }

    cluster.apply(*(one.asked[-1] for one in made.values()))
    pods = wait_until(verdicts, "the scheduler")
    found = {name: {} if pods[name]["spec"].get("nodeName") else None for name in made}
    for claim in cluster.get("resourceclaims", "-A")["items"]:
        if claim["status"].get("reservedFor"):
            found[claim["metadata"]["namespace"]][claim["metadata"]["name"]] = essence(claim)
    return found


def essence(claim):
    devices = claim["status"]["allocation"]["devices"]
    results = [(each["request"], each["device"], each.get("consumedCapacity")) for each in devices["results"]]
    return results, [
        (each["source"], each.get("requests"), each["opaque"]["parameters"]["from"]) for each in devices["config"]
    ]


@pytest.mark.parametrize("first", range(FIRST_SEED, FIRST_SEED + SCENARIOS, BATCH))
def test_fit_agrees_with_the_scheduler(cluster, tmp_path, first):
    made = {
        f"s{seed}": avoid_defects(scenario(Random(seed), f"s{seed}"))
        for seed in range(first, min(first + BATCH, FIRST_SEED + SCENARIOS))
    }
    cluster.lab("stop", "controller-manager")  # It would deallocate, evict, and mind that kubelet has stopped.
    cluster.lab("stop-kubelet")
    stock_up(cluster, made)
    (tmp_path / "stock.json").write_text(
        cluster.kubectl("get", "resourceclaims,resourceslices,deviceclasses", "-A", "-o", "json")
    )
    (tmp_path / "pods.json").write_text(as_list([one.asked[-1] for one in made.values()]))
    answer("import", "--data", tmp_path / "data", tmp_path / "stock.json")

    verdicts = answer("fit", tmp_path / "pods.json", "--data", tmp_path / "data")["items"]
    ours = {
        each["name"].partition("/")[0]: {claim["metadata"]["name"]: essence(claim) for claim in each["claims"]} or None
        for each in verdicts
    }
    theirs = schedule(cluster, made)

    print(f"{sum(each is None for each in theirs.values())} of {len(made)} do not fit")
    assert {each["answer"] for each in verdicts} == {"fits", "does-not-fit"}
    said = {
        each["metadata"]["namespace"]: each["status"]["conditions"][0].get("message")
        for each in cluster.get("pods", "-A")["items"]
    }
    differing = [f"{name}: {said[name]}\n{ours[name]}\n{theirs[name]}" for name in made if ours[name] != theirs[name]]
    assert not differing, "\n".join(differing)
    (tmp_path / "after.json").write_text(cluster.kubectl("get", "resourceclaims", "-A", "-o", "json"))
    answer("import", "--data", tmp_path / "data", tmp_path / "after.json")
    breaches = answer("check", "--data", tmp_path / "data", "--rule", "invalid-allocation", "--grace", "0s")
    assert [each["summary"] for each in breaches if "/holds-" not in each["summary"]] == []


TEXTS = [
    "",
    "UPPER",
    "a_b",
    "-a",
    "a.b",
    "a/b",
    "a/b/c",
    "x" * 33,
    "x" * 64,
    "x" * 65,
    "x" * 254,
    "1.2",
    "1.2.3",
    "1Gi",
    "-1",
    "All",
    "Exists",
    "first",
    "device.driver",
    "device.driver ==",
]
FIELDS = {
    "allNodes": [True, False],
    "perDeviceNodeSelection": [True],
    "nodeName": ["other"],
    "count": [0, 3, -1],
    "bool": [False],
    "allocationMode": ["All"],
    "matchAttribute": ["a.example.com/x"],
    "allowMultipleAllocations": [True],
    "bindingConditions": [["ready"]],
    "extendedResourceName": ["example.com/gpu", "gpu"],
    "resourceClaimTemplateName": ["t"],
    "request": ["first", "A"],
    "max": ["10Gi", "11Gi", "1Gi"],
}


def variant(random, document):
    """One small change, which may or may not leave it valid."""
    document = copy.deepcopy(document)
    inside = [(holder, key) for holder, key in places(document["spec"]) if key not in ("image", "containers")]
    if document["kind"] == "Pod":  # Its other fields are not ours to check.
        inside = [
            (holder, key)
            for holder, key in inside
            if holder is not document["spec"]["containers"][0] or key == "resources"
        ]
        inside = [(holder, key) for holder, key in inside if holder is not document["spec"]["containers"]]
    holder, key = random.choice(inside)
    value = holder[key]
    if random.random() < 0.2:
        del holder[key]
    elif isinstance(value, list) and value:
        extra = random.choice([1, 3, 8, 16, 31, 32])
        is_named = isinstance(value[0], dict) and "name" in value[0] and random.random() < 0.8
        value += [value[0] | {"name": f"n{number}"} if is_named else value[0] for number in range(extra)]
    elif isinstance(value, dict) and value and key in ("attributes", "capacity", "counters", "requests"):
        value[random.choice(TEXTS)] = next(iter(value.values()))
    elif isinstance(value, dict):
        name = random.choice(sorted(FIELDS))
        value[name] = random.choice(FIELDS[name])
    else:
        holder[key] = random.choice(
            TEXTS if isinstance(value, str) and random.random() < 0.95 else [-1, 0, 5, True, "5"]
        )
    return document


def test_validate_agrees_with_the_api_server(cluster):
    random, documents = Random(FIRST_SEED), []
    for _ in range(SCENARIOS * 10):
        made = scenario(random, "default")
        claim, pod = made.asked[0], made.asked[-1]
        template = claim | {"kind": "ResourceClaimTemplate", "spec": {"spec": claim["spec"]}}
        original = random.choice([made.stock[0], made.stock[1], made.stock[1], claim, claim, template, pod])
        documents.append(variant(random, original) if random.random() < 0.9 else original)
        documents[-1]["metadata"] = {**original["metadata"], "name": f"object-{len(documents)}"}
    cluster.apply(namespace("default"))

    command = [
        HERE / "lab",
        "exec",
        cluster.directory,
        "kubectl",
        "create",
        "--dry-run=server",
        "-o",
        "name",
        "-f",
        "-",
    ]
    done = subprocess.run(
        command, input="\n".join(map(json.dumps, documents)), capture_output=True, text=True, check=False
    )
    accepted = {line.rpartition("/")[2] for line in done.stdout.split()}

    disagreements = []
    with Selectors() as selectors:
        for each in documents:
            errors = [one for one in remarks_on(each, 34, selectors) if one.severity == "error"]
            if bool(errors) == ((name := each["metadata"]["name"]) in accepted):
                disagreements.append(
                    (name, errors or [line for line in done.stderr.splitlines() if f'"{name}"' in line] or each)
                )
    print(f"{len(accepted)} of {len(documents)} are valid")
    assert disagreements == [], "\n".join(map(str, disagreements))
    assert 0.2 < len(accepted) / len(documents) < 0.8
