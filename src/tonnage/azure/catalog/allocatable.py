"""What a node of a given size is expected to report, before one has been seen. Karpenter's figures."""

from math import inf

from tonnage.azure.catalog.sizes import Gpu, Size
from tonnage.model.frozen import FrozenMap
from tonnage.model.pools import NodeClass
from tonnage.model.resources import CPU, EPHEMERAL_STORAGE, GIB, MEMORY, MIB, PODS, Resources

DEFAULT_MAX_PODS = 250  # Azure CNI overlay.
DEFAULT_MEMORY_OVERHEAD = 0.075  # The hypervisor's share.
_EVICTION_THRESHOLD_MIB = 750

# The kubelet's reservations are progressive, like income tax: (up to, percent of that part).
_RESERVED_CPU_MILLI = ((1000, 6), (2000, 4), (4000, 2), (inf, 1))
_RESERVED_MEMORY_MIB = ((4 * 1024, 25), (8 * 1024, 20), (16 * 1024, 10), (128 * 1024, 6), (inf, 2))


def capacity_of(size: Size, gpu: Gpu | None, node_class: NodeClass, memory_overhead: float) -> Resources:
    whole_gib = size.memory_mib // 1024
    amounts = {
        CPU: size.vcpus * 1000,
        MEMORY: whole_gib * GIB * (10**6 - round(memory_overhead * 10**6)) // 10**6,
        PODS: DEFAULT_MAX_PODS if node_class.max_pods is None else node_class.max_pods,
        EPHEMERAL_STORAGE: node_class.os_disk_gb * 10**9,
    }
    if gpu and size.gpus:
        amounts[gpu.resource] = size.gpus
    return FrozenMap(amounts)


def allocatable_of(size: Size, capacity: Resources) -> Resources:
    cpu_milli = _reserved(size.vcpus * 1000, _RESERVED_CPU_MILLI)
    memory_mib = _reserved(size.memory_mib, _RESERVED_MEMORY_MIB) + _EVICTION_THRESHOLD_MIB
    left = {CPU: capacity[CPU] - cpu_milli, MEMORY: capacity[MEMORY] - memory_mib * MIB}
    return FrozenMap(capacity | left)


def data_disk_limit(size: Size) -> int:
    """Returns how many data disks a size takes. It guesses low, as a failed attach strands a pod."""
    if size.max_data_disks is not None:
        return size.max_data_disks
    # Most series take two a vCPU, up to 32 or 64. Some with GPUs take far fewer.
    return min(4 * size.gpus, 16) if size.gpus else min(2 * size.vcpus, 32)


def _reserved(amount: int, brackets: tuple[tuple[float, int], ...]) -> int:
    hundredths = covered = 0
    for up_to, percent in brackets:
        part = int(min(amount, up_to)) - covered
        hundredths += part * percent
        covered += part
    return hundredths // 100
