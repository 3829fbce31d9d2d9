"""The GPU series that AKS images can run. Azure's listing counts GPUs but does not say whose they are."""

from msgspec import Struct

from tonnage.azure.sizes import SizeName
from tonnage.model.resources import AMD_GPU, NVIDIA_GPU


class Gpu(Struct, frozen=True):
    manufacturer: str
    resource: str
    on_azure_linux: bool  # Ubuntu runs them all.


_NVIDIA = Gpu("nvidia", NVIDIA_GPU, on_azure_linux=True)
_NVIDIA_ON_UBUNTU = Gpu("nvidia", NVIDIA_GPU, on_azure_linux=False)
_AMD_ON_UBUNTU = Gpu("amd", AMD_GPU, on_azure_linux=False)

_SERIES = {
    _NVIDIA: "NC_v3 NC_T4_v3 NC_A100_v4 NC_H100_v5 ND_v2 ND_v3 ND_v4 ND_A100_v4 ND_H100_v5 ND_H200_v5",
    _NVIDIA_ON_UBUNTU: (
        "NC_v1 NC_v2 NC_A10_v4 NC_RTXPRO6000BSE_v6 ND_v1 ND_GB200_v6 ND_GB300_v6 NV_v1 NV_v3 NV_A10_v5"
    ),
    _AMD_ON_UBUNTU: "ND_MI300X_v5 NV_V710_v5",
}
_BY_SERIES = {series: gpu for gpu, names in _SERIES.items() for series in names.split()}


def gpu_of(name: SizeName) -> Gpu | None:
    """None for a size without GPUs, and for one whose GPUs no image supports."""
    return _BY_SERIES.get("_".join(filter(None, (name.letters, name.accelerator, f"v{name.version}"))))
