"""The v1alpha2 prototype of wg-device-management: its own shapes, and what each becomes in the model."""

from typing import Any

from msgspec import field

from dra_store.model import claims, slices
from dra_store.model.documents import Fields, convert, field_error
from dra_store.model.metadata import ApiValue, Metadata, NodeSelector
from dra_store.model.objects import ApiObject
from dra_store.model.quantity import Quantity


class _Attribute(ApiValue, frozen=True):
    name: str
    quantity: Quantity | None = None
    boolean: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class _SharedCapacity(ApiValue, frozen=True):
    name: str
    capacity: Quantity


class _Device(ApiValue, frozen=True):
    name: str
    attributes: tuple[_Attribute, ...] = ()
    shared_capacity_consumed: tuple[_SharedCapacity, ...] = ()


class _PoolSpec(ApiValue, frozen=True):
    node_name: str
    driver_name: str
    shared_capacity: tuple[_SharedCapacity, ...] = ()
    devices: tuple[_Device, ...] = ()


class _Opaque(ApiValue, frozen=True):
    driver_name: str
    parameters: Any = None


class _Config(ApiValue, frozen=True):
    opaque: _Opaque | None = None


class _Requirement(ApiValue, frozen=True):
    device_selector: str | None = None


class _Class(ApiValue, frozen=True):
    config: tuple[_Config, ...] = ()
    requirements: tuple[_Requirement, ...] = ()


class _Request(_Class, frozen=True):
    name: str = ""
    device_class_name: str = ""
    admin_access: bool = False


class _ClaimSpec(ApiValue, frozen=True):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[claims.Constraint, ...] = ()
    config: tuple[_Config, ...] = ()
    shareable: bool = False


class _TemplateSpec(ApiValue, frozen=True):
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)


class _AllocatedConfig(ApiValue, frozen=True):
    admin: bool = False
    opaque: Any = None


class _Result(ApiValue, frozen=True):
    device_name: str
    request_name: str = ""
    config: tuple[_AllocatedConfig, ...] = ()


class _Results(ApiValue, frozen=True):
    config: tuple[_AllocatedConfig, ...] = ()
    results: tuple[_Result, ...] = ()


class _DriverData(ApiValue, frozen=True):
    driver_name: str
    data: _Results = field(default_factory=_Results)


class _Allocation(ApiValue, frozen=True):
    driver_data: tuple[_DriverData, ...] = ()
    node_name: str = ""
    shareable: bool = False


class _ClaimStatus(ApiValue, frozen=True):
    allocation: _Allocation | None = None
    reserved_for: tuple[claims.Consumer, ...] = ()


def decode_prototype(fields: Fields, model: type[ApiObject], metadata: Metadata) -> ApiObject:
    spec = fields.get("spec", {})
    if model is slices.ResourceSlice:
        return slices.ResourceSlice(metadata, _slice_spec(convert(spec, _PoolSpec, "spec"), metadata.name))
    if model is claims.Quota:
        return claims.Quota(metadata, _quota_spec(fields))
    if model is claims.DeviceClass:
        if spec:
            raise field_error("spec", "a v1alpha2 DeviceClass has `requirements` and `config` at the top level")
        device_class = convert(fields, _Class)
        class_spec = claims.ClassSpec(_selectors(device_class.requirements), _config(device_class.config))
        return claims.DeviceClass(metadata, class_spec)
    if model is claims.ResourceClaimTemplate:
        template = convert(spec, _TemplateSpec, "spec")
        return claims.ResourceClaimTemplate(metadata, claims.TemplateSpec(_claim_spec(template.spec)))
    claim_spec = _claim_spec(convert(spec, _ClaimSpec, "spec"))
    status = convert(fields.get("status", {}), _ClaimStatus, "status")
    allocation = _allocation(status.allocation, claim_spec) if status.allocation else None
    return claims.ResourceClaim(metadata, claim_spec, claims.ClaimStatus(allocation, status.reserved_for))


def _quota_spec(fields: Fields) -> claims.QuotaSpec:
    # Quota has no JSON tags, so Go writes its fields capitalized, and reads them either way.
    spec = convert(fields.get("spec", fields.get("Spec", {})), Fields, "spec")
    return convert({name[:1].lower() + name[1:]: spec[name] for name in spec}, claims.QuotaSpec, "spec")


def _slice_spec(pool: _PoolSpec, object_name: str) -> slices.SliceSpec:
    """A device is identified by its node, so the node stands in for the pool.

    Shared capacity belongs to one ResourcePool, so it becomes a counter set of that object's name.
    """
    counters = _counters(pool.shared_capacity)
    return slices.SliceSpec(
        driver=pool.driver_name,
        pool=slices.Pool(pool.node_name),
        node_name=pool.node_name,
        devices=tuple(_device(each, object_name) for each in pool.devices),
        shared_counters=(slices.CounterSet(object_name, counters),) if counters else (),
        prototype=True,
    )


def _device(device: _Device, counter_set: str) -> slices.SliceDevice:
    consumed = _counters(device.shared_capacity_consumed)
    return slices.SliceDevice(
        name=device.name,
        attributes={
            each.name: slices.Attribute(boolean=each.boolean, string=each.string, version=each.version)
            for each in device.attributes
            if each.quantity is None
        },
        capacity={each.name: slices.Capacity(each.quantity) for each in device.attributes if each.quantity is not None},
        consumes_counters=(slices.CounterConsumption(counter_set, consumed),) if consumed else (),
    )


def _counters(amounts: tuple[_SharedCapacity, ...]) -> dict[str, slices.Capacity]:
    return {each.name: slices.Capacity(each.capacity) for each in amounts}


def _selectors(requirements: tuple[_Requirement, ...]) -> tuple[claims.Selector, ...]:
    expressions = (each.device_selector for each in requirements)
    return tuple(
        claims.Selector(None if text is None else claims.CelExpression(text, prototype=True)) for text in expressions
    )


def _config(entries: tuple[_Config, ...], requests: tuple[str, ...] = ()) -> tuple[claims.DeviceConfig, ...]:
    return tuple(
        claims.DeviceConfig(
            requests=requests,
            opaque=claims.OpaqueConfig(each.opaque.driver_name, each.opaque.parameters) if each.opaque else None,
        )
        for each in entries
    )


def _claim_spec(spec: _ClaimSpec) -> claims.ClaimSpec:
    requests = []
    config = list(_config(spec.config))
    for index, request in enumerate(spec.requests):
        # The prototype's own examples leave names out, but config refers to a request by name. No valid name
        # has an underscore, so this one cannot be taken.
        name = request.name or f"request_{index}"
        exactly = claims.ExactRequest(
            device_class_name=request.device_class_name,
            selectors=_selectors(request.requirements),
            admin_access=request.admin_access,
        )
        requests.append(claims.DeviceRequest(name, exactly))
        config += _config(request.config, (name,))
    devices = claims.DeviceClaim(tuple(requests), spec.constraints, tuple(config))
    return claims.ClaimSpec(devices, prototype=True, shareable=spec.shareable)


def _allocation(allocation: _Allocation, spec: claims.ClaimSpec) -> claims.Allocation:
    admin_requests = {each.name for each in spec.devices.requests if each.exactly and each.exactly.admin_access}
    results = []
    config: list[claims.DeviceConfig] = []
    for entry in allocation.driver_data:
        driver = entry.driver_name
        config += (_allocated_config(each, driver, ()) for each in entry.data.config)
        for result in entry.data.results:
            request = result.request_name
            is_admin = request in admin_requests
            results.append(claims.AllocatedDevice(request, driver, allocation.node_name, result.device_name, is_admin))
            config += (_allocated_config(each, driver, (request,)) for each in result.config)
    return claims.Allocation(
        devices=claims.AllocatedDevices(tuple(results), tuple(config)),
        node_selector=NodeSelector.for_node(allocation.node_name) if allocation.node_name else None,
        shareable=allocation.shareable,
    )


def _allocated_config(entry: _AllocatedConfig, driver: str, requests: tuple[str, ...]) -> claims.DeviceConfig:
    source = "FromClass" if entry.admin else "FromClaim"
    return claims.DeviceConfig(source, requests, claims.OpaqueConfig(driver, entry.opaque))
