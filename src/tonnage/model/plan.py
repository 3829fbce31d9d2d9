"""The result of one decision: what to bind, buy and remove, and why the rest waits."""

from enum import StrEnum

from msgspec import Struct

from tonnage.model.frozen import EMPTY, FrozenMap
from tonnage.model.nodes import Node, NodeClaim


class Reason(StrEnum):
    """The rule that keeps a pod waiting."""

    SCHEDULING_GATE = "SchedulingGate"
    UNSUPPORTED = "Unsupported"
    VOLUME_NOT_READY = "VolumeNotReady"
    NO_SUPPLY = "NoSupply"
    CORDONED = "Cordoned"
    NODE_SELECTOR = "NodeSelector"
    TAINT = "Taint"
    VOLUME_TOPOLOGY = "VolumeTopology"
    RESOURCES = "Resources"
    ATTACH_LIMIT = "AttachLimit"
    HOST_PORT = "HostPort"
    VOLUME_IN_USE = "VolumeInUse"
    POD_AFFINITY = "PodAffinity"
    POD_ANTI_AFFINITY = "PodAntiAffinity"
    TOPOLOGY_SPREAD = "TopologySpread"
    MIN_VALUES = "MinValues"
    UNAVAILABLE = "Unavailable"
    PURCHASE_FAILED = "PurchaseDidNotHelp"
    POOL_LIMIT = "PoolLimit"
    AZURE_QUOTA = "AzureQuota"
    NODE_STARTING = "NodeStarting"
    PEER_PENDING = "PeerPending"


class Placement(Struct, frozen=True):
    pod: str
    node: str  # A node, a claim in flight, or a launch of the same plan.
    volumes: FrozenMap[str] = EMPTY  # Claim key -> the existing volume that it is to be bound to.


class Launch(Struct, frozen=True, kw_only=True):
    claim: NodeClaim  # To be created. Its requirements list the sizes to fall back on.
    node: Node  # What is expected to join, once its startup taints are gone.
    attach_limits: FrozenMap[int] = EMPTY
    instance_type: str
    zone: str
    capacity_type: str
    usd_per_hour: float  # The catalogue's price.
    effective_usd_per_hour: float  # After overlays and the surcharge: what the packer minimises.
    pods: tuple[str, ...]
    daemons: tuple[str, ...] = ()  # Keys of the DaemonSets that will run on it.

    @property
    def name(self) -> str:
        return self.claim.name

    @property
    def pool(self) -> str:
        return self.claim.pool


class Wait(Struct, frozen=True):
    pod: str
    reason: Reason
    message: str  # The blocking rule, with its numbers.
    fix: str = ""  # The smallest change that would lift it.
    node: str = ""  # Where it holds room meanwhile.


class Eviction(Struct, frozen=True):
    pod: str
    node: str
    reason: str


class Removal(Struct, frozen=True):
    node: str
    reason: str


class Yardstick(Struct, frozen=True, kw_only=True):
    """The price of a plan's launches between a proven floor and first fit, for the same pods."""

    usd_per_hour: float = 0
    lower_bound: float = 0
    baseline: float = 0
    baseline_nodes: int = 0
    # False where first fit placed fewer of the pods, or met fewer weights and preferences.
    baseline_comparable: bool = True


class Plan(Struct, frozen=True, kw_only=True):
    """Carried out in this order, every placement passes kube-scheduler's filters at its turn."""

    binds: tuple[Placement, ...] = ()  # First these, on nodes that are Ready now.
    launches: tuple[Launch, ...] = ()  # Then these and the claims in flight join,
    holds: tuple[Placement, ...] = ()  # and then these are bound.
    waiting: tuple[Wait, ...] = ()  # Every pending pod that is neither bound nor under a launch.
    evictions: tuple[Eviction, ...] = ()
    removals: tuple[Removal, ...] = ()
    warnings: tuple[str, ...] = ()
    listed: Yardstick | None = None  # In catalogue prices. None unless it was asked for.
    effective: Yardstick | None = None  # In effective prices.
