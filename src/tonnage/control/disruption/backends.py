"""All that the executor does differently for a NodePool's node and for a node group's."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from tonnage.model.plan import Command
from tonnage.model.pods import Pod
from tonnage.state.machines import Machine


class KeptError(Exception):
    """The node has turned out to be needed. The text says why."""


class Backend(Protocol):
    settle: float  # Seconds from tainting a node to looking at it again.
    patience: float  # Seconds for which a drain whose evictions are refused goes on.

    def is_tainted(self, machine: Machine) -> bool: ...

    async def taint(self, machine: Machine) -> None:
        """Keeps new pods off the node."""

    async def mark(self, machine: Machine, unneeded_since: float | None) -> float | None:
        """Untaints a node that stays, and records since when it is unneeded, if it is.

        Returns how many seconds later to try again, if it could not.
        """

    async def prepare(self, machine: Machine) -> None:
        """Raises KeptError if the deletion would be refused, so that no pod is disturbed for nothing."""

    async def evict(self, pod: Pod, reason: str) -> None: ...

    async def delete(self, machine: Machine, command: Command, still: Callable[[], bool] | None) -> None:
        """Starts deleting the VM. `still` is asked just before; without it the node need not be empty."""

    def failed(self, machine: Machine, error: Exception) -> None:
        """Reports that the node could not be removed."""


class Backends(NamedTuple):
    pools: Backend | None
    groups: Backend | None

    def find(self, machine: Machine) -> Backend | None:
        """Returns the machine's backend, or None if Tonnage may not remove the machine."""
        return (
            self.groups
            if machine.group
            else self.pools
            if machine.claim and machine.claim.node_class
            else None
        )

    def of(self, machine: Machine) -> Backend:
        if (backend := self.find(machine)) is None:
            raise KeptError(f"node {machine.name} is no longer Tonnage's")
        return backend
