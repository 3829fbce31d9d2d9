"""The AKS Machines API. The stable SDK lacks most of it, so requests go through its pipeline by hand."""

from azure.mgmt.containerservice.models import AgentPoolDeleteMachinesParameter

from tonnage.azure.client import wire
from tonnage.azure.client.arm import Arm, calling, unless_absent
from tonnage.azure.client.errors import ArmError
from tonnage.azure.instances import names
from tonnage.azure.instances.images import newest_images
from tonnage.azure.instances.names import ResourceId
from tonnage.azure.instances.observed import ObservedVm, of_machine
from tonnage.azure.settings import AzureSettings


class AksMachines:
    def __init__(self, arm: Arm, settings: AzureSettings) -> None:
        self._arm, self._settings = arm, settings
        self._version = settings.machines_api_version

    def id_for(self, claim: str) -> ResourceId:
        at = self._settings
        cluster = f"Microsoft.ContainerService/managedClusters/{at.cluster_name}"
        parent = f"{cluster}/agentPools/{at.machines_pool}/machines"
        return ResourceId(at.account.subscription, at.cluster_group, parent, names.machine_name(claim))

    async def get(self, machine: ResourceId) -> ObservedVm | None:
        request = self._arm.get(
            f"reading machine {machine.name}", wire.AksMachine, str(machine), self._version
        )
        found = await unless_absent(request)
        return of_machine(found) if found else None

    async def list_all(self) -> list[ObservedVm]:
        path = str(self.id_for("")).removesuffix("/")
        found = await self._arm.list_all("listing machines", wire.AksMachine, path, self._version)
        return [of_machine(machine) for machine in found]

    async def create(self, machine: ResourceId, body: dict[str, object]) -> None:
        headers = {"AllowSpotVMSystemNode": "true"}
        async with calling(f"creating machine {machine.name}"):
            await self._arm.send("PUT", str(machine), self._version, body=body, headers=headers)

    async def delete(self, machine: ResourceId) -> None:
        _, _, cluster, _, pool, _ = machine.parent.split("/")
        which = AgentPoolDeleteMachinesParameter(machine_names=[machine.name])
        try:
            async with calling(f"deleting machine {machine.name}"):
                pools = self._arm.aks.agent_pools
                await pools.begin_delete_machines(machine.group, cluster, pool, which, polling=False)
        except ArmError as error:
            if not (error.absent or "Cannot find any valid machines" in str(error)):
                raise

    async def pool_mode(self) -> str:
        path = str(self.id_for("")).removesuffix("/machines/")
        doing = f"reading agent pool {self._settings.machines_pool}"
        return (await self._arm.get(doing, wire.AgentPool, path, self._version)).properties.mode

    async def kubernetes_version(self) -> str:
        at = self._settings
        async with calling(f"reading cluster {at.cluster_name}"):
            cluster = (await self._arm.aks.managed_clusters.get(at.cluster_group, at.cluster_name)).properties
        return (cluster.current_kubernetes_version or cluster.kubernetes_version or "") if cluster else ""

    async def images(self) -> dict[tuple[str, str], wire.NodeImage]:
        account = self._settings.account
        provider = f"/subscriptions/{account.subscription}/providers/Microsoft.ContainerService"
        path = f"{provider}/locations/{account.region}/nodeImageVersions"
        return newest_images(await self._arm.list_all("listing images", wire.NodeImage, path, self._version))
