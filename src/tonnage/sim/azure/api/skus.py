"""Resource SKUs and quota usage."""

import math
import re

from msgspec import structs

from tonnage.azure.catalog.sizes import Size, parse_name
from tonnage.sim.azure.api.calls import SUBSCRIPTION, Call, Reply, Route
from tonnage.sim.azure.errors import AzureError, Json, invalid
from tonnage.sim.azure.model import Azure

_NO_LIMIT = 1_000_000
_TEMP_DISK_GB_PER_VCPU = 40.265  # 37.5 GiB
_FILTER = re.compile(r"location eq '([^']*)'", re.I)


def filled_in(size: Size) -> Size:
    """Fills in the capabilities that the catalogue lacks, from what the size's name suggests."""
    name = parse_name(size.name)
    has_disk = name is not None and ("d" in name.features or name.family in "NL")
    usual = {
        "max_data_disks": min(32, max(4, 2 * size.vcpus)),
        "premium_storage": name is None or name.premium_storage,
        "accelerated_networking": name is None
        or (name.family != "A" and (name.family, name.version) != ("B", 1)),
        "encryption_at_host": True,
        "trusted_launch": size.arch == "amd64",
        "ephemeral_os_disk_gb": int(size.vcpus * _TEMP_DISK_GB_PER_VCPU) if has_disk else 0,
        "ephemeral_os_placement": "NvmeDisk" if name and name.version >= 6 else "ResourceDisk",
        "hyperv_generations": (2,) if size.arch == "arm64" or (name and name.version >= 6) else (1, 2),
    }
    return structs.replace(size, **{key: value for key, value in usual.items() if getattr(size, key) is None})


def require_support(size: Size, *, ephemeral_gb: int, host_encryption: bool, trusted_launch: bool) -> None:
    size = filled_in(size)
    if ephemeral_gb > (size.ephemeral_os_disk_gb or 0):
        message = f"An ephemeral OS disk of {ephemeral_gb} GB is not supported for VM size {size.name}."
        raise AzureError(400, "NotSupported", message)
    if host_encryption and not size.encryption_at_host:
        raise invalid("encryptionAtHost", f"Encryption at host is not supported for VM size {size.name}.")
    if trusted_launch and not size.trusted_launch:
        raise invalid("securityType", f"Trusted launch is not supported for VM size {size.name}.")


def _capabilities(size: Size) -> list[Json]:
    size = filled_in(size)
    values: dict[str, object] = {
        "MaxResourceVolumeMB": 0,
        "OSVhdSizeMB": 1047552,
        "vCPUs": size.vcpus,
        "vCPUsAvailable": size.vcpus,
        "MemoryGB": f"{size.memory_mib / 1024:g}",
        "HyperVGenerations": ",".join(f"V{number}" for number in size.hyperv_generations or ()),
        "MaxDataDiskCount": size.max_data_disks,
        "CpuArchitectureType": "Arm64" if size.arch == "arm64" else "x64",
        "LowPriorityCapable": size.spot_usd_per_hour is not None,
        "PremiumIO": size.premium_storage,
        "VMDeploymentTypes": "IaaS",
        "EphemeralOSDiskSupported": bool(size.ephemeral_os_disk_gb),
        "EncryptionAtHostSupported": size.encryption_at_host,
        "AcceleratedNetworkingEnabled": size.accelerated_networking,
        "MaxNetworkInterfaces": min(8, max(2, size.vcpus // 2)),
    }
    if size.gpus:
        values["GPUs"] = size.gpus
    if not size.trusted_launch:
        values["TrustedLaunchDisabled"] = True
    if size.ephemeral_os_disk_gb:
        disk_bytes = size.ephemeral_os_disk_gb * 10**9
        values["SupportedEphemeralOSDiskPlacements"] = size.ephemeral_os_placement
        if size.ephemeral_os_placement == "CacheDisk":
            values["CachedDiskBytes"] = disk_bytes
        else:
            key = "NvmeDiskSizeInMiB" if size.ephemeral_os_placement == "NvmeDisk" else "MaxResourceVolumeMB"
            values[key] = math.ceil(disk_bytes / 2**20)
    return [{"name": name, "value": str(value)} for name, value in values.items()]


def _sku(azure: Azure, size: Size) -> Json:
    region, withheld = azure.account.region, azure.restriction(size.name)
    restrictions = []
    if withheld is not None:
        where: Json = {"locations": [region]}
        if withheld:
            where["zones"] = [str(zone) for zone in withheld]
        restrictions.append(
            {
                "type": "Zone" if withheld else "Location",
                "values": [region],
                "restrictionInfo": where,
                "reasonCode": "NotAvailableForSubscription",
            }
        )
    tier, _, short_name = size.name.partition("_")
    return {
        "resourceType": "virtualMachines",
        "name": size.name,
        "tier": tier,
        "size": short_name,
        "family": size.quota_family,
        "locations": [region],
        # Azure lists zones in no particular order.
        "locationInfo": [
            {"location": region, "zones": [str(z) for z in size.zones[::-1]], "zoneDetails": []}
        ],
        "capabilities": _capabilities(size),
        "restrictions": restrictions,
    }


def _list_skus(call: Call) -> Reply:
    region = call.azure.account.region
    if text := call.query.get("$filter"):
        wanted = _FILTER.fullmatch(text)
        if wanted is None:
            raise invalid("$filter", "Only a filter of the form location eq '<region>' is supported.")
        if wanted[1].lower() != region:
            return call.page_of([])
    # The listing holds more than VM sizes.
    disk = {"resourceType": "disks", "name": "Premium_LRS", "tier": "Premium", "size": "P10"}
    other = {**disk, "locations": [region], "locationInfo": [], "capabilities": [], "restrictions": []}
    items: dict[str, Size | None] = {"disks": None, **{size.name.lower(): size for size in call.azure.sizes}}
    return call.page(items, lambda size: _sku(call.azure, size) if size else other)


def _list_usages(call: Call) -> Reply:
    call.require_region(call.names["region"])
    return call.page_of(
        {
            "name": {"value": usage.name, "localizedValue": f"{usage.name} vCPUs"},
            "currentValue": usage.used,
            "limit": _NO_LIMIT if usage.limit is None else usage.limit,
            "unit": "Count",
        }
        for usage in call.azure.usages()
    )


_COMPUTE = f"{SUBSCRIPTION}/providers/Microsoft.Compute"
ROUTES = (
    Route("GET", f"{_COMPUTE}/skus", _list_skus),
    Route("GET", f"{_COMPUTE}/locations/{{region}}/usages", _list_usages),
)
