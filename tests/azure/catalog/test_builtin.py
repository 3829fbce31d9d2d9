import pytest
from msgspec.structs import replace

from tonnage.azure.catalog.builtin import builtin_catalog
from tonnage.azure.catalog.instance_types import dropped
from tonnage.azure.catalog.sizes import parse_name
from tonnage.inputs.catalog import read_catalog
from tonnage.model.pools import NodeClass

SIZES = builtin_catalog().sizes


@pytest.fixture(scope="module")
def price_list(shared):
    return read_catalog(str(shared / "data" / "azure-vm-sizes-eastus.csv"))


def test_every_size_is_distinct_and_can_be_a_node():
    assert len({size.name for size in SIZES}) == len(SIZES)
    assert dropped(builtin_catalog(), NodeClass(name="default")) == {}


def test_it_covers_the_common_families_both_architectures_and_up_to_eight_gpus():
    assert {parse_name(size.name).family for size in SIZES} == set("BDEFLN")
    assert {size.arch for size in SIZES} == {"amd64", "arm64"}
    assert {size.gpus for size in SIZES} == {0, 1, 2, 4, 8}


def test_spot_is_the_stated_discount_except_on_burstable_sizes():
    note = builtin_catalog().price_note
    assert "approximate" in note
    assert "spot assumed 60% lower" in note
    for size in SIZES:
        burstable = size.name.startswith("Standard_B")
        assert size.spot_usd_per_hour == (None if burstable else pytest.approx(size.usd_per_hour * 0.4))


def test_it_agrees_with_the_full_price_list(price_list):
    listed = {size.name: size for size in price_list.sizes}
    # In the full list, some sizes of these series cost more a vCPU than their siblings, by about the
    # price of a Windows licence. The series' lowest rate is taken for the Linux one.
    uneven = {"Bs_v2", "Bas_v2", "Bps_v2", "Das_v5", "Eas_v5"}
    for size in SIZES:
        theirs, series = listed[size.name], parse_name(size.name).series
        assert replace(size, usd_per_hour=theirs.usd_per_hour, spot_usd_per_hour=None) == theirs
        siblings = [listed[other.name] for other in SIZES if parse_name(other.name).series == series]
        rate = min(each.usd_per_hour / each.vcpus for each in (siblings if series in uneven else [theirs]))
        assert size.usd_per_hour == pytest.approx(rate * size.vcpus, rel=0.01), size.name


def test_every_name_in_the_full_price_list_parses(price_list):
    assert [size.name for size in price_list.sizes if parse_name(size.name) is None] == []
