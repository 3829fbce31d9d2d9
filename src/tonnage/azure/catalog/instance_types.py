"""From a catalogue of sizes to what each node class can buy."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from tonnage.azure.catalog.allocatable import (
    DEFAULT_MEMORY_OVERHEAD,
    allocatable_of,
    capacity_of,
    data_disk_limit,
)
from tonnage.azure.catalog.filters import objection
from tonnage.azure.catalog.labels import CLOUD_KEYS, MODE, offering_labels, size_labels
from tonnage.azure.catalog.sizes import Catalog, Size, SizeName, gpu_of, parse_name
from tonnage.model.frozen import EMPTY, FrozenMap
from tonnage.model.labels import ON_DEMAND, REGIONAL_ZONE, SPOT, Labels
from tonnage.model.market import InstanceType, Market, Offering, Quota
from tonnage.model.pools import NodeClass
from tonnage.model.selectors import Operator, Requirement
from tonnage.model.volumes import AZURE_DISK

_UNPARSED = "its name does not follow Azure's pattern, as Standard_D4s_v5 does"

# Thousands of offerings share a handful of label maps.
_shared_offering_labels = lru_cache(maxsize=64)(offering_labels)


def market(
    catalog: Catalog,
    node_classes: Iterable[NodeClass],
    region: str,
    quotas: FrozenMap[Quota] = EMPTY,
    *,
    common: Labels = EMPTY,
) -> Market:
    by_class = {
        node_class.name: instance_types(catalog, node_class, region, common=common)
        for node_class in node_classes
    }
    return market_of(by_class, quotas, None, catalog.price_note)


def market_of(
    by_class: Mapping[str, tuple[InstanceType, ...]],
    quotas: FrozenMap[Quota],
    quotas_read_at: float | None,
    price_note: str,
) -> Market:
    return Market(
        instance_types=FrozenMap(by_class),
        cloud_keys=CLOUD_KEYS,
        choices=(Requirement(MODE, Operator.IN, ("user", "system")),),
        quotas=quotas,
        quotas_read_at=quotas_read_at,
        price_note=price_note,
    )


def instance_types(
    catalog: Catalog,
    node_class: NodeClass,
    region: str,
    memory_overhead: float = DEFAULT_MEMORY_OVERHEAD,
    *,
    common: Labels = EMPTY,
) -> tuple[InstanceType, ...]:
    """Returns the instance types in name order, so that a catalogue's order never changes a plan."""
    return tuple(
        _instance_type(size, name, node_class, region.lower(), memory_overhead, common)
        for size, name in _named(catalog)
        if name and not objection(size, name, node_class)
    )


def dropped(catalog: Catalog, node_class: NodeClass) -> dict[str, str]:
    """Returns the sizes that `instance_types` leaves out, each with a reason that can follow "because"."""
    return {
        size.name: reason
        for size, name in _named(catalog)
        if (reason := objection(size, name, node_class) if name else _UNPARSED)
    }


def _named(catalog: Catalog) -> Iterator[tuple[Size, SizeName | None]]:
    return ((size, parse_name(size.name)) for size in sorted(catalog.sizes, key=lambda size: size.name))


def _instance_type(
    size: Size, name: SizeName, node_class: NodeClass, region: str, memory_overhead: float, common: Labels
) -> InstanceType:
    gpu = gpu_of(name)
    capacity = capacity_of(size, gpu, node_class, memory_overhead)
    return InstanceType(
        name=size.name,
        quota_family=size.quota_family,
        vcpus=size.vcpus,
        labels=FrozenMap({**common, **size_labels(size, name, gpu, node_class, region)}),
        capacity=capacity,
        allocatable=allocatable_of(size, capacity),
        attach_limits=FrozenMap({AZURE_DISK: data_disk_limit(size)}),
        offerings=_offerings(size, region),
    )


def _offerings(size: Size, region: str) -> tuple[Offering, ...]:
    zones = [*(f"{region}-{number}" for number in size.zones), REGIONAL_ZONE]
    return tuple(
        Offering(
            zone=zone,
            capacity_type=capacity_type,
            usd_per_hour=price,
            labels=_shared_offering_labels(zone, capacity_type),
        )
        for capacity_type, price in ((ON_DEMAND, size.usd_per_hour), (SPOT, size.spot_usd_per_hour))
        if price is not None
        for zone in zones
    )
