"""What a pod takes from its node, as kube-scheduler 1.36 counts it. Amounts are in thousandths."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tonnage.kube.decode.fields import at, condition, each
from tonnage.kube.wire import pods as wire
from tonnage.model.errors import InputError
from tonnage.model.frozen import FrozenMap
from tonnage.model.quantity import in_model_units, parse_amounts
from tonnage.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, NVIDIA_GPU, Resources, total
from tonnage.model.wording import nearest

Amounts = Mapping[str, int]

_STANDARD = (CPU, MEMORY, EPHEMERAL_STORAGE)
_HUGE_PAGES = "hugepages-"
RESIZE_PENDING = "PodResizePending"


def effective_requests(spec: wire.PodSpec, status: wire.PodStatus) -> Resources:
    containers = _container_requests(spec, status)
    whole = dict(containers)
    if asked := pod_level_requests(spec, containers):
        held = _held(asked, status, status)
        whole |= {resource: held.get(resource, milli) for resource, milli in asked.items()}
    if spec.overhead:
        whole = total((whole, parse_amounts(spec.overhead, "overhead")))
    return in_model_units({resource: milli for resource, milli in whole.items() if milli})


def requests_by_container(spec: wire.PodSpec) -> FrozenMap[Resources]:
    """Returns the requests of the containers that keep running, and the pod's overhead under ""."""
    running = (*(init for init in spec.init_containers if init.keeps_running), *spec.containers)
    asked = {container.name: requests_and_limits(container.resources)[0] for container in running}
    if spec.overhead:
        asked[""] = parse_amounts(spec.overhead, "overhead")
    return FrozenMap((name, in_model_units(amounts)) for name, amounts in asked.items())


def effective_limits(spec: wire.PodSpec) -> Resources:
    """Returns the limits as a ResourceQuota counts them."""

    def of(container: wire.Container) -> Amounts:
        return parse_amounts(container.resources.limits, "resources.limits")

    init, main = each("initContainers", of, spec.init_containers), each("containers", of, spec.containers)
    whole = {**peak(spec, init, main), **parse_amounts(spec.resources.limits, "resources.limits")}
    overhead = parse_amounts(spec.overhead, "overhead")
    return in_model_units({name: milli + overhead.get(name, 0) for name, milli in whole.items() if milli})


def requests_and_limits(resources: wire.Requirements) -> tuple[Amounts, Amounts]:
    """Returns requests and limits. A missing request defaults to its limit."""
    limits = parse_amounts(resources.limits, "limits")
    requests = limits | parse_amounts(resources.requests, "requests")
    for resource, milli in requests.items():
        if resource not in _STANDARD and "/" not in resource and not resource.startswith(_HUGE_PAGES):
            meant = NVIDIA_GPU if "gpu" in resource.lower() else nearest(resource, _STANDARD, likeness=0.6)
            remedy = (
                f"Write {meant}" if meant else "Give an extended resource its domain, as in example.com/fpga"
            )
            side = "limits" if resource in limits else "requests"
            raise InputError("is not a resource that a pod can ask for", remedy, field=f"{side}.{resource}")
        if milli > limits.get(resource, milli):
            problem = f"{resources.requests[resource]} is above the limit of {resources.limits[resource]}"
            raise InputError(problem, "Lower the request or raise the limit", field=f"requests.{resource}")
    return requests, limits


def peak(spec: wire.PodSpec, init: Sequence[Amounts], main: Sequence[Amounts]) -> Amounts:
    """Returns the containers' peak use. Each init container runs beside the sidecars before it."""
    sidecars = Counter[str]()
    stages = []
    for container, amounts in zip(spec.init_containers, init, strict=True):
        if container.keeps_running:
            sidecars.update(amounts)
        else:
            stages.append({name: sidecars[name] + milli for name, milli in amounts.items()})
    return _largest(total((sidecars, *main)), *stages)


def pod_level_requests(spec: wire.PodSpec, containers: Amounts) -> Amounts:
    """Returns the requests in `spec.resources`, which replace those of the containers."""
    if not (spec.resources.requests or spec.resources.limits):
        return {}
    requests, _ = at("resources", requests_and_limits, spec.resources)
    for resource in requests:
        if resource not in (CPU, MEMORY) and not resource.startswith(_HUGE_PAGES):
            problem = f"{resource} cannot be set for a whole pod"
            raise InputError(problem, "Move it to a container", field="resources")
    # The pod's limit stands for its request only where the containers ask for nothing.
    return {
        resource: milli
        for resource, milli in requests.items()
        if resource in spec.resources.requests
        or resource not in containers
        or resource.startswith(_HUGE_PAGES)
    }


def _container_requests(spec: wire.PodSpec, status: wire.PodStatus) -> Amounts:
    reported = {each.name: each for each in status.container_statuses + status.init_container_statuses}

    def asked(container: wire.Container) -> Amounts:
        return at("resources", requests_and_limits, container.resources)[0]

    def held(container: wire.Container) -> Amounts:
        return _held(asked(container), reported.get(container.name), status)

    init = each("initContainers", lambda c: held(c) if c.keeps_running else asked(c), spec.init_containers)
    return peak(spec, init, each("containers", held, spec.containers))


def _held(
    asked: Amounts, report: wire.ContainerStatus | wire.PodStatus | None, status: wire.PodStatus
) -> Amounts:
    """Returns what a container or a whole pod holds: in a resize, the larger size unless it is infeasible."""
    if report is None or report.resources is None:
        return asked
    actual = parse_amounts(report.resources.requests, "status.resources.requests")
    allocated = parse_amounts(report.allocated_resources, "status.allocatedResources")
    resize = condition(status.conditions, RESIZE_PENDING)
    return _largest(actual, allocated, {} if resize and resize.reason == "Infeasible" else asked)


def _largest(first: Amounts, *others: Amounts) -> Amounts:
    largest = dict(first)
    for amounts in others:
        for resource, milli in amounts.items():
            if milli > largest.get(resource, -1):
                largest[resource] = milli
    return largest
