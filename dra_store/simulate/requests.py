"""A claim's requests, with `exactly` and `firstAvailable` in one shape."""

from typing import NamedTuple

from dra_store.model.claims import Constraint, DeviceRequest, ExactRequest


class Alternative(NamedTuple):
    """One way to satisfy a request. Its name is the request's, or `request/alternative`."""

    name: str
    spec: ExactRequest

    @property
    def wants_all(self) -> bool:
        return self.spec.allocation_mode == "All"


def alternatives(request: DeviceRequest) -> list[Alternative]:
    if request.exactly and not request.first_available:
        return [Alternative(request.name, request.exactly)]
    return [Alternative(f"{request.name}/{each.name}", each) for each in request.first_available]


def is_among(name: str, requests: tuple[str, ...]) -> bool:
    """Whether a constraint or config with these `requests` applies to that alternative."""
    return not requests or name in requests or name.partition("/")[0] in requests


def attribute_of(constraint: Constraint) -> str:
    return constraint.match_attribute or constraint.distinct_attribute


def describe_constraint(constraint: Constraint) -> str:
    return f"{'matchAttribute' if constraint.match_attribute else 'distinctAttribute'} {attribute_of(constraint)}"
