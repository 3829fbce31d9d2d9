"""Creates, reads and deletes plain VMs. No call waits for its operation: later reads show the result."""

from typing import Any

from azure.mgmt.compute.models import VirtualMachine
from msgspec.structs import replace

from tonnage.azure.client import wire
from tonnage.azure.client.arm import COMPUTE_API_VERSION, Arm, calling, read, unless_absent
from tonnage.azure.instances import names
from tonnage.azure.instances.names import ResourceId
from tonnage.azure.instances.observed import ObservedVm, of_vm
from tonnage.azure.settings import AzureSettings
from tonnage.ports.cloud import VmState
from tonnage.ports.errors import PortError

_MOST_OPERATIONS = 4096


class Vms:
    def __init__(self, arm: Arm, settings: AzureSettings) -> None:
        self._arm, self._settings = arm, settings
        self._api = arm.compute.virtual_machines
        self._operations: dict[str, str] = {}  # By VM, where to ask how its creation went.

    def id_for(self, claim: str) -> ResourceId:
        subscription, group = self._settings.account.subscription, self._settings.node_group
        return ResourceId(subscription, group, "Microsoft.Compute/virtualMachines", names.vm_name(claim))

    async def get(self, vm: ResourceId) -> ObservedVm | None:
        if vm.in_scale_set:  # Its name is an index, which says nothing as the name of a plain VM.
            raise PortError(f"{vm} is a member of a scale set, which Tonnage does not manage")
        request = self._api.get(vm.group, vm.name, expand="instanceView")
        found = await unless_absent(read(f"reading VM {vm.name}", wire.VirtualMachine, request))
        return of_vm(found) if found else None

    async def outcome(self, vm: ResourceId) -> ObservedVm | None:
        """Reads a VM like `get`, adding the operation's error if the VM shows none or is gone."""
        seen = await self.get(vm)
        if seen and seen.state is VmState.RUNNING:
            self._operations.pop(vm.name, None)
        unexplained = seen is None or (seen.state is VmState.FAILED and seen.fault is None)
        if not (unexplained and (url := self._operations.get(vm.name))):
            return seen
        operation = await unless_absent(self._arm.get(f"asking after VM {vm.name}", wire.Operation, url))
        if operation is None or operation.status.lower() != "failed":
            return seen
        seen = seen or ObservedVm(
            id=str(vm), provider_id=vm.provider_id, state=VmState.FAILED, from_operation=True
        )
        return replace(seen, fault=operation.error)

    async def list_all(self) -> list[ObservedVm]:
        path = str(self.id_for("")).rpartition("/")[0]
        found = await self._arm.list_all("listing VMs", wire.VirtualMachine, path, COMPUTE_API_VERSION)
        return [of_vm(vm) for vm in found]

    async def create(self, vm: ResourceId, body: dict[str, object]) -> None:
        def remember(reply: Any) -> None:
            if url := reply.http_response.headers.get("Azure-AsyncOperation"):
                self._operations[vm.name] = url
            if len(self._operations) > _MOST_OPERATIONS:
                del self._operations[next(iter(self._operations))]

        async with calling(f"creating VM {vm.name}"):
            await self._api.begin_create_or_update(
                vm.group, vm.name, VirtualMachine(body), polling=False, raw_response_hook=remember
            )

    async def delete(self, vm: ResourceId) -> None:
        async def request() -> None:
            async with calling(f"deleting VM {vm.name}"):
                await self._api.begin_delete(vm.group, vm.name, force_deletion=True, polling=False)

        await unless_absent(request())

    def forget(self, vm: ResourceId) -> None:
        """Forgets a VM's operation, so that a later claim of that name does not inherit its failure."""
        self._operations.pop(vm.name, None)
