"""From Azure's Resource SKUs to sizes."""

from collections.abc import Iterable
from math import isfinite

from tonnage.azure.catalog.sizes import UNKNOWN_PRICE, Size
from tonnage.azure.client import wire

_ARCHITECTURES = {"x64": "amd64", "arm64": "arm64"}
# In order of preference: the placement, the capability that holds its size, and that one's unit.
_EPHEMERAL_PLACEMENTS = (
    ("NvmeDisk", "NvmeDiskSizeInMiB", 2**20),
    ("CacheDisk", "CachedDiskBytes", 1),
    ("ResourceDisk", "MaxResourceVolumeMB", 2**20),
)


def sizes_of(skus: Iterable[wire.Sku], region: str) -> tuple[Size, ...]:
    """Returns the sizes that the subscription may use in the region, unpriced and in name order."""
    sizes = {size.name.lower(): size for sku in skus if (size := _size(sku, region))}
    return tuple(sorted(sizes.values(), key=lambda size: size.name))


class _Capabilities:
    def __init__(self, sku: wire.Sku) -> None:
        self._values = {each.name.lower(): (each.value or "").lower() for each in sku.capabilities or ()}

    def text(self, name: str) -> str:
        return self._values.get(name.lower(), "")

    def flag(self, name: str) -> bool:
        return self.text(name) == "true"

    def number(self, name: str) -> float:
        try:
            value = float(self.text(name))
        except ValueError:
            return 0
        return value if isfinite(value) and value > 0 else 0


def _size(sku: wire.Sku, region: str) -> Size | None:
    if sku.resource_type.lower() != "virtualmachines" or not _is_sold_in(sku, region):
        return None
    has = _Capabilities(sku)
    arch = _ARCHITECTURES.get(has.text("CpuArchitectureType"))
    if not (sku.name and arch and has.number("vCPUs") and has.number("MemoryGB")):
        return None
    generations = tuple(number for number in (1, 2) if f"v{number}" in has.text("HyperVGenerations"))
    placement, ephemeral_bytes = _ephemeral_os_disk(has)
    return Size(
        name=sku.name,
        quota_family=(sku.family or "").strip(),
        vcpus=int(has.number("vCPUs")),
        memory_mib=round(has.number("MemoryGB") * 1024),
        gpus=int(has.number("GPUs")),
        arch=arch,
        usd_per_hour=UNKNOWN_PRICE,
        spot_usd_per_hour=UNKNOWN_PRICE if has.flag("LowPriorityCapable") else None,
        zones=_zones(sku, region),
        max_data_disks=int(has.number("MaxDataDiskCount")) if has.text("MaxDataDiskCount") else None,
        premium_storage=has.flag("PremiumIO"),
        accelerated_networking=has.flag("AcceleratedNetworkingEnabled"),
        encryption_at_host=has.flag("EncryptionAtHostSupported"),
        trusted_launch=2 in generations and not has.flag("TrustedLaunchDisabled"),
        ephemeral_os_disk_gb=ephemeral_bytes // 10**9,
        ephemeral_os_placement=placement,
        hyperv_generations=generations or None,
    )


def _is_sold_in(sku: wire.Sku, region: str) -> bool:
    barred = any(_restrictions(sku, "location", region))
    return region in map(str.lower, sku.locations or ()) and not barred


def _restrictions(sku: wire.Sku, kind: str, region: str) -> list[wire.Restriction]:
    def applies(restriction: wire.Restriction) -> bool:
        info = restriction.restriction_info
        places = [*(restriction.values or ()), *(info.locations or () if info else ())]
        return not places or region in map(str.lower, places)

    return [each for each in sku.restrictions or () if each.type.lower() == kind and applies(each)]


def _zones(sku: wire.Sku, region: str) -> tuple[int, ...]:
    places = (place for place in sku.location_info or () if (place.location or "").lower() == region)
    zones = {zone for place in places for zone in place.zones or ()}
    for restriction in _restrictions(sku, "zone", region):
        if restriction.restriction_info:
            zones -= set(restriction.restriction_info.zones or ())
    return tuple(sorted(int(zone) for zone in zones if zone.isdecimal()))


def _ephemeral_os_disk(has: _Capabilities) -> tuple[str | None, int]:
    if has.flag("EphemeralOSDiskSupported"):
        for placement, capability, unit in _EPHEMERAL_PLACEMENTS:
            listed = placement.lower() in has.text("SupportedEphemeralOSDiskPlacements")
            if has.number(capability) and (listed or placement != "NvmeDisk"):
                return placement, int(has.number(capability)) * unit
    return None, 0
