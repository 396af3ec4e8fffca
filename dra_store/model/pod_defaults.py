"""What the API server fills in of a pod's resources, so that a manifest equals the pod made from it."""

from msgspec.structs import replace

from dra_store.model.pods import Container, PodSpec
from dra_store.model.quantity import Quantity
from dra_store.model.sizing import Resources

_NANOS_PER_MILLI = 10**6


def with_defaults(spec: PodSpec) -> PodSpec:
    """An absent request is the limit. For the whole pod it is what the containers request, if they do."""
    spec = replace(
        spec,
        containers=_defaulted_containers(spec.containers),
        init_containers=_defaulted_containers(spec.init_containers),
    )
    if spec.resources is None:
        return spec
    names = ("cpu", "memory") if spec.resources.limits else ()
    totals = {name: total for name in names if (total := _peak_request(spec, name)) is not None}
    return replace(spec, resources=_defaulted(spec.resources, totals))


def _defaulted_containers(containers: tuple[Container, ...]) -> tuple[Container, ...]:
    return tuple(replace(each, resources=_defaulted(each.resources, {})) for each in containers)


def _defaulted(resources: Resources, requests: dict[str, Quantity]) -> Resources:
    requests = resources.limits | requests | resources.requests
    return replace(resources, limits=_in_whole_millis(resources.limits), requests=_in_whole_millis(requests))


def _in_whole_millis(amounts: dict[str, Quantity]) -> dict[str, Quantity]:
    return {
        name: amount + Quantity(shortfall) if (shortfall := -amount.nanos % _NANOS_PER_MILLI) else amount
        for name, amount in sorted(amounts.items())
    }


def _peak_request(spec: PodSpec, name: str) -> Quantity | None:
    """Init containers run one at a time, each beside the sidecars that started before it."""
    if not any(name in each.resources.requests for each in spec.init_containers + spec.containers):
        return None
    peak = running = Quantity()
    for container in spec.init_containers:
        with_this_one = running + container.resources.requests.get(name, Quantity())
        peak = max(peak, with_this_one)
        if container.restart_policy == "Always":
            running = with_this_one
    for container in spec.containers:
        running += container.resources.requests.get(name, Quantity())
    return max(peak, running)
