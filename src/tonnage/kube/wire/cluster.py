"""Nodes, namespaces, disruption budgets, and the objects that admission consults."""

# ruff: noqa: RUF012 (msgspec gives each instance its own empty default)

from typing import Annotated, Literal

from msgspec import Meta, field

from tonnage.kube.wire.meta import Condition, Count, Int32, Int64, LabelSelector, Manifest, Taint, Wire
from tonnage.kube.wire.pods import PreemptionPolicy, Toleration
from tonnage.model.quantity import Quantity

Percentage = Annotated[
    str,
    Meta(pattern=r"^(100|[0-9]{1,2})%\Z", description="Use a number without quotes, or 0% to 100%"),
]


class NodeSpec(Wire, frozen=True):
    unused = "configSource externalID podCIDR podCIDRs"
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    provider_id: str = field(default="", name="providerID")


class NodeInfo(Wire, frozen=True):
    unused = None
    kubelet_version: str = ""


class NodeStatus(Wire, frozen=True):
    unused = """addresses config daemonEndpoints features images phase
        runtimeHandlers volumesAttached volumesInUse"""
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()
    node_info: NodeInfo = NodeInfo()
    declared_features: tuple[str, ...] = ()


class Node(Manifest, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Namespace(Manifest, frozen=True):
    unused = "apiVersion kind spec status"


class DisruptionBudgetSpec(Wire, frozen=True):
    selector: LabelSelector | None = None
    min_available: Count | Percentage | None = None
    max_unavailable: Count | Percentage | None = None
    unhealthy_pod_eviction_policy: Literal["IfHealthyBudget", "AlwaysAllow"] = "IfHealthyBudget"


class DisruptionBudgetStatus(Wire, frozen=True):
    unused = None
    disruptions_allowed: Count | None = None
    current_healthy: Count | None = None
    desired_healthy: Count | None = None
    expected_pods: Count | None = None
    observed_generation: Int64 = 0


class PodDisruptionBudget(Manifest, frozen=True):
    spec: DisruptionBudgetSpec = DisruptionBudgetSpec()
    status: DisruptionBudgetStatus = DisruptionBudgetStatus()


class PriorityClass(Manifest, frozen=True):
    unused = "apiVersion kind description"
    value: Int32 = 0
    global_default: bool = False
    preemption_policy: PreemptionPolicy = ""


class Overhead(Wire, frozen=True):
    pod_fixed: dict[str, Quantity] = {}


class RuntimeScheduling(Wire, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Manifest, frozen=True):
    unused = "apiVersion kind handler"
    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()


class Limit(Wire, frozen=True):
    type: Literal["Container", "Pod", "PersistentVolumeClaim"]
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class LimitRangeSpec(Wire, frozen=True):
    limits: tuple[Limit, ...] = ()


class LimitRange(Manifest, frozen=True):
    spec: LimitRangeSpec = LimitRangeSpec()


Scope = Literal[
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "PriorityClass",
    "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
]


class ScopeRequirement(Wire, frozen=True):
    scope_name: Scope
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class ScopeSelector(Wire, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class ResourceQuotaSpec(Wire, frozen=True):
    hard: dict[str, Quantity] = {}
    scopes: tuple[Scope, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class ResourceQuotaStatus(Wire, frozen=True):
    unused = None
    used: dict[str, Quantity] = {}


class ResourceQuota(Manifest, frozen=True):
    spec: ResourceQuotaSpec = ResourceQuotaSpec()
    status: ResourceQuotaStatus = ResourceQuotaStatus()


class ConfigMap(Manifest, frozen=True):
    unused = "apiVersion kind immutable"
    data: dict[str, str] = {}
    binary_data: dict[str, str] = {}
