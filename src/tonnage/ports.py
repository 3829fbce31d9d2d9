"""What the controllers need from a cluster and from a cloud. Every write is safe to repeat."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Protocol, TypeVar

from msgspec import Struct

from tonnage.model.market import Market
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.plan import Placement, Wait
from tonnage.model.pods import Pod
from tonnage.model.pools import NodeClass

Written = TypeVar("Written", Node, NodeClaim)


class PortError(Exception):
    """A call failed, or its outcome is unknown. Trying again later may work."""


class ConflictError(PortError):
    """The object is no longer as the caller saw it, or no longer there."""


class EvictionRefusedError(PortError):
    """A disruption budget does not allow the eviction now."""


class NoCapacityError(PortError):
    """The cloud cannot make this VM. The market no longer offers what failed."""


class Cluster(Protocol):
    async def watch(self, deliver: Callable[[Event], None], synced: Callable[[], None]) -> None:
        """Delivers every object, calls `synced`, then delivers each change until cancelled."""

    async def bind(self, pod: Pod, placement: Placement) -> None:
        """Binds the pod's waiting volume claims, and then the pod."""

    async def mark_waiting(self, pod: Pod, wait: Wait) -> None:
        """Says on the pod why it is not scheduled."""

    async def evict(self, pod: Pod) -> None:
        """Asks the pod to leave, within its disruption budget. A pod that is gone counts as evicted."""

    async def create_claim(self, claim: NodeClaim) -> NodeClaim:
        """Returns the stored claim, also if an earlier try had stored it."""

    async def update(self, old: Written, new: Written) -> Written:
        """Writes what differs, and returns the result. Raises ConflictError unless `old` is current."""

    async def delete(self, obj: Node | NodeClaim) -> None:
        """Starts the deletion, which a finalizer holds up. An object that is gone counts as deleted."""


class VmState(StrEnum):
    CREATING = "Creating"
    RUNNING = "Running"
    FAILED = "Failed"
    DELETING = "Deleting"


class Vm(Struct, frozen=True, kw_only=True):
    provider_id: str
    state: VmState
    error: str = ""  # Why it failed.


class Cloud(Protocol):
    async def market(self, node_classes: Sequence[NodeClass]) -> Market:
        """What is on sale now. While nothing changes, it returns the same instance types."""

    async def launch(self, claim: NodeClaim, node_class: NodeClass) -> Vm:
        """Starts the VM that the claim's labels describe, or returns the one that it already has."""

    async def find(self, claim: NodeClaim) -> Vm | None:
        """None only if the cloud says that there is no such VM; doubt is a PortError."""

    async def delete(self, claim: NodeClaim) -> None:
        """Starts deleting the claim's VM, and whatever was made for it."""
