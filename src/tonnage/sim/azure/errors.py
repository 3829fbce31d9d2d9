"""Azure's refusals, with the codes and the phrases that clients match on."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any

Json = dict[str, Any]


class AzureError(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        target: str = "",
        details: Sequence["AzureError"] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(f"{code}: {message}")
        self.status, self.code, self.message = status, code, message
        self.target, self.details, self.headers = target, details, headers or {}

    def to_json(self) -> Json:
        body: Json = {"code": self.code, "message": self.message}
        if self.target:
            body["target"] = self.target
        if self.details:
            body["details"] = [detail.to_json() for detail in self.details]
        return body


class StockOut(StrEnum):
    """The ways to be out of a size. Running out of quota is not among them: set a quota for that."""

    SKU_NOT_AVAILABLE = "SkuNotAvailable"
    ZONAL = "ZonalAllocationFailed"
    ALLOCATION = "AllocationFailed"
    OVERCONSTRAINED_ZONAL = "OverconstrainedZonalAllocationRequest"
    OVERCONSTRAINED = "OverconstrainedAllocationRequest"
    # Only AKS says these two, so they do not stop a plain VM.
    SIZE_NOT_SUPPORTED = "VMSizeNotSupported"
    NOT_FOR_SUBSCRIPTION = "BadRequest"

    @property
    def late(self) -> bool:
        """Whether the request is accepted, and its operation fails."""
        return "Allocation" in self.value

    @property
    def from_aks(self) -> bool:
        return self in (StockOut.SIZE_NOT_SUPPORTED, StockOut.NOT_FOR_SUBSCRIPTION)

    def error(self, size: str, region: str, subscription: str) -> AzureError:
        message = _STOCK_OUTS[self].format(size=size, region=region, subscription=subscription)
        return AzureError(400 if self.from_aks else 409, self.value, message)


_OVERCONSTRAINED = (
    "Allocation failed. VM(s) with the following constraints cannot be allocated, because the condition is "
    "too restrictive. Please remove some constraints and try again. Constraints applied are: "
)
_STOCK_OUTS = {
    StockOut.SKU_NOT_AVAILABLE: (
        "The requested VM size for resource 'Following SKUs have failed for Capacity Restrictions: {size}' "
        "is currently not available in location '{region}'. Please try another size or deploy to a "
        "different location or different zone."
    ),
    StockOut.ZONAL: (
        "Allocation failed. We do not have sufficient capacity for the requested VM size in this zone."
    ),
    StockOut.ALLOCATION: (
        "Allocation failed. We do not have sufficient capacity for the requested VM size in this region."
    ),
    StockOut.OVERCONSTRAINED_ZONAL: _OVERCONSTRAINED + "Availability Zone, VM Size",
    StockOut.OVERCONSTRAINED: _OVERCONSTRAINED + "Networking Constraints, VM Size",
    StockOut.SIZE_NOT_SUPPORTED: (
        "Virtual Machine size: '{size}' is not supported for subscription {subscription} in location "
        "'{region}'."
    ),
    StockOut.NOT_FOR_SUBSCRIPTION: (
        "The VM size of {size} is not supported for subscription {subscription} in location '{region}'."
    ),
}


def over_quota(title: str, region: str, *, limit: int, used: int, wanted: int) -> AzureError:
    return AzureError(
        409,
        "OperationNotAllowed",
        f"Operation could not be completed as it results in exceeding approved {title} quota. Additional "
        f"details - Deployment Model: Resource Manager, Location: {region}, Current Limit: {limit}, Current "
        f"Usage: {used}, Additional Required: {wanted}, (Minimum) New Limit Required: {used + wanted}.",
    )


def invalid(target: str, message: str) -> AzureError:
    return AzureError(400, "InvalidParameter", message, target=target)


def not_found(kind: str, name: str, group: str) -> AzureError:
    message = f"The Resource '{kind}/{name}' under resource group '{group}' was not found."
    return AzureError(404, "ResourceNotFound", message)


def unchangeable(target: str) -> AzureError:
    message = f"Changing property '{target}' is not allowed."
    return AzureError(409, "PropertyChangeNotAllowed", message, target=target)
