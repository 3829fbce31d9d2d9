"""Karpenter's kinds, with the bounds and patterns of their CRDs."""

# ruff: noqa: RUF012 (msgspec gives each instance its own empty default)

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, field

from tonnage.kube.wire.meta import Condition, Count, Int64, Manifest, Taint, Text, Wire
from tonnage.model.quantity import Quantity

_UNITS = "Use whole hours, minutes and seconds, such as 720h or 1h30m (there is no unit for days)"

Duration = Annotated[str, Meta(pattern=r"^([0-9]+[smh])+\Z", description=_UNITS)]
DurationOrNever = Annotated[
    str, Meta(pattern=r"^(([0-9]+[smh])+|Never)\Z", description=f"{_UNITS}, or Never")
]
Window = Annotated[
    str,
    Meta(
        pattern=r"^([0-9]+[hm]|[0-9]+h[0-9]+m)(0s)?\Z",
        description="Use hours and minutes, such as 8h or 1h30m",
    ),
]
NodeShare = Annotated[
    str,
    Meta(pattern=r"^((100|[0-9]{1,2})%|[0-9]{1,18})\Z", description='Use a count such as "5", or 0% to 100%'),
]
LabelValue = Annotated[
    str,
    Meta(
        pattern=r"^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?\Z",
        description="Use up to 63 letters and digits, with only - _ or . between them",
    ),
]
Price = Annotated[
    str, Meta(pattern=r"^[0-9]{1,12}(\.[0-9]+)?\Z", description='Use dollars an hour, such as "0.25"')
]
Adjustment = Annotated[
    str,
    Meta(
        pattern=r"^([+-](?=\.?[0-9])[0-9]{0,12}(\.[0-9]+)?|\+(?=\.?[0-9])[0-9]{0,12}(\.[0-9]+)?%"
        r"|-[0-9]{1,2}(\.[0-9]+)?%|-100%)\Z",
        description='Use a signed amount or percentage, such as "+0.05" or "-30%", down to "-100%"',
    ),
]
SubnetId = Annotated[
    str,
    Meta(
        pattern=r"(?i)^/subscriptions/[^/]+/resourceGroups/[-\w().]{0,89}[-\w()]"
        r"/providers/Microsoft\.Network/virtualNetworks/[^/]+/subnets/[^/]+\Z",
        description="Use the subnet's whole resource ID, from /subscriptions/ to /subnets/NAME",
    ),
]
TagValue = Annotated[str, Meta(pattern=r"(?s)^.{0,256}\Z", description="Use up to 256 characters")]


class Requirement(Wire, frozen=True):
    key: Text
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]
    values: tuple[LabelValue, ...] = ()
    min_values: Annotated[int, Meta(ge=1, le=50)] | None = None


Requirements = Annotated[tuple[Requirement, ...], Meta(max_length=100)]


class NodeClassReference(Wire, frozen=True):
    group: Text
    kind: Text
    name: Text


class NodeTemplateSpec(Wire, frozen=True):
    node_class_ref: NodeClassReference
    requirements: Requirements
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    expire_after: DurationOrNever = "720h"
    termination_grace_period: Duration | None = None


class NodeTemplateMetadata(Wire, frozen=True):
    labels: Annotated[dict[str, LabelValue], Meta(max_length=100)] = {}
    annotations: dict[str, str] = {}


class NodeTemplate(Wire, frozen=True):
    spec: NodeTemplateSpec
    metadata: NodeTemplateMetadata = NodeTemplateMetadata()


class Budget(Wire, frozen=True):
    nodes: NodeShare = "10%"
    reasons: tuple[Literal["Underutilized", "Empty", "Drifted"], ...] = ()
    schedule: str | None = None
    duration: Window | None = None


class Disruption(Wire, frozen=True):
    consolidation_policy: Literal["WhenEmpty", "WhenEmptyOrUnderutilized", "Balanced"] = (
        "WhenEmptyOrUnderutilized"
    )
    consolidate_after: DurationOrNever | None = None
    budgets: Annotated[tuple[Budget, ...], Meta(max_length=50)] = (Budget(),)


class NodePoolSpec(Wire, frozen=True):
    template: NodeTemplate
    disruption: Disruption = Disruption(consolidate_after="0s")
    limits: dict[str, Quantity] = {}
    weight: Annotated[int, Meta(ge=1, le=100)] | None = None
    replicas: Count | None = None


class NodePool(Manifest, frozen=True):
    spec: NodePoolSpec


class ClaimedResources(Wire, frozen=True):
    requests: dict[str, Quantity] = {}


class NodeClaimSpec(NodeTemplateSpec, frozen=True):
    resources: ClaimedResources = ClaimedResources()


class NodeClaimStatus(Wire, frozen=True):
    unused = None
    provider_id: str = field(default="", name="providerID")
    node_name: str = ""
    image_id: str = field(default="", name="imageID")
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()
    last_pod_event_time: datetime | None = None


class NodeClaim(Manifest, frozen=True):
    spec: NodeClaimSpec
    status: NodeClaimStatus = NodeClaimStatus()


class NodeOverlaySpec(Wire, frozen=True):
    requirements: Requirements
    weight: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    price: Price | None = None
    price_adjustment: Adjustment | None = None
    capacity: dict[str, Quantity] = {}


class NodeOverlay(Manifest, frozen=True):
    spec: NodeOverlaySpec


class TrustedLaunch(Wire, frozen=True):
    vtpm: bool = False
    secure_boot: bool = False


class Security(Wire, frozen=True):
    encryption_at_host: bool = False
    trusted_launch: TrustedLaunch = TrustedLaunch()


class Gpu(Wire, frozen=True):
    mode: Literal["Driver", "None"] = "Driver"


class ArtifactStreaming(Wire, frozen=True):
    enabled: bool = False


class PassedOn(Wire, frozen=True, omit_defaults=True):
    """Settings that are sent to the cloud with only the fields that the manifest sets."""


Settings = dict[str, str | int | bool]


class LocalDns(PassedOn, frozen=True):
    mode: Literal["Preferred", "Required", "Disabled"]
    vnet_overrides: tuple[Settings, ...] | None = field(default=None, name="vnetDNSOverrides")
    kube_overrides: tuple[Settings, ...] | None = field(default=None, name="kubeDNSOverrides")


class Kubelet(PassedOn, frozen=True):
    allowed_unsafe_sysctls: tuple[str, ...] | None = None
    container_log_max_files: Count | None = None
    container_log_max_size: str | None = None
    cfs_quota: bool | None = field(default=None, name="cpuCFSQuota")
    cfs_quota_period: str | None = field(default=None, name="cpuCFSQuotaPeriod")
    pod_pids_limit: Int64 | None = None
    cpu_manager_policy: Literal["none", "static"] | None = None
    topology_manager_policy: Literal["none", "best-effort", "restricted", "single-numa-node"] | None = None
    image_gc_high: Annotated[int, Meta(ge=0, le=100)] | None = field(
        default=None, name="imageGCHighThresholdPercent"
    )
    image_gc_low: Annotated[int, Meta(ge=0, le=100)] | None = field(
        default=None, name="imageGCLowThresholdPercent"
    )
    fail_swap_on: bool | None = None


class LinuxConfig(PassedOn, frozen=True):
    sysctls: Settings | None = None
    transparent_huge_page_defrag: str = ""
    transparent_huge_page_enabled: str = ""
    swap_file_size: str = ""


class NodeClassSpec(Wire, frozen=True):
    image_family: Literal["Ubuntu", "Ubuntu2204", "Ubuntu2404", "AzureLinux"] = "Ubuntu"
    os_disk_gb: Annotated[int, Meta(ge=30, le=2048)] = field(default=128, name="osDiskSizeGB")
    max_pods: Annotated[int, Meta(ge=10, le=250)] | None = None
    fips_mode: Literal["FIPS", "Disabled"] = "Disabled"
    security: Security = Security()
    gpu: Gpu = Gpu()
    artifact_streaming: ArtifactStreaming = ArtifactStreaming()
    local_dns: LocalDns | None = field(default=None, name="localDNS")
    kubelet: Kubelet = Kubelet()
    linux: LinuxConfig = field(default=LinuxConfig(), name="linuxOSConfig")
    subnet_id: SubnetId | None = field(default=None, name="vnetSubnetID")
    tags: dict[str, TagValue] = {}


class NodeClassStatus(Wire, frozen=True):
    unused = None
    local_dns_state: str = field(default="", name="localDNSState")


class NodeClass(Manifest, frozen=True):
    spec: NodeClassSpec = NodeClassSpec()
    status: NodeClassStatus = NodeClassStatus()
