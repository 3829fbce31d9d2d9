"""The managed cluster, its pool of machines, and the node images."""

import re

from msgspec import structs

from tonnage.azure.catalog.sizes import Size
from tonnage.model import labels as keys
from tonnage.model.frozen import FrozenMap
from tonnage.sim.azure.api.calls import GROUP, SUBSCRIPTION, Call, Reply, Route, checked_tags
from tonnage.sim.azure.api.compute import zone_of
from tonnage.sim.azure.api.kubelet_flags import parse_label, parse_taint
from tonnage.sim.azure.api.machine_schema import MACHINE
from tonnage.sim.azure.api.schema import Sdk, check
from tonnage.sim.azure.api.skus import require_support
from tonnage.sim.azure.errors import AzureError, Json, invalid, not_found
from tonnage.sim.azure.model import Azure
from tonnage.sim.azure.resources import AksMachine, Order, State

_PROVIDER = "Microsoft.ContainerService"
_AKS = "kubernetes.azure.com/"
_NAME = re.compile(r"[a-zA-Z0-9][-_a-zA-Z0-9]{0,39}")
_RESERVED_LABELS = {
    *(keys.HOSTNAME, keys.OS, *keys.STABLE_KEYS, *keys.STABLE_KEYS.values()),
    *("agentpool", "storageprofile", "storagetier", "accelerator"),
}
_MIN_PODS, _MAX_PODS = 10, 250
_IMAGES = (
    *(
        ("AKSUbuntu", f"{release}{kind}containerd")
        for release in ("2204", "2404")
        for kind in ("", "gen2", "gen2arm64", "gen2TL")
    ),
    *(
        ("AKSUbuntu", f"{release}{kind}fipscontainerd")
        for release in ("2004", "2204")
        for kind in ("", "gen2")
    ),
    *(
        ("AKSAzureLinux", f"{release}{kind}")
        for release in ("V2", "V3")
        for kind in ("", "gen2", "gen2arm64", "gen2TL", "fips", "gen2fips")
    ),
    ("AKSAzureLinux", "V3gen2arm64fips"),
)


def require_cluster(call: Call) -> None:
    account, names = call.azure.account, call.names
    if (names["group"].lower(), names["cluster"].lower()) != (account.group.lower(), account.cluster.lower()):
        raise not_found(f"{_PROVIDER}/managedClusters", names["cluster"], names["group"])


def _require_machines_pool(call: Call) -> None:
    require_cluster(call)
    if call.names["pool"].lower() != call.azure.account.machines_pool:
        raise AzureError(404, "NotFound", f"Could not find the agentpool: {call.names['pool']}.")


def _require_preview(call: Call) -> None:
    if not call.preview:
        message = (
            f"The api-version '{call.query['api-version']}' does not have this operation: use a preview."
        )
        raise AzureError(400, "InvalidApiVersionParameter", message)


def _pool_properties(azure: Azure) -> Json:
    return {"mode": "Machines", "count": len(azure.machines), "provisioningState": State.SUCCEEDED}


def _get_cluster(call: Call) -> Reply:
    require_cluster(call)
    account = call.azure.account
    properties = {
        "provisioningState": State.SUCCEEDED,
        "powerState": {"code": "Running"},
        "kubernetesVersion": account.kubernetes_version,
        "currentKubernetesVersion": account.kubernetes_version,
        "nodeResourceGroup": account.node_group,
        "fqdn": f"{account.cluster}.invalid",
        "agentPoolProfiles": [{"name": account.machines_pool, **_pool_properties(call.azure)}],
        "networkProfile": {
            "networkPlugin": "azure",
            "networkPluginMode": "overlay",
            "networkDataplane": "cilium",
        },
    }
    names = {"id": account.cluster_id, "name": account.cluster, "location": account.region}
    return Reply(body={**names, "type": f"{_PROVIDER}/ManagedClusters", "properties": properties})


def show_pool(azure: Azure) -> Json:
    account = azure.account
    return {"id": account.pool_id, "name": account.machines_pool, "properties": _pool_properties(azure)}


def get_pool(call: Call) -> Reply:
    _require_machines_pool(call)
    return Reply(body=show_pool(call.azure))


def _list_images(call: Call) -> Reply:
    _require_preview(call)
    call.require_region(call.names["region"])
    version = call.azure.image_version
    return call.page_of(
        {"os": os, "sku": sku, "version": version, "fullName": f"{os}-{sku}-{version}"} for os, sku in _IMAGES
    )


def _show(call: Call, machine: AksMachine) -> Json:
    azure, order = call.azure, machine.order
    vm = azure.vms.get(machine.vm)
    addresses = [{"family": "IPv4", "ip": azure.nic(vm.nic).address}] if vm else []
    properties: Json = {"resourceId": azure.account.vm_id(machine.vm), "network": {"ipAddresses": addresses}}
    if call.preview:
        sent = machine.request.get("properties", {})
        status: Json = {"creationTimestamp": machine.created_at.isoformat(), "driftAction": "Synced"}
        if machine.drift_reason:
            status |= {"driftAction": "Recreate", "driftReason": machine.drift_reason}
        if machine.error:
            status["provisioningError"] = machine.error.to_json()
        elif machine.state is not State.CREATING:
            status["vmState"] = "Running" if vm else "Deleted"
        kubernetes = sent.get("kubernetes") or {"nodeLabels": dict(order.labels), "maxPods": order.max_pods}
        properties = {
            "hardware": {"vmSize": order.size},
            "priority": "Spot" if order.spot else "Regular",
            "mode": "User",
            **sent,
            **properties,
            "network": {**(sent.get("network") or {}), "ipAddresses": addresses},
            "kubernetes": {**kubernetes, "nodeName": machine.vm},
            "nodeImageVersion": order.labels.get(f"{_AKS}node-image-version")
            or _default_image(azure, "amd64"),
            "tags": machine.tags,
            "provisioningState": machine.state,
            "eTag": machine.etag,
            "status": status,
        }
    kind = f"{_PROVIDER}/managedClusters/agentPools/machines"
    body: Json = {"id": machine.id, "name": machine.name, "type": kind, "properties": properties}
    zones = azure.account.arm_zones(order.zone)
    return body | ({"zones": zones} if zones else {})


def _get(call: Call) -> Reply:
    _require_machines_pool(call)
    return Reply(body=_show(call, call.azure.machine(call.name)))


def _list(call: Call) -> Reply:
    _require_machines_pool(call)
    return call.page(call.azure.machines, lambda machine: _show(call, machine))


def _put(call: Call) -> Reply:
    _require_preview(call)
    _require_machines_pool(call)
    check(call.body, MACHINE)
    if not _NAME.fullmatch(call.name):
        raise invalid("machineName", f"The machine name '{call.name}' does not match {_NAME.pattern}.")
    old = call.azure.machines.get(call.name.lower())
    etags = (old.etag, "*") if old else ()
    if call.headers.get("If-Match") not in (None, *etags) or call.headers.get("If-None-Match") in etags:
        raise AzureError(
            412, "PreconditionFailed", "The machine's eTag does not meet the request's condition."
        )
    machine = call.azure.create_machine(call.name, _order(call))
    machine.request = call.body
    return call.started(200 if old else 201, _PROVIDER, machine.operation, _show(call, machine))


def _order(call: Call) -> Order:
    azure, properties = call.azure, call.body["properties"]
    kubernetes, system = properties.get("kubernetes") or {}, properties.get("operatingSystem") or {}
    subnet = (properties.get("network") or {}).get("vnetSubnetID")
    if subnet and subnet.lower() not in map(str.lower, azure.subnets):
        raise invalid("vnetSubnetID", f"The subnet {subnet} was not found.")
    max_pods = kubernetes.get("maxPods") or _MAX_PODS
    if not _MIN_PODS <= max_pods <= _MAX_PODS:
        raise invalid("maxPods", f"maxPods must be from {_MIN_PODS} to {_MAX_PODS}.")
    taints = [*(kubernetes.get("nodeInitializationTaints") or ()), *(kubernetes.get("nodeTaints") or ())]
    try:
        labels = dict(
            parse_label(f"{key}={value}") for key, value in (kubernetes.get("nodeLabels") or {}).items()
        )
        order = Order(
            size=properties["hardware"]["vmSize"],
            zone=zone_of(call),
            spot=str(properties.get("priority")).lower() == "spot",
            os_disk_gb=system.get("osDiskSizeGB") or 128,
            tags=FrozenMap(checked_tags(properties.get("tags"))),
            taints=tuple(dict.fromkeys(map(parse_taint, taints))),
            max_pods=max_pods,
        )
    except ValueError as error:
        raise invalid("kubernetes", f"{error}.") from None
    if reserved := sorted(key for key in labels if key in _RESERVED_LABELS or key.startswith(_AKS)):
        raise invalid("nodeLabels", f"The node label '{reserved[0]}' is reserved for AKS or for the kubelet.")
    size = azure.size_for_aks(order.size)
    security = properties.get("security") or {}
    require_support(
        size,
        ephemeral_gb=order.os_disk_gb if str(system.get("osDiskType")).lower() == "ephemeral" else 0,
        host_encryption=bool(security.get("enableEncryptionAtHost")),
        trusted_launch=bool(security.get("enableVTPM") or security.get("enableSecureBoot")),
    )
    return structs.replace(order, labels=FrozenMap(labels | _own_labels(azure, order, size, properties)))


def _own_labels(azure: Azure, order: Order, size: Size, properties: Json) -> dict[str, str]:
    """Returns the labels that AKS adds, itself or through the kubelet and the cloud node manager."""
    account, system = azure.account, properties.get("operatingSystem") or {}
    priority = "spot" if order.spot else "regular"
    stable = {
        keys.ARCH: size.arch,
        keys.OS: "linux",
        keys.INSTANCE_TYPE: size.name,
        keys.REGION: account.region,
        keys.ZONE: order.zone,
    }
    own = {
        "agentpool": account.machines_pool,
        "cluster": account.node_group,
        "mode": (properties.get("mode") or "user").lower(),
        "role": "agent",
        "os-sku": "AzureLinux" if str(system.get("osSKU")).lower().startswith("azurelinux") else "Ubuntu",
        "node-image-version": _image(azure, size, properties.get("nodeImageVersion")),
        "priority": priority,
        "scalesetpriority": priority,
        "sku-cpu": str(size.vcpus),
        "sku-memory": str(size.memory_mib),
        **({"fips_enabled": "true"} if system.get("enableFIPS") else {}),
    }
    return {
        **stable,
        **{beta: stable[key] for beta, key in keys.STABLE_KEYS.items()},
        **{_AKS + key: value for key, value in own.items()},
        "agentpool": account.machines_pool,
    }


def _image(azure: Azure, size: Size, wanted: str | None) -> str:
    if not wanted:
        return _default_image(azure, size.arch)
    if tuple(wanted.split("-")[:-1]) not in _IMAGES:
        raise invalid("nodeImageVersion", f"The node image version '{wanted}' does not exist.")
    if ("arm64" in wanted) != (size.arch == "arm64"):
        raise invalid("nodeImageVersion", f"The node image '{wanted}' does not run on {size.name}.")
    return wanted


def _default_image(azure: Azure, arch: str) -> str:
    return f"AKSUbuntu-2404gen2{'arm64' if arch == 'arm64' else ''}containerd-{azure.image_version}"


def delete_machines(call: Call) -> Reply:
    _require_machines_pool(call)
    check(call.body, Sdk("containerservice", "AgentPoolDeleteMachinesParameter"))
    return call.started(202, _PROVIDER, call.azure.delete_machines(call.body["machineNames"]))


CLUSTER = f"{GROUP}/{_PROVIDER}/managedClusters/{{cluster}}"
POOL = f"{CLUSTER}/agentPools/{{pool}}"
ROUTES = (
    Route("GET", CLUSTER, _get_cluster),
    Route("GET", f"{POOL}/machines", _list),
    Route("GET", f"{POOL}/machines/{{name}}", _get),
    Route("PUT", f"{POOL}/machines/{{name}}", _put),
    Route(
        "GET", f"{SUBSCRIPTION}/providers/{_PROVIDER}/locations/{{region}}/nodeImageVersions", _list_images
    ),
)
