"""Nodes, and the claims that stand for them from purchase to deletion."""

from msgspec import Struct, structs

from tonnage.model.frozen import EMPTY, FrozenMap
from tonnage.model.labels import NODE_POOL, Labels
from tonnage.model.resources import Resources
from tonnage.model.selectors import Selector
from tonnage.model.taints import Taint

# The conditions of a Node that Tonnage acts on.
READY, NODE_HEALTHY, PREEMPTION = "Ready", "kubernetes.azure.com/NodeHealthy", "PreemptionScheduled"
DRIFTED, _INITIALIZED = "Drifted", "Initialized"  # Conditions of a claim.
INITIALIZATION_TIMEOUT = "InitializationTimeout"
# The features that a kubelet declares and a pod may need. Only the first is on by default.
RESTART_ALL, HOST_NETWORK_USERS = "RestartAllContainersOnContainerExits", "UserNamespacesHostNetworkSupport"
FEATURES = (RESTART_ALL, HOST_NETWORK_USERS)


class Condition(Struct, frozen=True):
    type: str
    status: bool | None  # None: Unknown.
    reason: str = ""  # Empty: the same as the type.
    message: str = ""


class NodeCondition(Struct, frozen=True):
    type: str
    status: bool | None  # None: Unknown.
    since: float | None = None


class OwnerRef(Struct, frozen=True):
    name: str
    uid: str


class Node(Struct, frozen=True, kw_only=True):
    name: str
    uid: str = ""
    version: int = 0  # The resource version: higher is newer.
    labels: Labels = EMPTY
    annotations: Labels = EMPTY
    taints: tuple[Taint, ...] = ()
    capacity: Resources = EMPTY
    allocatable: Resources = EMPTY
    cordoned: bool = False
    ready: bool = True
    conditions: tuple[NodeCondition, ...] = ()  # Those of the three above that are not as they should be.
    kubelet_version: str = ""
    features: tuple[str, ...] = ()  # Those of `FEATURES` that it declares.
    provider_id: str = ""
    owner: OwnerRef | None = None  # Its NodeClaim.
    finalized: bool = False  # It carries Karpenter's termination finalizer.
    created_at: float | None = None
    deleted_at: float | None = None

    @property
    def key(self) -> str:
        return self.name

    @property
    def pool(self) -> str:
        return self.labels.get(NODE_POOL, "")

    @property
    def preempted(self) -> NodeCondition | None:
        """The notice that the cloud is about to take its spot VM."""
        return next((each for each in self.conditions if each.type == PREEMPTION and each.status), None)


class NodeClaim(Struct, frozen=True, kw_only=True):
    name: str
    uid: str = ""
    version: int = 0  # The resource version: higher is newer.
    labels: Labels = EMPTY
    annotations: Labels = EMPTY
    node_class: str = ""  # Empty: its node class is not an AKSNodeClass, so the claim is not ours.
    group: str = ""  # Set if it stands for an instance of a node group. Such a claim is never stored.
    requirements: Selector = ()
    min_values: FrozenMap[int] = EMPTY
    requests: Resources = EMPTY
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    expire_after: float | None = None
    termination_grace: float | None = None
    planned_pods: tuple[str, ...] = ()  # Keys of the pods that it was bought for.
    owner: OwnerRef | None = None  # Its NodePool.
    finalized: bool = False  # It carries Karpenter's termination finalizer.
    created_at: float | None = None
    deleted_at: float | None = None

    provider_id: str = ""
    node_name: str = ""
    image_id: str = ""
    capacity: Resources = EMPTY
    allocatable: Resources = EMPTY
    attach_limits: FrozenMap[int] = EMPTY  # Expected, by CSI driver, until the node reports its own.
    # When each condition turned True.
    launched_at: float | None = None
    registered_at: float | None = None
    initialized_at: float | None = None
    # All other conditions but Ready, and any of those three while it is not True, to say why.
    conditions: tuple[Condition, ...] = ()
    last_pod_event_at: float | None = None

    @property
    def key(self) -> str:
        return self.name

    @property
    def pool(self) -> str:
        return self.labels.get(NODE_POOL, "")

    @property
    def is_stalled(self) -> bool:
        """Whether its node has joined and has not come up in time, so that no pod waits for it any more."""
        return any(each.reason == INITIALIZATION_TIMEOUT for each in self.conditions)


def stalled(claim: NodeClaim, why: str) -> NodeClaim:
    others = (each for each in claim.conditions if each.type != _INITIALIZED)
    timed_out = Condition(_INITIALIZED, False, INITIALIZATION_TIMEOUT, why)
    return structs.replace(claim, conditions=(*others, timed_out))
