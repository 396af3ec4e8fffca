"""The v1alpha2 prototype. No server enforces these rules: they are those that its types document."""

from dra_store.validation.claims import MAX_EXPRESSION_BYTES, reservations
from dra_store.validation.fields import DRIVER, IDENTIFIER, LABEL, QUALIFIED, SUBDOMAIN, Field, unique
from dra_store.validation.slices import version


def _shared_capacity(entries: Field, most: int) -> set[str]:
    items = entries.items(most)
    for each in items:
        each["capacity"].required().quantity()
    return unique([each["name"] for each in items], IDENTIFIER)


def pool(document: Field) -> None:
    spec = document["spec"].required()
    spec["nodeName"].required().text(SUBDOMAIN)
    spec["driverName"].required().text(DRIVER)
    shared, devices = _shared_capacity(spec["sharedCapacity"], 128), spec["devices"].items(128)
    unique([each["name"] for each in devices], LABEL)
    for device in devices:
        attributes = device["attributes"].items(32)
        unique([each["name"] for each in attributes], QUALIFIED)
        for each in attributes:
            each.one_of("quantity", "bool", "string", "version")
            each["quantity"].quantity()
            each["bool"].flag()
            each["string"].text(longest=64)
            version(each["version"])
        for name in sorted(_shared_capacity(device["sharedCapacityConsumed"], 32) - shared - {""}):
            device["sharedCapacityConsumed"].fail(f"{name!r:.80} is not in the pool's sharedCapacity")


def _config(entries: Field) -> None:
    for entry in entries.items():
        if opaque := entry["opaque"].required():
            opaque["driverName"].required().text(DRIVER)


def device_class(holder: Field) -> None:
    """A request has these two fields too."""
    _config(holder["config"])
    for requirement in holder["requirements"].items():
        selector = requirement["deviceSelector"].required()
        if text := selector.text(longest=MAX_EXPRESSION_BYTES):
            selector.sheet.expressions.append((selector.path, text))


def _claim_spec(spec: Field) -> None:
    if spec["resourceClassName"]:  # The design that 1.30 served under the same apiVersion.
        spec["resourceClassName"].text(SUBDOMAIN)
        spec.allow("allocationMode", "parametersRef")
        return
    requests = spec["requests"].items()
    unique([each["name"] for each in requests], LABEL)
    for request in requests:
        request["deviceClassName"].text(SUBDOMAIN)
        request["adminAccess"].flag()
        device_class(request)
    for constraint in spec["constraints"].items():
        constraint["matchAttribute"].required().text(QUALIFIED)
    _config(spec["config"])
    spec["shareable"].flag()


def claim(document: Field) -> None:
    _claim_spec(document["spec"].required())
    status = document["status"]
    reservations(status, 32)
    status["allocation"]["driverData"].items(32)
    if len(status["reservedFor"].items()) > 1 and not status["allocation"]["shareable"].flag():
        status["reservedFor"].fail("may have one entry, since the allocation is not shareable")


def template(document: Field) -> None:
    _claim_spec(document["spec"].required()["spec"])


def quota(document: Field) -> None:
    document["spec"]["allowManagementAccess"].flag()
