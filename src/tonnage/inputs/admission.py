"""What the API server's admission would do to a pod that has not been through it."""

from msgspec.structs import replace

from tonnage.inputs.inventory import Inventory
from tonnage.inputs.limit_ranges import apply_limit_ranges, by_namespace, resource_fields
from tonnage.kube.decode.fields import at
from tonnage.kube.decode.pod_spec import tolerations
from tonnage.kube.decode.requests import effective_requests
from tonnage.kube.wire.cluster import PriorityClass, RuntimeClass
from tonnage.kube.wire.meta import Manifest
from tonnage.kube.wire.pods import PodSpec, PodStatus, Toleration
from tonnage.kube.wire.schema import Report
from tonnage.model.errors import InputError
from tonnage.model.quantity import parse_amounts, parse_milli
from tonnage.model.resources import MEMORY, MIB

_SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_HIGHEST_USER_PRIORITY = 1_000_000_000
_BRIEFLY_TOLERATED = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class Admission:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._priorities = dict(_SYSTEM_PRIORITIES)
        self._never_preempt: set[str] = set()
        self._runtimes: dict[str, RuntimeClass] = {}
        self._limit_ranges = by_namespace(inventory)
        for priority in inventory.all(PriorityClass):
            with inventory.reading(priority):
                _check_priority_class(priority)
            self._priorities[priority.metadata.name] = priority.value
            if priority.preemption_policy == "Never":
                self._never_preempt.add(priority.metadata.name)
        for runtime in inventory.all(RuntimeClass):
            with inventory.reading(runtime):
                _check_runtime_class(runtime)
            self._runtimes[runtime.metadata.name] = runtime
        # Of several defaults, the API server takes the lowest.
        defaults = [(p.value, p.metadata.name) for p in inventory.all(PriorityClass) if p.global_default]
        self._default_priority = min(defaults, default=(0, ""))

    def admit(self, spec: PodSpec, source: Manifest, path: str) -> tuple[PodSpec, tuple[str, ...]]:
        """Returns the spec as it would be stored, and the fields for which it would be refused."""

        def warn(note: InputError) -> None:
            self._inventory.warn(note.within(field=path), source)

        # A fault of the pod's own must be reported as such, before defaults are mixed in.
        at(path, lambda own: effective_requests(own, PodStatus()), spec)
        _query_tiny_memory(spec, warn)
        refusals: list[InputError] = []
        if ranges := self._limit_ranges.get(source.metadata.home):
            spec, refusals = apply_limit_ranges(spec, ranges)
        spec = self._with_runtime(_with_default_tolerations(spec), warn, refusals)
        for refusal in refusals:
            problem = f"the API server would refuse the pod, as {refusal.problem}"
            warn(InputError(problem, refusal.remedy, field=refusal.field))
        refused = tuple(f"spec.{refusal.field} ({refusal.problem})" for refusal in refusals)
        return self.with_priority(spec, source, path), refused

    def with_priority(self, spec: PodSpec, source: Manifest, path: str) -> PodSpec:
        spec = self._with_value(spec, source, path)
        if not spec.preemption_policy and spec.priority_class_name in self._never_preempt:
            return replace(spec, preemption_policy="Never")
        return spec

    def _with_value(self, spec: PodSpec, source: Manifest, path: str) -> PodSpec:
        name = spec.priority_class_name
        if spec.priority is not None:
            return spec
        if not name:
            return replace(
                spec, priority=self._default_priority[0], priority_class_name=self._default_priority[1]
            )
        if name not in self._priorities:
            problem = f"PriorityClass {name} is not in the input, so priority 0 is assumed"
            note = InputError(problem, "Add the class", field=f"{path}.priorityClassName")
            self._inventory.warn(note, source)
        return replace(spec, priority=self._priorities.get(name, 0))

    def _with_runtime(self, spec: PodSpec, warn: Report, refusals: list[InputError]) -> PodSpec:
        if not (name := spec.runtime_class_name):
            return spec
        if (runtime := self._runtimes.get(name)) is None:
            problem = (
                f"RuntimeClass {name} is not in the input, so it is assumed to add no overhead or constraint"
            )
            warn(InputError(problem, "Add the class", field="runtimeClassName"))
            return spec
        for key, value in runtime.scheduling.node_selector.items():
            if spec.node_selector.get(key, value) != value:
                problem = f"RuntimeClass {name} needs {key}={value}"
                refusals.append(InputError(problem, "Remove the pod's own value", field="nodeSelector"))
        return replace(
            spec,
            overhead=runtime.overhead.pod_fixed or spec.overhead,
            node_selector=runtime.scheduling.node_selector | spec.node_selector,
            tolerations=spec.tolerations + runtime.scheduling.tolerations,
        )


def _check_priority_class(priority: PriorityClass) -> None:
    if priority.value > _HIGHEST_USER_PRIORITY and priority.metadata.name not in _SYSTEM_PRIORITIES:
        problem = f"{priority.value} is kept for the system's classes"
        raise InputError(problem, f"Use {_HIGHEST_USER_PRIORITY} or less", field="value")


def _check_runtime_class(runtime: RuntimeClass) -> None:
    parse_amounts(runtime.overhead.pod_fixed, "overhead.podFixed")
    at("scheduling.tolerations", tolerations, runtime.scheduling.tolerations)


def _with_default_tolerations(spec: PodSpec) -> PodSpec:
    mentioned = {each.key for each in spec.tolerations if each.effect in ("", "NoExecute")}
    missing = [] if "" in mentioned else [key for key in _BRIEFLY_TOLERATED if key not in mentioned]
    added = tuple(Toleration(key, "Exists", effect="NoExecute") for key in missing)
    return replace(spec, tolerations=spec.tolerations + added)


def _query_tiny_memory(spec: PodSpec, warn: Report) -> None:
    """Warns of a tiny memory amount: Kubernetes takes 512m as half a byte, and 512 as 512 bytes."""
    for field, resources in resource_fields(spec):
        side = "requests" if MEMORY in resources.requests else "limits"
        quantity = (resources.limits | resources.requests).get(MEMORY, 0)
        if 0 < parse_milli(quantity) < 1000 * MIB // 8 and str(quantity).removesuffix("m").isdigit():
            remedy = f"If you meant {str(quantity).removesuffix('m')}Mi, write that"
            warn(InputError(f"{quantity} is far below a megabyte", remedy, field=f"{field}.{side}.{MEMORY}"))
