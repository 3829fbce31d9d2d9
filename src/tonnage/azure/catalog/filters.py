"""Why a size cannot be a node: Karpenter's discovery filters, deny list and node class filters."""

from collections.abc import Iterator

from tonnage.azure.catalog.sizes import Size, SizeName, gpu_of
from tonnage.model.pools import NodeClass

_MIN_VCPUS = 2
_MIN_MEMORY_MIB = 3584
_MIN_LOCAL_DNS_VCPUS = 4
_DENIED = {
    *(f"Standard_{size}" for size in ("A0", "A1", "A1_v2", "B1s", "B1ms", "F1", "F1s")),
    *(f"Standard_{size}" for size in ("E64i_v3", "E64is_v3")),
    *(f"Basic_A{number}" for number in range(5)),
}


def objection(size: Size, name: SizeName, node_class: NodeClass) -> str | None:
    """Returns why a size is excluded, if it is, worded to follow "it was left out because"."""
    return next(_for_any_cluster(size, name), None) or next(_for_class(size, name, node_class), None)


def _for_any_cluster(size: Size, name: SizeName) -> Iterator[str]:
    if size.name in _DENIED:
        yield "AKS does not allow this size"
    if size.vcpus < _MIN_VCPUS:
        yield f"it has fewer than {_MIN_VCPUS} vCPUs"
    if size.memory_mib < _MIN_MEMORY_MIB:
        yield f"it has less than {_MIN_MEMORY_MIB} MiB of memory"
    if name.constrained:
        yield "it has constrained cores"
    if name.letters.startswith(("DC", "EC")):
        yield "it is a confidential VM"
    if size.gpus and gpu_of(name) is None:
        yield "no AKS image supports the GPUs of its series"


def _for_class(size: Size, name: SizeName, node_class: NodeClass) -> Iterator[str]:
    """Applies the node class's filters. A capability that is unknown passes."""
    gpu = gpu_of(name)
    if gpu and node_class.image_family == "AzureLinux" and not gpu.on_azure_linux:
        yield "the AzureLinux image does not support its GPUs"
    if gpu and node_class.gpu_driver and gpu.manufacturer != "nvidia":
        yield "gpu.mode Driver supports only NVIDIA GPUs"
    if node_class.encryption_at_host and size.encryption_at_host is False:
        yield "it does not support encryption at host"
    if (node_class.vtpm or node_class.secure_boot) and size.trusted_launch is False:
        yield "it does not support trusted launch"
    if node_class.local_dns and size.vcpus < _MIN_LOCAL_DNS_VCPUS:
        yield f"LocalDNS needs {_MIN_LOCAL_DNS_VCPUS} vCPUs"
    if node_class.artifact_streaming and size.arch == "arm64":
        yield "artifact streaming does not run on Arm"
