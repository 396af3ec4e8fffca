"""Which devices could serve a request, and how many each condition ruled out."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from dra_store.model.claims import CelExpression, DeviceClass, ResourceClaim
from dra_store.model.quantity import Quantity
from dra_store.simulate.cel.selectors import Failure, Selectors
from dra_store.simulate.devices import Listed
from dra_store.simulate.requests import Alternative, attribute_of, describe_constraint, is_among
from dra_store.simulate.usage import Hold, Usage


@dataclass(eq=False)
class Way:
    """One alternative of one request, with the devices that are left for it."""

    claim: ResourceClaim
    alternative: Alternative
    total: int
    candidates: list[Listed]
    removed: Counter[str] = field(default_factory=Counter)
    holders: list[Hold] = field(default_factory=list)
    # Candidates on which a selector failed. As in the scheduler, reaching one ends the whole allocation.
    failures: dict[Listed, Failure] = field(default_factory=dict)
    count: int = 0

    def remove(self, condition: Callable[[Listed], str | None]) -> None:
        reasons = {device: condition(device) for device in self.candidates}
        self.removed.update(filter(None, reasons.values()))
        self.candidates = [device for device, reason in reasons.items() if not reason]

    def share_of(self, device: Listed) -> dict[str, Quantity]:
        return (device.share_for(self.alternative.spec) or {}) if device.is_shared else {}

    def ignores_counters(self) -> bool:
        return self.alternative.spec.admin_access and self.claim.spec.prototype


class Stock:
    """The devices that the node can reach, and what allocated claims hold of them."""

    def __init__(
        self, devices: list[Listed], usage: Usage, classes: Mapping[str, DeviceClass], selectors: Selectors
    ) -> None:
        self.devices, self.usage, self.classes = devices, usage, classes
        self._selectors = selectors

    def way(self, claim: ResourceClaim, alternative: Alternative) -> Way:
        way, spec = Way(claim, alternative, len(self.devices), self.devices), alternative.spec
        way.remove(lambda device: device.pool.defect and f"pool {device.pool} is invalid: {device.pool.defect}")
        if spec.device_class_name:
            own = self.classes[spec.device_class_name].spec.selectors
            self._select(way, f"class {spec.device_class_name}", (each.cel for each in own))
        self._select(way, "selector", (each.cel for each in spec.selectors))
        way.remove(
            lambda device: (
                "has too little capacity" if device not in way.failures and device.share_for(spec) is None else None
            )
        )
        # All means every device that matches, free or not, and at least one.
        way.count = max(1, len(way.candidates)) if alternative.wants_all else spec.count
        way.remove(lambda device: self._held(way, device))
        way.remove(lambda device: None if device in way.failures else self._obstacle(way, device))
        return way

    def _select(self, way: Way, owner: str, expressions: Iterable[CelExpression | None]) -> None:
        for expression in filter(None, expressions):
            devices = [device for device in way.candidates if device not in way.failures]
            found = self._selectors.evaluate(expression, [(device.id.driver, device.spec) for device in devices])
            outcomes, words = dict(zip(devices, found, strict=True)), " ".join(expression.expression.split())[:200]
            way.failures |= {
                device: Failure(each.kind, f"{owner}: {words}: {each.message}")
                for device, each in outcomes.items()
                if isinstance(each, Failure)
            }
            reasons = {device: f"{owner}: {words}" for device, each in outcomes.items() if each is False}
            way.remove(reasons.get)

    def _held(self, way: Way, device: Listed) -> str | None:
        if way.alternative.spec.admin_access or not self.usage.is_taken(device):
            return None
        way.holders += self.usage.holds[device.id]
        return "is allocated to another claim"

    def _obstacle(self, way: Way, device: Listed) -> str | None:
        if taint := device.untolerated_taint(way.alternative.spec.tolerations):
            return f"has the taint {taint.key}:{taint.effect}"
        for constraint in way.claim.spec.devices.constraints:
            if is_among(way.alternative.name, constraint.requests) and not device.values(attribute_of(constraint)):
                return f"lacks the attribute of {describe_constraint(constraint)}"
        for name, amount in way.share_of(device).items():
            if self.usage.shared_out(device, name) + amount > device.spec.capacity[name].value:
                way.holders += self.usage.holds.get(device.id, ())
                return f"has too little {name} left"
        for counter, amount in self.counters_taken_by(way, device).items():
            if self.usage.consumed(counter) + amount > device.pool.counters.get(counter, Quantity()):
                way.holders += self.usage.holds_of_counter(counter)
                return f"needs more of counter {counter[2]}/{counter[3]} than is left"
        return None

    def counters_taken_by(self, way: Way, device: Listed) -> Mapping[tuple[str, str, str, str], Quantity]:
        is_counted = device.is_shared and device.id in self.usage.holds
        return {} if is_counted or way.ignores_counters() else device.consumes
