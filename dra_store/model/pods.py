"""The little of a pod that the views need. Its environment, arguments and annotations may hold secrets."""

from typing import cast, get_args

from msgspec import field

from dra_store.model.metadata import ApiValue, Condition, TopLevel
from dra_store.model.quantity import Quantity
from dra_store.model.sizing import Resize, ResizeStatus, Resources, Sizing

KEPT_CONDITIONS = ("PodResizePending", "PodResizeInProgress", "PodReadyToStartContainers")
# The claim that the scheduler makes for extended resources has no alias. No real alias can equal this one.
EXTENDED_RESOURCES_ALIAS = "(extended-resources)"


class Container(ApiValue, frozen=True):
    name: str
    resources: Resources = field(default_factory=Resources)
    restart_policy: str = ""


class PodClaim(ApiValue, frozen=True):
    """A pod's alias for a claim. In a status it gives the name of the claim made from the template."""

    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(ApiValue, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    resource_claims: tuple[PodClaim, ...] = ()


class StateDetail(ApiValue, frozen=True):
    reason: str = ""


class ContainerState(ApiValue, frozen=True):
    """At most one of these is set."""

    waiting: StateDetail | None = None
    running: StateDetail | None = None
    terminated: StateDetail | None = None


class ContainerStatus(ApiValue, frozen=True):
    name: str
    allocated_resources: dict[str, Quantity] = {}
    resources: Resources | None = None
    state: ContainerState = field(default_factory=ContainerState)


class RequestMapping(ApiValue, frozen=True):
    container_name: str = ""
    resource_name: str = ""
    request_name: str = ""


class ExtendedResourceClaim(ApiValue, frozen=True):
    resource_claim_name: str
    request_mappings: tuple[RequestMapping, ...] = ()


class PodStatus(ApiValue, frozen=True):
    phase: str = ""
    resize: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    allocated_resources: dict[str, Quantity] = {}
    resources: Resources | None = None
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: ExtendedResourceClaim | None = None


class Pod(TopLevel, frozen=True):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def desired(self) -> Sizing:
        containers = self.spec.init_containers + self.spec.containers
        return Sizing({each.name: each.resources for each in containers}, self.spec.resources)

    @property
    def admitted(self) -> Sizing | None:
        """The requests that kubelet says it allocated. A container of which it says nothing is left out."""
        containers = {
            each.name: Resources(requests=each.allocated_resources)
            for each in self.status.init_container_statuses + self.status.container_statuses
            if each.allocated_resources
        }
        pod_requests = self.status.allocated_resources
        pod_level = Resources(requests=pod_requests) if pod_requests else None
        return Sizing(containers, pod_level, requests_only=True) if containers or pod_level else None

    @property
    def actual(self) -> Sizing | None:
        """What the runtime says is in force. A container of which it says nothing is left out."""
        containers = {
            each.name: each.resources
            for each in self.status.init_container_statuses + self.status.container_statuses
            if each.resources is not None
        }
        return Sizing(containers, self.status.resources) if containers or self.status.resources else None

    @property
    def resize(self) -> Resize | None:
        """While one resize is being applied and a newer one waits, this is the one that waits."""
        holding = {each.type: each for each in self.status.conditions if each.status == "True"}
        if pending := holding.get("PodResizePending"):
            return Resize("Infeasible" if pending.reason == "Infeasible" else "Deferred", pending.message)
        if applying := holding.get("PodResizeInProgress"):
            return Resize("Error" if applying.reason == "Error" else "InProgress", applying.message)
        if self.status.resize in get_args(ResizeStatus):
            return Resize(cast(ResizeStatus, self.status.resize))
        return None

    @property
    def claim_names(self) -> dict[str, str | None]:
        """Each alias with its claim's name, or None until that claim has been made.

        As in kubelet, an alias is left out if the status says that it needs no claim.
        """
        generated = {each.name: each.resource_claim_name for each in self.status.resource_claim_statuses}
        names: dict[str, str | None] = {}
        for entry in self.spec.resource_claims:
            if entry.resource_claim_name:
                names[entry.name] = entry.resource_claim_name
            elif not entry.resource_claim_template_name or entry.name not in generated:
                names[entry.name] = None
            elif generated[entry.name]:
                names[entry.name] = generated[entry.name]
        if extended := self.status.extended_resource_claim_status:
            names[EXTENDED_RESOURCES_ALIAS] = extended.resource_claim_name
        return names
