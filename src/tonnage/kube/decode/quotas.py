"""ResourceQuotas, reduced to what they count of pods."""

from collections.abc import Callable, Mapping

from tonnage.kube.wire import cluster as wire
from tonnage.model.frozen import FrozenMap
from tonnage.model.quantity import Quantity, parse_amounts
from tonnage.model.quotas import LIMITS, REQUESTS, ResourceQuota
from tonnage.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources
from tonnage.model.selectors import Operator, Requirement

_STANDARD = (CPU, MEMORY, EPHEMERAL_STORAGE)


def resource_quota(manifest: wire.ResourceQuota) -> ResourceQuota:
    spec = manifest.spec
    selected = (
        Requirement(each.scope_name, Operator(each.operator), each.values)
        for each in spec.scope_selector.match_expressions
    )
    return ResourceQuota(
        namespace=manifest.metadata.home,
        name=manifest.metadata.name,
        hard=_amounts(spec.hard, "spec.hard", min),
        used=_amounts(manifest.status.used, "status.used", max),
        scopes=(*(Requirement(scope, Operator.EXISTS) for scope in spec.scopes), *selected),
    )


def _amounts(written: Mapping[str, Quantity], field: str, stricter: Callable[[int, int], int]) -> Resources:
    amounts: dict[str, int] = {}
    for spelling, milli in sorted(parse_amounts(written, field).items()):
        if name := _name(spelling):
            amount = milli if name in (REQUESTS + CPU, LIMITS + CPU) else milli // 1000
            amounts[name] = stricter(amount, amounts.get(name, amount))
    return FrozenMap(amounts)


def _name(spelling: str) -> str:
    """Returns the one name for what a key counts of pods, or nothing if it counts other objects."""
    if spelling in (PODS, "count/pods"):
        return PODS
    if spelling in _STANDARD or spelling.startswith("hugepages-"):
        return REQUESTS + spelling
    is_limit = spelling.startswith(LIMITS) and spelling.removeprefix(LIMITS) in _STANDARD
    return spelling if is_limit or spelling.startswith(REQUESTS) else ""
