"""The defaults that a namespace's LimitRanges give a pod, and the pods and claims that they refuse."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from tonnage.inputs.inventory import Inventory
from tonnage.kube.decode.fields import at, each
from tonnage.kube.decode.requests import Amounts, peak, pod_level_requests, requests_and_limits
from tonnage.kube.wire.cluster import Limit, LimitRange
from tonnage.kube.wire.pods import Container, PodSpec, Requirements
from tonnage.model.errors import InputError
from tonnage.model.quantity import Quantity, in_model_units, parse_amounts, parse_milli
from tonnage.model.resources import show_amount


def by_namespace(inventory: Inventory) -> dict[str, list[LimitRange]]:
    ranges: dict[str, list[LimitRange]] = {}
    for limit_range in inventory.all(LimitRange):
        with inventory.reading(limit_range):
            _check(limit_range)
        ranges.setdefault(limit_range.metadata.home, []).append(limit_range)
    return ranges


def _check(limit_range: LimitRange) -> None:
    def check(limit: Limit) -> None:
        for field, name in zip(limit.__struct_fields__, limit.__struct_encode_fields__, strict=True):
            if field != "type":
                parse_amounts(getattr(limit, field), name)
        if limit.type == "Container":
            at("default", requests_and_limits, _defaults(limit))

    each("spec.limits", check, limit_range.spec.limits)


def apply_limit_ranges(spec: PodSpec, ranges: Sequence[LimitRange]) -> tuple[PodSpec, list[InputError]]:
    """Returns the spec with its defaults, or unchanged with the API server's reasons to refuse it."""
    defaulted = _with_own_defaults(spec)
    for limit_range in ranges:
        for limit in reversed(limit_range.spec.limits):
            if limit.type == "Container":
                defaulted = _with_defaults(defaulted, _defaults(limit))
    refusals = list(_above_default_limit(defaulted))
    if refusals:
        return spec, refusals
    for limit_range in ranges:
        remedy = _remedy(limit_range)
        for limit in limit_range.spec.limits:
            for field, requests, limits in _subjects(defaulted, limit.type):
                refusals += [
                    InputError(why, remedy, field=field) for why in _breaches(limit, requests, limits)
                ]
    return defaulted, refusals


def claim_refusals(size_bytes: int, ranges: Iterable[LimitRange]) -> Iterator[InputError]:
    size = size_bytes * 1000
    for limit_range in ranges:
        for limit in limit_range.spec.limits:
            if limit.type != "PersistentVolumeClaim":
                continue
            least, most = limit.min.get("storage", 0), limit.max.get("storage")
            if size < parse_milli(least):
                yield InputError(f"it asks for less than the minimum of {least}", _remedy(limit_range))
            if most is not None and size > parse_milli(most):
                yield InputError(f"it asks for more than the maximum of {most}", _remedy(limit_range))


def _remedy(limit_range: LimitRange) -> str:
    return f"Change it or LimitRange/{limit_range.metadata.home}/{limit_range.metadata.name}"


def _defaults(limit: Limit) -> Requirements:
    limits = limit.max | limit.default
    return Requirements(requests=limit.min | limits | limit.default_request, limits=limits)


def _with_own_defaults(spec: PodSpec) -> PodSpec:
    """Fills in missing requests from the pod's own limits, which come before any LimitRange."""
    pod_level: dict[str, Quantity] = {
        resource: f"{milli}m" for resource, milli in pod_level_requests(spec, _totals(spec)[0]).items()
    }
    return replace(spec, resources=replace(spec.resources, requests=pod_level))


def _with_defaults(spec: PodSpec, defaults: Requirements) -> PodSpec:
    def filled(container: Container) -> Container:
        own = container.resources
        resources = Requirements(defaults.requests | own.limits | own.requests, defaults.limits | own.limits)
        return replace(container, resources=resources)

    return replace(
        spec,
        containers=tuple(map(filled, spec.containers)),
        init_containers=tuple(map(filled, spec.init_containers)),
    )


def resource_fields(spec: PodSpec) -> Iterator[tuple[str, Requirements]]:
    for name, containers in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for position, container in enumerate(containers):
            yield f"{name}[{position}].resources", container.resources


def _above_default_limit(spec: PodSpec) -> Iterator[InputError]:
    for field, resources in resource_fields(spec):
        for resource, limit in resources.limits.items():
            request = resources.requests.get(resource, limit)
            if parse_milli(request) > parse_milli(limit):
                problem = f"the {resource} request of {request} is above the default limit of {limit}"
                yield InputError(problem, "Give the container a limit of its own", field=field)


def _totals(spec: PodSpec) -> tuple[Amounts, Amounts]:
    init = [requests_and_limits(container.resources) for container in spec.init_containers]
    main = [requests_and_limits(container.resources) for container in spec.containers]
    requests, limits = (peak(spec, [i[side] for i in init], [m[side] for m in main]) for side in (0, 1))
    return requests, limits


def _subjects(spec: PodSpec, limit_type: str) -> Iterator[tuple[str, Amounts, Amounts]]:
    if limit_type == "Container":
        for field, resources in resource_fields(spec):
            yield field, *requests_and_limits(resources)
    elif limit_type == "Pod":
        requests, limits = _totals(spec)
        own_limits = parse_amounts(spec.resources.limits, "resources.limits")
        yield "containers", {**requests, **pod_level_requests(spec, requests)}, {**limits, **own_limits}


def _breaches(limit: Limit, requests: Amounts, limits: Amounts) -> Iterator[str]:
    per = f"per {limit.type.lower()}"
    for resource, least in limit.min.items():
        if requests.get(resource, -1) < parse_milli(least):
            yield f"the {resource} request is {_show(resource, requests)}, and the minimum {per} is {least}"
    for resource, most in limit.max.items():
        if resource not in limits or limits[resource] > parse_milli(most):
            yield f"the {resource} limit is {_show(resource, limits)}, and the maximum {per} is {most}"
        elif requests.get(resource, 0) > parse_milli(most):
            yield f"the {resource} request is {_show(resource, requests)}, and the maximum {per} is {most}"
    for resource, ratio in limit.max_limit_request_ratio.items():
        request, cap = requests.get(resource), limits.get(resource)
        if not request or not cap or cap * 1000 > request * parse_milli(ratio):
            given = f"limit is {_show(resource, limits)} and its request {_show(resource, requests)}"
            yield f"the {resource} {given}, and the maximum ratio {per} is {ratio}"


def _show(resource: str, amounts: Amounts) -> str:
    return show_amount(resource, in_model_units(amounts)[resource]) if resource in amounts else "not set"
