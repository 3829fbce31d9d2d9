"""The label keys that Karpenter's CRDs let a user set."""

import re

from tonnage.model.errors import InputError
from tonnage.model.labels import HOSTNAME, NODE_POOL
from tonnage.model.wording import nearest, show_value

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"({_DNS_LABEL}(\.{_DNS_LABEL})*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?")
_MAX_KEY_LENGTH = 316

_SET_PER_NODE = (HOSTNAME, "agentpool", "storageprofile", "storagetier", "accelerator")
_OPEN_NAMES = {
    "karpenter.sh": "capacity-type nodepool",
    "karpenter.azure.com": """aksnodeclass placement-scope sku-cpu sku-family sku-gpu-count
        sku-gpu-manufacturer sku-gpu-name sku-memory sku-name sku-networking-accelerated sku-series
        sku-storage-ephemeralos-maxsize sku-storage-premium-capable sku-storage-ultra-ssd sku-version""",
    "kubernetes.azure.com": """cluster ebpf-dataplane ebpf-host-routing fips_enabled hostedvm mode
        network-policy os-sku priority scalesetpriority sku-cpu sku-memory""",
}


def check_syntax(key: str) -> None:
    if len(key) > _MAX_KEY_LENGTH or not _KEY.fullmatch(key):
        raise InputError(f"{show_value(key)} is not a label key", "Write it like team or example.com/team")


def check_open(key: str) -> None:
    """Refuses a key that Karpenter or AKS keeps for itself."""
    check_syntax(key)
    if key in _SET_PER_NODE:
        raise InputError(f"{key} is reserved", "Remove it, or use a label of your own")
    domain, _, name = key.partition("/")
    for reserved, names in _OPEN_NAMES.items():
        if domain.endswith(reserved) and not (domain == reserved and name in names.split()):
            meant = nearest(name, names.split())
            remedy = f"If you meant {reserved}/{meant}, correct it" if meant else "Use a domain of your own"
            raise InputError(f"{key} is not a known label, and {reserved} is reserved", remedy)


def is_open(key: str) -> bool:
    """Whether a NodePool may have the key among its labels or requirements."""
    try:
        check_open(key)
    except InputError:
        return False
    return key != NODE_POOL
