import csv

import pytest

from tonnage.azure.catalog.sizes import Catalog, Size
from tonnage.inputs.catalog import read_catalog
from tonnage.model.errors import InputError

D2 = {
    "name": "Standard_D2s_v5",
    "family": "standardDSv5Family",
    "vcpus": "2",
    "memory_mib": "8192",
    "gpus": "0",
    "arch": "amd64",
    "usd_per_hour": "0.096",
}


def read(tmp_path, *changes):
    """Reads a catalogue with one row for each set of changes to the size above."""
    rows = [D2 | change for change in changes]
    with (path := tmp_path / "sizes.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0] if rows else D2, *(row.values() for row in rows)])
    return read_catalog(str(path))


def test_the_required_columns_give_a_size_in_three_zones_with_no_spot(tmp_path):
    want = Size(
        name="Standard_D2s_v5",
        quota_family="standardDSv5Family",
        vcpus=2,
        memory_mib=8192,
        usd_per_hour=0.096,
        zones=(1, 2, 3),
    )
    assert read(tmp_path, {}) == Catalog((want,))


@pytest.mark.parametrize(
    ("column", "cell", "want"),
    [
        *(("zones", cell, (1, 2)) for cell in ("1 2", "1;2", "2|1", "1,2", "1, 2, 2", '["1", "2"]')),
        ("zones", "eastus-1 EastUS2-3", (1, 3)),
        ("zones", "", ()),
        ("spot_usd_per_hour", "$0.0192", 0.0192),
        ("spot_usd_per_hour", "", None),
        ("spot_usd_per_hour", "N/A", None),
        ("max_data_disks", "4", 4),
        ("max_data_disks", "", None),
        ("ephemeral_os_disk_gb", "274", 274),
        ("premium_storage", "FALSE", False),
        ("accelerated_networking", "yes", True),
        ("encryption_at_host", "0", False),
        ("trusted_launch", "", None),
        ("arch", "x64", "amd64"),
        *(
            ("name", cell, "Standard_D4s_v5")
            for cell in ("D4s v5", "D4s_v5", "d4sv5", "STANDARD_D4S_V5", "Standard D4s v5", "standard-d4s-v5")
        ),
        ("name", "ds2 v2", "Standard_DS2_v2"),
        ("name", "nv4ads v710 v5", "Standard_NV4ads_V710_v5"),
        ("name", "E8-4s v5", "Standard_E8-4s_v5"),
        ("arch", "Arm64", "arm64"),
    ],
)
def test_a_cell_sets_its_field(tmp_path, column, cell, want):
    assert getattr(read(tmp_path, {column: cell}).sizes[0], column) == want


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("name", "general purpose"),
        ("name", "Standard_D4s_v5 (cheap)"),
        ("vcpus", "2.5"),
        ("vcpus", "2000000"),
        ("memory_mib", "8589934592"),
        ("gpus", ""),
        ("arch", "sparc"),
        ("usd_per_hour", "0"),
        ("usd_per_hour", "3,673"),
        ("spot_usd_per_hour", "0"),
        ("spot_usd_per_hour", "NaN"),
        ("zones", "123"),
        ("zones", "1-3"),
        ("zones", "1.2"),
        ("max_data_disks", "-1"),
        ("premium_storage", "maybe"),
    ],
)
def test_a_bad_cell_is_refused_by_row_and_column(tmp_path, column, cell):
    with pytest.raises(InputError) as caught:
        read(tmp_path, {column: cell})
    assert (caught.value.obj, caught.value.field) == ("row 2", column)


def test_a_size_listed_twice_is_refused_whatever_its_case(tmp_path):
    with pytest.raises(InputError, match=r"sizes.csv: row 3: name: Standard_D2s_v5 is also in row 2"):
        read(tmp_path, {}, {"name": "Standard_D2s_V5"})


@pytest.mark.parametrize(
    ("header", "meant"),
    [
        ("Spot price", "spot_usd_per_hour"),
        ("Availability Zones", "zones"),
        ("permium_storage", "premium_storage"),
    ],
)
def test_a_column_that_is_spelt_otherwise_is_refused(tmp_path, header, meant):
    with pytest.raises(InputError, match=f"'{header}' would not be read. Rename it to {meant}"):
        read(tmp_path, {header: "1"})
    assert read(tmp_path, {header: "1", meant: "1", "notes": "x"}).sizes


def test_a_catalogue_without_sizes_is_refused(tmp_path):
    with pytest.raises(InputError, match="lists no sizes"):
        read(tmp_path)
