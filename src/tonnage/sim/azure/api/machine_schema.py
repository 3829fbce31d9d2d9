"""The preview API's Machine, as azure-mgmt-containerservice 41.9.0b1 describes it.

That package cannot be installed beside the stable one, which supplies the parts that both have alike.
"""

from typing import Any

from tonnage.sim.azure.api.schema import MapOf, Required, Sdk, Shape, one_of


def _stable(model: str) -> Sdk:
    return Sdk("containerservice", model)


_MIG_PROFILE = one_of("MIG1g MIG2g MIG3g MIG4g MIG7g")
_EVICTION_SIGNALS = {"memoryAvailable": str, "nodeFsAvailable": str, "nodeFsInodesFree": str}
_KUBELET = {
    "cpuManagerPolicy": str,
    "cpuCfsQuota": bool,
    "cpuCfsQuotaPeriod": str,
    "imageGcHighThreshold": int,
    "imageGcLowThreshold": int,
    "topologyManagerPolicy": str,
    "allowedUnsafeSysctls": [str],
    "failSwapOn": bool,
    "containerLogMaxSizeMB": int,
    "containerLogMaxFiles": int,
    "podMaxPids": int,
    "seccompDefault": one_of("Unconfined RuntimeDefault"),
    "kubeReserved": {"cpuMillicores": int, "memoryMB": int},
    "hardEvictionThreshold": _EVICTION_SIGNALS,
    "softEvictionThreshold": _EVICTION_SIGNALS,
    "softEvictionGracePeriod": _EVICTION_SIGNALS,
    "evictionMaxPodGracePeriodInSeconds": int,
}
_PROPERTIES = {
    "network": {
        "ipAddresses": Any,
        "vnetSubnetID": str,
        "podSubnetID": str,
        "podIPAllocationMode": one_of("DynamicIndividual StaticBlock"),
        "enableNodePublicIP": bool,
        "nodePublicIPPrefixID": str,
        "nodePublicIPTags": [_stable("IPTag")],
    },
    "hardware": Required(
        {
            "vmSize": Required(str),
            "gpuInstanceProfile": _MIG_PROFILE,
            "gpuProfile": {
                "driver": one_of("Install None"),
                "driverType": one_of("GRID CUDA"),
                "nvidia": {
                    "managementMode": one_of("Unmanaged Managed"),
                    "driverMode": one_of("DevicePlugin DRA"),
                    "migStrategy": one_of("None Single Mixed"),
                    "migProfiles": [_MIG_PROFILE],
                },
            },
            "ultraSsdEnabled": bool,
        }
    ),
    "operatingSystem": {
        "osType": one_of("Linux Windows"),
        "osSKU": one_of(
            "Ubuntu Ubuntu2204 Ubuntu2404 Ubuntu2604 AzureLinux AzureLinux3 AzureContainerLinux Mariner "
            "CBLMariner Flatcar Windows2019 Windows2022 Windows2025 WindowsAnnual"
        ),
        "osDiskSizeGB": int,
        "osDiskType": one_of("Managed Ephemeral"),
        "enableFIPS": bool,
        "linuxProfile": {"linuxOSConfig": _stable("LinuxOSConfig"), "messageOfTheDay": str},
        "windowsProfile": _stable("AgentPoolWindowsProfile"),
    },
    "kubernetes": {
        "nodeLabels": MapOf(str),
        "orchestratorVersion": str,
        "currentOrchestratorVersion": str,
        "kubeletDiskType": one_of("OS Temporary"),
        "kubeletConfig": _KUBELET,
        "nodeInitializationTaints": [str],
        "nodeTaints": [str],
        "maxPods": int,
        "nodeName": str,
        "workloadRuntime": one_of("OCIContainer WasmWasi KataMshvVmIsolation KataVmIsolation"),
        "artifactStreamingProfile": _stable("AgentPoolArtifactStreamingProfile"),
    },
    "mode": one_of("System User Gateway ManagedSystem Machines"),
    "security": {
        "enableVTPM": bool,
        "enableSecureBoot": bool,
        "sshAccess": one_of("LocalUser Disabled EntraId"),
        "enableEncryptionAtHost": bool,
    },
    "priority": one_of("Spot Regular"),
    "evictionPolicy": one_of("Delete Deallocate"),
    "billing": {"spotMaxPrice": float},
    "tags": MapOf(str),
    "localDNSProfile": _stable("LocalDNSProfile"),
    "capacityReservation": {"capacityReservationGroup": {"id": str}},
    # Read-only in that package, though Karpenter chooses the image with it.
    "nodeImageVersion": str,
    # Read-only, and ignored: a client may send back what it read.
    "resourceId": str,
    "provisioningState": str,
    "eTag": str,
    "status": Any,
}
MACHINE: Shape = {
    "id": str,
    "name": str,
    "type": str,
    "systemData": Any,
    "zones": [str],
    "properties": Required(_PROPERTIES),
}
