"""Reads and writes `--catalog`: one VM size a row."""

import csv
import os
import re
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from tonnage.azure.catalog.sizes import USUAL_ZONES, Catalog, Size, azure_spelling
from tonnage.inputs.table import Row, Table, shown
from tonnage.model.errors import InputError

_REQUIRED = ("name", "family", "vcpus", "memory_mib", "gpus", "arch", "usd_per_hour")
# Each with what gives it away in a header that is spelt otherwise.
_OPTIONAL = {
    "spot_usd_per_hour": "^spot$|spot.*(usd|price|cost|hour|hr)|(usd|price|cost|hour|hr).*spot",
    "zones": "^(availability|avail)?zone|^azs?$",
    "max_data_disks": "datadisk|^(max)?disks$",
    "ephemeral_os_disk_gb": "ephemeral.*(gb|gib|size)",
    "premium_storage": "premium",
    "accelerated_networking": "accel.*net",
    "encryption_at_host": "encryption",
    "trusted_launch": "trusted",
    "ephemeral_os_placement": "ephemeral.*placement",
    "hyperv_generations": "hyperv",
}

# Each is a few times Azure's largest.
_MAX_VCPUS = 10_000
_MAX_MEMORY_MIB = 2**27
_MAX_GPUS = 128
_MAX_USD_PER_HOUR = 999
_MAX_DATA_DISKS = 512
_MAX_DISK_GB = 100_000

_ARCHITECTURES = {"amd64": "amd64", "x64": "amd64", "x86_64": "amd64", "arm64": "arm64", "aarch64": "arm64"}
_PLACEMENTS = {name.lower(): name for name in ("NvmeDisk", "CacheDisk", "ResourceDisk")}
_ZONE = re.compile(r"(?:[a-z][a-z0-9]*-)?([1-9])")


def read_catalog(path: str) -> Catalog:
    table = Table(path, required=_REQUIRED, optional=tuple(_OPTIONAL))
    table.refuse_lookalikes(_OPTIONAL)
    if not table.rows:
        raise InputError("the catalogue lists no sizes", "Add a row under the header", file=table.file)
    sizes: list[Size] = []
    first_rows: dict[str, Row] = {}
    for row in table.rows:
        size = _size(row, _zones(row) if "zones" in table.columns else USUAL_ZONES)
        # Azure matches size names in any case.
        if (first := first_rows.setdefault(size.name.lower(), row)) is not row:
            raise row.error("name", f"{size.name} is also in row {first.line}", "Keep one row for each size")
        sizes.append(size)
    return Catalog(tuple(sizes))


def write_catalog(catalog: Catalog, path: str) -> None:
    """Writes a catalogue, replacing the file atomically."""
    target, columns = Path(os.path.realpath(path)), (*_REQUIRED, *_OPTIONAL)
    if target.exists() and not target.is_file():
        raise InputError("this is not a regular file", "Name a file to write", file=path)
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(columns)
            writer.writerows([_cell(size, column) for column in columns] for size in catalog.sizes)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(f"it cannot be written ({error.strerror})", "Name another", file=path) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _cell(size: Size, column: str) -> str:
    match value := getattr(size, "quota_family" if column == "family" else column):
        case None:
            return ""
        case bool():
            return str(value).lower()
        case tuple():
            return " ".join(map(str, value))
        case float():
            return f"{Decimal(repr(value)):f}"
    return str(value)


def _size(row: Row, zones: tuple[int, ...]) -> Size:
    return Size(
        name=_name(row),
        quota_family=row.cell("family"),
        vcpus=row.whole("vcpus", at_most=_MAX_VCPUS),
        memory_mib=row.whole("memory_mib", at_most=_MAX_MEMORY_MIB),
        gpus=row.whole("gpus", at_most=_MAX_GPUS),
        arch=_architecture(row),
        usd_per_hour=_price(row, "usd_per_hour"),
        spot_usd_per_hour=_price(row, "spot_usd_per_hour") if row.has("spot_usd_per_hour") else None,
        zones=zones,
        max_data_disks=_count_if_known(row, "max_data_disks", _MAX_DATA_DISKS),
        ephemeral_os_disk_gb=_count_if_known(row, "ephemeral_os_disk_gb", _MAX_DISK_GB),
        premium_storage=_flag_if_known(row, "premium_storage"),
        accelerated_networking=_flag_if_known(row, "accelerated_networking"),
        encryption_at_host=_flag_if_known(row, "encryption_at_host"),
        trusted_launch=_flag_if_known(row, "trusted_launch"),
        ephemeral_os_placement=_placement(row) if row.has("ephemeral_os_placement") else None,
        hyperv_generations=_generations(row) if row.has("hyperv_generations") else None,
    )


def _name(row: Row) -> str:
    spelled = row.text("name")
    # Azure's own listing has names outside its pattern. They are kept, and earn a warning.
    if (name := azure_spelling(spelled)) or re.fullmatch(r"(Standard|Basic)_[\w-]+", spelled):
        return name or spelled
    raise row.error("name", f"{shown(spelled)} is not a VM size", "Write it like Standard_D4s_v5")


def _placement(row: Row) -> str:
    spelled = row.text("ephemeral_os_placement")
    if spelled.lower() not in _PLACEMENTS:
        remedy = f"Write one of {', '.join(_PLACEMENTS.values())}"
        raise row.error("ephemeral_os_placement", f"{shown(spelled)} is not a placement", remedy)
    return _PLACEMENTS[spelled.lower()]


def _generations(row: Row) -> tuple[int, ...]:
    spelled = row.text("hyperv_generations")
    if not re.fullmatch(r"(?i)v?[12]([\s,;|]+v?[12])?", spelled):
        raise row.error("hyperv_generations", f"{shown(spelled)} is not a list of them", "Write 1, 2 or 1 2")
    return tuple(number for number in (1, 2) if str(number) in spelled)


def _architecture(row: Row) -> str:
    spelled = row.text("arch")
    if (arch := _ARCHITECTURES.get(spelled.lower())) is None:
        raise row.error("arch", f"{shown(spelled)} is not an architecture", "Write amd64 or arm64")
    return arch


def _price(row: Row, column: str) -> float:
    # Exports write 0 for a price that they lack. Taken at its word, that size would win every plan.
    if not (price := row.dollars(column, at_most=_MAX_USD_PER_HOUR)):
        otherwise = "remove the row" if column in _REQUIRED else "leave the cell empty"
        raise row.error(column, "the price is 0", f"Give the real price, or {otherwise}")
    return price


def _zones(row: Row) -> tuple[int, ...]:
    cell = row.cell("zones") if row.has("zones") else ""
    zones = [_ZONE.fullmatch(word) for word in re.findall(r"""[^\s,;|\[\]"']+""", cell.lower())]
    if not all(zones):
        remedy = "Write zone numbers, such as 1 2 3, or leave the cell empty for a size without zones"
        raise row.error("zones", f"{shown(cell)} is not a list of zones", remedy)
    return tuple(sorted({int(zone[1]) for zone in zones if zone}))


def _count_if_known(row: Row, column: str, at_most: int) -> int | None:
    return row.whole(column, at_most=at_most) if row.has(column) else None


def _flag_if_known(row: Row, column: str) -> bool | None:
    return row.flag(column) if row.has(column) else None
