"""Keeps a scenario clear of the defects of kube-scheduler 1.34.3, which `fit` does not copy.

Each was seen in the scheduler's log at -v=7, or in an allocation that breaks the claim's own terms.
"""

PADDING = 6  # As many devices as one request can get.


def _alternatives(claim):
    requests = claim["spec"]["devices"]["requests"]
    return [each for request in requests for each in request.get("firstAvailable") or [request["exactly"]]]


def _pad(device_class, listed):
    """It checks a request's nth device against the capacity of the slice's nth device, so those must have plenty."""
    listed["devices"][:0] = [
        {
            "name": f"padding-{number}",
            "attributes": {"padding": {"bool": True}},
            "capacity": {"memory": {"value": "1Ti"}},
        }
        for number in range(PADDING)
    ]
    selector = device_class["spec"]["selectors"][0]["cel"]
    selector["expression"] += f' && !("padding" in device.attributes["{listed["driver"]}"])'


def avoid_defects(scenario):
    device_class, listed, claims = scenario.stock[0], scenario.stock[1]["spec"], scenario.asked[:-1]
    constraints = [claim["spec"]["devices"]["constraints"] for claim in claims]
    for device in listed["devices"]:
        # It forgets the counters of a shared device, and keeps those of a device that it then turns down.
        if device.get("allowMultipleAllocations") or "taints" in device or any(constraints):
            device.pop("consumesCounters", None)
    for constraint in (each for own in constraints for each in own if "distinctAttribute" in each):
        # It gives out two devices that have the same value.
        constraint["matchAttribute"] = constraint.pop("distinctAttribute")
    if any("allocationMode" in each for claim in claims for each in _alternatives(claim)):
        # All passes over a shared device that is used up, where it should fail.
        scenario.stock[3:] = [each for each in scenario.stock[3:] if "shareID" not in str(each["status"])]
    _pad(device_class, listed)
    return scenario
