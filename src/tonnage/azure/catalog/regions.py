"""Which region a cluster is in, and how its prices compare with East US's."""

import re
from collections import Counter
from collections.abc import Iterable

from tonnage.model.labels import REGION, ZONE
from tonnage.model.nodes import Node

USUAL_REGION = "eastus"
REGION_NAME = re.compile("[A-Za-z0-9]{1,50}")

# List prices over East US's: the median of some 280 D, E and F sizes in June 2026.
_FACTORS = """
    australiacentral=1.25 australiacentral2=1.25 australiaeast=1.25 australiasoutheast=1.30 austriaeast=1.20
    brazilsouth=1.59 brazilsoutheast=2.07 canadacentral=1.11 canadaeast=1.11 centralindia=1.01
    centralus=1.13 chilecentral=1.40 eastasia=1.38 eastus=1.00 eastus2=1.00 francecentral=1.17
    francesouth=1.52 germanynorth=1.57 germanywestcentral=1.20 indonesiacentral=1.12 israelcentral=1.17
    italynorth=1.17 japaneast=1.29 japanwest=1.29 jioindiacentral=1.00 jioindiawest=1.01 koreacentral=1.23
    koreasouth=1.15 malaysiawest=1.12 mexicocentral=1.10 newzealandnorth=1.26 northcentralus=1.00
    northeurope=1.12 norwayeast=1.43 norwaywest=1.85 polandcentral=1.20 qatarcentral=1.23
    southafricanorth=1.33 southafricawest=1.73 southcentralus=1.20 southeastasia=1.25 southindia=1.41
    spaincentral=1.12 swedencentral=1.06 swedensouth=1.38 switzerlandnorth=1.33 switzerlandwest=1.86
    uaecentral=1.60 uaenorth=1.23 uksouth=1.17 ukwest=1.21 westcentralus=1.20 westeurope=1.21 westindia=1.28
    westus=1.17 westus2=1.00 westus3=1.00
"""
PRICE_FACTORS = {name: float(factor) for name, factor in (pair.split("=") for pair in _FACTORS.split())}


def region_of(nodes: Iterable[Node]) -> str:
    """Returns the region that most of the nodes are in, or the empty string if none names one."""
    named = Counter(_region(node) for node in nodes)
    return max(filter(REGION_NAME.fullmatch, sorted(named)), key=named.__getitem__, default="")


def _region(node: Node) -> str:
    stem = node.labels.get(ZONE, "").rpartition("-")[0]
    return node.labels.get(REGION, "").lower() or (stem if stem in PRICE_FACTORS else "")
