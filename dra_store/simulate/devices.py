"""The devices that slices list, gathered by pool, with what each offers and consumes."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from dra_store.model.claim_info import DeviceId
from dra_store.model.claims import ExactRequest, Toleration
from dra_store.model.metadata import NodeSelector
from dra_store.model.quantity import Quantity
from dra_store.model.slices import Capacity, ResourceSlice, SliceDevice, Taint, current_slices

PoolId = tuple[str, str]  # driver, pool
CounterId = tuple[str, str, str, str]  # driver, pool, counter set, counter
# An attribute's values, each with its type. Only a list attribute has more than one.
Values = frozenset[tuple[str, object]]


@dataclass(eq=False)
class Pool:
    """The slices of the highest generation."""

    id: PoolId
    slices: list[ResourceSlice] = field(default_factory=list)
    devices: dict[DeviceId, "Listed"] = field(default_factory=dict)
    counters: dict[CounterId, Quantity] = field(default_factory=dict)
    # Why nothing can be allocated from it.
    defect: str = ""

    def __str__(self) -> str:
        return "/".join(self.id)

    @property
    def expected_slices(self) -> int:
        return self.slices[-1].spec.pool.resource_slice_count or len(self.slices)

    @property
    def is_complete(self) -> bool:
        return len(self.slices) == self.expected_slices


@dataclass(eq=False)
class Listed:
    """One device, as its slice lists it."""

    id: DeviceId
    spec: SliceDevice
    slice: ResourceSlice
    pool: Pool
    consumes: dict[CounterId, Quantity]

    @property
    def is_shared(self) -> bool:
        return self.spec.allow_multiple_allocations

    @property
    def node_selector(self) -> NodeSelector | None:
        """None if every node can use it."""
        place = self.spec if self.slice.spec.per_device_node_selection else self.slice.spec
        return NodeSelector.for_node(place.node_name) if place.node_name else place.node_selector

    def values(self, name: str) -> Values:
        """Empty if the device lacks the attribute. A name without a domain is in the driver's."""
        short = name.removeprefix(f"{self.id.driver}/")
        for key in (name, short, f"{self.id.driver}/{short}"):
            if each := self.spec.attributes.get(key):
                by_type: dict[str, tuple[object, ...]] = {
                    "int": (each.integer, *each.integers),
                    "bool": (each.boolean, *each.booleans),
                    "string": (each.string, *each.strings),
                    "version": (each.version, *each.versions),
                }
                return frozenset((kind, one) for kind, found in by_type.items() for one in found if one is not None)
            # The prototype's quantities are attributes like any other.
            if self.slice.spec.prototype and key in self.spec.capacity:
                return frozenset({("quantity", self.spec.capacity[key].value)})
        return frozenset()

    def untolerated_taint(self, tolerations: tuple[Toleration, ...]) -> Taint | None:
        blocking = (taint for taint in self.spec.taints if taint.effect in ("NoSchedule", "NoExecute"))
        return next((taint for taint in blocking if not any(_tolerates(each, taint) for each in tolerations)), None)

    def share_for(self, request: ExactRequest) -> dict[str, Quantity] | None:
        """How much of each capacity the request would take. None if the device can never give that much."""
        wanted = request.capacity.requests if request.capacity else {}
        if not wanted.keys() <= self.spec.capacity.keys():
            return None
        share = {}
        for name, capacity in self.spec.capacity.items():
            amount = _rounded_up(wanted.get(name), capacity)
            if amount is None or amount > capacity.value:
                return None
            share[name] = amount
        return share


def gather_pools(slices: Iterable[ResourceSlice]) -> dict[PoolId, Pool]:
    pools: dict[PoolId, Pool] = {}
    for each in current_slices(slices):
        pool_id = each.spec.driver, each.spec.pool.name
        _add_slice(pools.setdefault(pool_id, Pool(pool_id)), each)
    for pool in pools.values():
        unknown = (key for device in pool.devices.values() for key in device.consumes if key not in pool.counters)
        if pool.is_complete and (counter := next(unknown, None)):
            pool.defect = f"a device consumes counter {counter[2]}/{counter[3]}, which the pool lacks"
    return dict(sorted(pools.items()))


def _add_slice(pool: Pool, added: ResourceSlice) -> None:
    """Slices come oldest first, so in the prototype the newest listing of a device is the one that stays."""
    pool.slices.append(added)
    for counter_set in added.spec.shared_counters:
        pool.counters |= {(*pool.id, counter_set.name, name): each.value for name, each in counter_set.counters.items()}
    for device in added.spec.devices:
        identity = DeviceId(*pool.id, device.name)
        if pool.devices.pop(identity, None) and not added.spec.prototype:
            pool.defect = f"device {device.name} is listed twice"
        consumes = {
            (*pool.id, use.counter_set, name): each.value
            for use in device.consumes_counters
            for name, each in use.counters.items()
        }
        pool.devices[identity] = Listed(identity, device, added, pool, consumes)


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    return toleration.operator == "Exists" or toleration.value == taint.value


def _rounded_up(wanted: Quantity | None, capacity: Capacity) -> Quantity | None:
    """The least amount that the policy allows, if there is one."""
    policy = capacity.request_policy
    if wanted is None:
        return policy.default if policy and policy.default is not None else capacity.value
    if policy is None:
        return wanted
    if policy.valid_values:
        return min((each for each in policy.valid_values if each >= wanted), default=None)
    allowed = policy.valid_range
    if allowed is None or allowed.min is None:
        return wanted
    amount = max(wanted, allowed.min)
    if allowed.step is not None and allowed.step.nanos > 0:
        amount += Quantity((allowed.min - amount).nanos % allowed.step.nanos)
    return amount if allowed.max is None or amount <= allowed.max else None
