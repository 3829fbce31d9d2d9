"""The request that asks AKS for a node."""

from tonnage.azure import names
from tonnage.azure.images import os_sku
from tonnage.azure.labels import MODE
from tonnage.azure.node_config import kubelet_config, linux_os_config, local_dns_profile
from tonnage.azure.order import Order, without_none


def machine_body(order: Order, image: str, kubernetes_version: str) -> dict[str, object]:
    wanted, linux = order.node_class, linux_os_config(order.node_class)
    gpu = {"driver": "Install" if wanted.gpu_driver else "None"}
    properties = {
        "hardware": {"vmSize": order.size.name, "gpuProfile": gpu if order.size.gpus else None},
        "priority": "Spot" if order.spot else "Regular",
        "mode": "System" if order.claim.labels.get(MODE) == "system" else "User",
        "nodeImageVersion": image,
        "network": {"vnetSubnetID": order.subnet_id} if order.subnet_id else None,
        "operatingSystem": {
            "osType": "Linux",
            "osSKU": os_sku(wanted, kubernetes_version),
            "osDiskSizeGB": wanted.os_disk_gb,
            "osDiskType": "Ephemeral" if order.ephemeral_os_disk else "Managed",
            "enableFIPS": wanted.fips,
            "linuxProfile": {"linuxOSConfig": linux} if linux else None,
        },
        "kubernetes": {
            "orchestratorVersion": kubernetes_version,
            "maxPods": order.max_pods,
            "kubeletConfig": kubelet_config(wanted),
            "nodeLabels": order.machine_labels,
            # AKS would put back any of `nodeTaints` that is lifted.
            "nodeInitializationTaints": order.taints,
            "artifactStreamingProfile": {"enabled": True} if wanted.artifact_streaming else None,
        },
        "security": {
            "sshAccess": "LocalUser",
            "enableEncryptionAtHost": wanted.encryption_at_host,
            "enableVTPM": wanted.vtpm,
            "enableSecureBoot": wanted.secure_boot,
        },
        "localDNSProfile": local_dns_profile(wanted),
        "tags": order.tags({names.MACHINE_CLAIM_TAG: order.claim.name, names.BILLING_TAG: "linux"}),
    }
    return without_none({"zones": order.arm_zones, "properties": properties})
