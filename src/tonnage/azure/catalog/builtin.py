"""A small catalogue for trying Tonnage out: common series at Linux list prices of June 2026 in East US."""

from collections.abc import Iterator
from functools import cache

from msgspec.structs import replace

from tonnage.azure.catalog.regions import PRICE_FACTORS, USUAL_REGION
from tonnage.azure.catalog.sizes import Catalog, Size

# Real spot prices differ by size and by day, and none was measured.
SPOT_DISCOUNT = 0.6
PRICE_NOTE = (
    f"approximate East US list prices of June 2026; spot assumed {SPOT_DISCOUNT:.0%} lower, not measured"
)

_TO_16 = (2, 4, 8, 16)
_TO_32 = (*_TO_16, 32)
_TO_64 = (*_TO_32, 48, 64)
_TO_96 = (*_TO_64, 96)

# fmt: off
_SERIES = (
    # Name       Quota family             Arch     $/vCPU  GiB/vCPU  vCPUs
    ("B*s_v2",   "standardBsv2Family",    "amd64", 0.0416, 4,        _TO_32),
    ("B*as_v2",  "standardBasv2Family",   "amd64", 0.0376, 4,        _TO_32),
    ("B*ps_v2",  "standardBpsv2Family",   "arm64", 0.0336, 4,        _TO_16),
    ("D*s_v5",   "standardDSv5Family",    "amd64", 0.048,  4,        _TO_96),
    ("D*ds_v5",  "standardDDSv5Family",   "amd64", 0.0565, 4,        _TO_96),
    ("D*ls_v5",  "standardDLSv5Family",   "amd64", 0.0425, 2,        _TO_96),
    ("D*as_v5",  "standardDASv5Family",   "amd64", 0.043,  4,        _TO_96),
    ("D*s_v6",   "StandardDsv6Family",    "amd64", 0.0504, 4,        (*_TO_96, 128, 192)),
    ("D*as_v6",  "standardDav6Family",    "amd64", 0.0454, 4,        _TO_96),
    ("D*als_v6", "standardDalv6Family",   "amd64", 0.0402, 2,        _TO_96),
    ("D*ps_v6",  "StandardDpsv6Family",   "arm64", 0.0351, 4,        _TO_96),
    ("D*pls_v6", "StandardDplsv6Family",  "arm64", 0.031,  2,        _TO_96),
    ("E*s_v5",   "standardESv5Family",    "amd64", 0.063,  8,        (*_TO_96, 20)),
    ("E*ds_v5",  "standardEDSv5Family",   "amd64", 0.072,  8,        (*_TO_96, 20)),
    ("E*as_v5",  "standardEASv5Family",   "amd64", 0.0565, 8,        (*_TO_96, 20)),
    ("E*s_v6",   "StandardEsv6Family",    "amd64", 0.0661, 8,        (*_TO_96, 20, 128)),
    ("E*ps_v6",  "StandardEpsv6Family",   "arm64", 0.0461, 8,        _TO_96),
    ("F*s_v2",   "standardFSv2Family",    "amd64", 0.0423, 2,        (*_TO_64, 72)),
    ("F*as_v6",  "StandardFasv6Family",   "amd64", 0.0683, 4,        _TO_64),
    ("L*s_v3",   "standardLSv3Family",    "amd64", 0.087,  8,        (8, 16, 32, 48, 64, 80)),
    ("L*as_v3",  "standardLASv3Family",   "amd64", 0.078,  8,        (8, 16, 32, 48, 64, 80)),
)
# The largest size of these series has less memory than its vCPUs suggest.
_MAX_GIB = {"E*s_v5": 672, "E*ds_v5": 672, "E*as_v5": 672, "E*ps_v6": 672}

# Neither memory nor price follows the vCPUs here, so each size is spelled out: vCPUs, GiB, GPUs, $/hour.
_GPU_SERIES = (
    ("NC*as_T4_v3",     "Standard NCASv3_T4 Family",
        ((4, 28, 1, 0.526), (8, 56, 1, 0.752), (16, 110, 1, 1.204), (64, 440, 4, 4.352))),
    ("NC*ads_A100_v4",  "StandardNCADSA100v4Family",
        ((24, 220, 1, 3.673), (48, 440, 2, 7.346), (96, 880, 4, 14.692))),
    ("NC*ads_H100_v5",  "StandardNCadsH100v5Family",   ((40, 320, 1, 6.98),)),
    ("NC*adis_H100_v5", "StandardNCadsH100v5Family",   ((80, 640, 2, 13.96),)),
    ("ND*rs_v2",        "standardNDSv2Family",         ((40, 672, 8, 22.032),)),
    ("ND*amsr_A100_v4", "standard NDAMSv4_A100Family", ((96, 1800, 8, 32.77),)),
    ("ND*isr_H100_v5",  "standardNDSH100v5Family",     ((96, 1900, 8, 98.32),)),
    # The smaller sizes of this series hold only a slice of a GPU.
    ("NV*ads_A10_v5",   "StandardNVADSA10v5Family",    ((36, 440, 1, 3.2), (72, 880, 2, 6.52))),
)
# fmt: on


@cache
def builtin_catalog(region: str = USUAL_REGION) -> Catalog:
    """Returns the sizes at the region's estimated prices, or at East US's if its level is unknown."""
    factor = PRICE_FACTORS.get(region.lower(), 1)
    if factor == 1:
        return Catalog(tuple(_sizes()), PRICE_NOTE)
    note = PRICE_NOTE.replace(";", f", times {factor:.2f} for {region.lower()};")
    return Catalog(tuple(_scaled(size, factor) for size in _sizes()), note)


def _scaled(size: Size, factor: float) -> Size:
    spot = size.spot_usd_per_hour and round(size.spot_usd_per_hour * factor, 6)
    return replace(size, usd_per_hour=round(size.usd_per_hour * factor, 6), spot_usd_per_hour=spot)


def _sizes() -> Iterator[Size]:
    for series, quota_family, arch, usd_per_vcpu, gib_per_vcpu, counts in _SERIES:
        for vcpus in sorted(counts):
            gib = vcpus * gib_per_vcpu
            gib = min(gib, _MAX_GIB.get(series, gib))
            yield _size(series, quota_family, arch, vcpus, gib, 0, vcpus * usd_per_vcpu)
    for series, quota_family, sizes in _GPU_SERIES:
        for size in sizes:
            yield _size(series, quota_family, "amd64", *size)


def _size(series: str, quota_family: str, arch: str, vcpus: int, gib: int, gpus: int, usd: float) -> Size:
    burstable = series.startswith("B")
    return Size(
        name="Standard_" + series.replace("*", str(vcpus)),
        quota_family=quota_family,
        vcpus=vcpus,
        memory_mib=gib * 1024,
        gpus=gpus,
        arch=arch,
        usd_per_hour=round(usd, 6),
        spot_usd_per_hour=None if burstable else round(usd * (1 - SPOT_DISCOUNT), 6),
    )
