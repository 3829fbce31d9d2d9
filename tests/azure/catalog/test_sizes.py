import pytest

from tonnage.azure.catalog.sizes import parse_name

NAMES = {
    "Standard_NC24ads_A100_v4": ("N", "NCads_v4", 4, "A100"),
    "Standard_D2s_v5": ("D", "Ds_v5", 5, ""),
    "Standard_DS2_v2": ("D", "DS_v2", 2, ""),
    "Standard_B20ms": ("B", "Bms", 1, ""),
    "Standard_E8-4s_v5": ("E", "Es_v5", 5, ""),
    "Standard_M416s_8_v2": ("M", "Ms_v2", 2, ""),
    "Standard_DC4as_cc_v5": ("D", "DCas_v5", 5, ""),
    "Standard_NC6_Promo": ("N", "NC", 1, ""),
    "Standard_NV4ads_V710_v5": ("N", "NVads_v5", 5, "V710"),
    "Standard_ND96isr_MI300X_v5": ("N", "NDisr_v5", 5, "MI300X"),
    "Standard_ND128isr_NDR_GB200_v6": ("N", "NDisr_v6", 6, "GB200"),
    "Standard_NC128lds_xl_RTXPRO6000BSE_v6": ("N", "NClds_v6", 6, "RTXPRO6000BSE"),
}


@pytest.mark.parametrize(("name", "want"), NAMES.items(), ids=list(NAMES))
def test_a_name_gives_family_series_version_and_accelerator(name, want):
    parts = parse_name(name)
    assert (parts.family, parts.series, parts.version, parts.accelerator) == want


@pytest.mark.parametrize(
    "name", ["", "small", "m5.large", "Standard_Big", "Standard_D2s_v5_", "standard_d2s_v5"]
)
def test_a_name_off_the_convention_does_not_parse(name):
    assert parse_name(name) is None
