"""Seeded nodes and pods, each with a driver and a namespace of its own so that many fit in one cluster."""

from typing import NamedTuple

from tests.e2e.objects import NODE

V1 = "resource.k8s.io/v1"


class Scenario(NamedTuple):
    # Classes, slices and allocated claims.
    stock: list
    # A pod and its claims.
    asked: list


def _device(random, number, counters):
    attributes = {"numa": {"int": random.randrange(2)}, "model": {"string": random.choice(["a100", "h100"])}}
    attributes |= {"firmware": {"version": random.choice(["1.2.0", "1.10.0", "2.0.0-rc.1"])}}
    attributes |= {"rack": {"string": random.choice("xy")}} if random.random() < 0.7 else {}
    memory = random.choice(["16Gi", "40Gi", "80Gi"])
    device = {"name": f"gpu-{number}", "attributes": attributes, "capacity": {"memory": {"value": memory}}}
    if random.random() < 0.12:
        device["taints"] = [
            {"key": "example.com/broken", "value": "fan", "effect": random.choice(["NoSchedule", "NoExecute"])}
        ]
    if counters and random.random() < 0.8:
        device["consumesCounters"] = [
            {"counterSet": "board", "counters": {"slices": {"value": str(random.randint(1, 4))}}}
        ]
    if random.random() < 0.2:
        device["allowMultipleAllocations"] = True
        policies = [
            None,
            {"default": "4Gi", "validValues": ["4Gi", "16Gi"]},
            {"default": "4Gi", "validRange": {"min": "4Gi", "step": "6Gi"}},
        ]
        device["capacity"]["memory"] |= {"requestPolicy": policy} if (policy := random.choice(policies)) else {}
    return device


def _selector(random, driver):
    own, memory = f'device.attributes["{driver}"]', f'device.capacity["{driver}"].memory'
    expressions = [
        f'{own}.model == "{random.choice(["a100", "h100"])}"',
        f"{own}.numa == {random.randrange(2)}",
        f'{memory}.compareTo(quantity("40Gi")) >= 0',
        f'{memory}.isLessThan(quantity("0.05Ti"))',
        f'{own}.firmware.isGreaterThan(semver("1.9.0"))',
        f'cel.bind(own, {own}, has(own.rack) && own.rack == "x" || own.firmware.major() == 2)',
        f'!("rack" in {own}) || !("x" in device.attributes["other.example.com"])',
        f'{own}.rack == "y"',  # An error on a device that lacks it.
    ]
    return {"cel": {"expression": random.choice(expressions)}}


def _exact(random, driver, selectors):
    request = {"deviceClassName": driver}
    request |= {"allocationMode": "All"} if random.random() < 0.1 else {"count": random.choice([1, 1, 2, 2, 3])}
    if selectors and random.random() < 0.5:
        request["selectors"] = [_selector(random, driver)]
    if random.random() < 0.25:
        request["tolerations"] = [
            random.choice(
                [{"operator": "Exists"}, {"key": "example.com/broken", "value": "fan", "effect": "NoSchedule"}]
            )
        ]
    if random.random() < 0.25:
        request["capacity"] = {"requests": {"memory": random.choice(["5Gi", "12Gi", "30Gi"])}}
    return request


def _config(driver, text, **fields):
    return {"opaque": {"driver": driver, "parameters": {"from": text}}, **fields}


def _claim_spec(random, driver, selectors):
    requests, names = [], []
    for name in ("first", "second")[: random.choice([1, 1, 2])]:
        if random.random() < 0.25:
            requests.append(
                {"name": name, "firstAvailable": [{"name": each, **_exact(random, driver, selectors)} for each in "ab"]}
            )
            names += [name, f"{name}/b"]
        else:
            admin = {"adminAccess": True} if random.random() < 0.1 else {}
            requests.append({"name": name, "exactly": _exact(random, driver, selectors) | admin})
            names.append(name)
    constraints = [
        {random.choice(["matchAttribute", "distinctAttribute"]): f"{driver}/{random.choice(['numa', 'model', 'rack'])}"}
        | ({"requests": [random.choice(names)]} if random.random() < 0.3 else {})
        for _ in range(random.random() < 0.35)
    ]
    config = [_config(driver, "claim"), _config(driver, "request", requests=[random.choice(names)])]
    return {"devices": {"requests": requests, "constraints": constraints, "config": config}}


def _held(name, driver, device):
    result = {"request": "gpu", "driver": driver, "pool": "pool", "device": device["name"]}
    if device.get("allowMultipleAllocations"):
        result |= {"shareID": "5c3d1a0e-8f7b-4c2a-9d6e-1b2a3c4d5e6f", "consumedCapacity": {"memory": "16Gi"}}
    return {
        "apiVersion": V1,
        "kind": "ResourceClaim",
        "metadata": {"name": f"holds-{device['name']}", "namespace": name},
        "spec": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": driver}}]}},
        "status": {"allocation": {"devices": {"results": [result]}}},
    }


def scenario(random, name, *, selectors=True):
    driver, counters = f"{name}.example.com", random.random() < 0.3
    devices = [_device(random, number, counters) for number in range(random.randint(2, 6))]
    spec = {"driver": driver, "nodeName": NODE, "pool": {"name": "pool", "generation": 2, "resourceSliceCount": 1}}
    outdated = spec | {"pool": spec["pool"] | {"generation": 1}, "devices": [{"name": "gone"}]}
    spec |= {"devices": devices} | (
        {"sharedCounters": [{"name": "board", "counters": {"slices": {"value": "7"}}}]} if counters else {}
    )
    own = [{"cel": {"expression": f'device.driver == "{driver}"'}}] if selectors else []
    stock = [
        {
            "apiVersion": V1,
            "kind": "DeviceClass",
            "metadata": {"name": driver},
            "spec": {"selectors": own, "config": [_config(driver, "class")]},
        },
        {"apiVersion": V1, "kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec},
        {"apiVersion": V1, "kind": "ResourceSlice", "metadata": {"name": f"{name}-outdated"}, "spec": outdated},
        *(_held(name, driver, device) for device in devices[:2] if random.random() < 0.4),
    ]
    claims = [
        {
            "apiVersion": V1,
            "kind": "ResourceClaim",
            "metadata": {"name": each, "namespace": name},
            "spec": _claim_spec(random, driver, selectors),
        }
        for each in ("one", "two")[: random.choice([1, 1, 2])]
    ]
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "pod", "namespace": name},
        "spec": {
            "containers": [
                {"name": "main", "image": "localhost/busybox:lab", "resources": {"claims": [{"name": "one"}]}}
            ],
            "resourceClaims": [
                {"name": each["metadata"]["name"], "resourceClaimName": each["metadata"]["name"]} for each in claims
            ],
        },
    }
    return Scenario(stock, [*claims, pod])
