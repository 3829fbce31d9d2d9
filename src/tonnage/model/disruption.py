"""How far Tonnage goes in taking nodes away, and the caps on the whole cluster."""

from msgspec import Struct

# Why a node goes. The first three are the reasons that a pool's budgets know.
EMPTY, UNDERUTILIZED, DRIFTED = "Empty", "Underutilized", "Drifted"
UNNEEDED, UNREADY = "Unneeded", "Unready"  # Of a node group.
UNINITIALIZED = "Uninitialized"  # It joined, and did not come up in time.
EXPIRING = "Expiring"  # It is replaced ahead of its date, while that can still be undone.
REPLACING = (DRIFTED, EXPIRING)  # For these a node goes whatever its replacement costs.
UNDONE = "MoveUndone"  # It was bought for a command that was undone.
EXPIRED, UNHEALTHY, INTERRUPTED, SURPLUS = "Expired", "Unhealthy", "SpotInterrupted", "Surplus"
DELETED = "Deleted"  # Someone else has deleted it.
# For these the claim is deleted first and the node drained afterwards, so they are never undone.
FORCED = frozenset({EXPIRED, UNHEALTHY, INTERRUPTED, SURPLUS})
SCALE_DOWN = "ScaleDown"  # Why the pods of an unneeded or unready node are evicted.

NO_SCALE_DOWN = "--no-scale-down is set"


class DisruptionPolicy(Struct, frozen=True, kw_only=True):
    # A move must earn back, within this time, what its overlap and its evictions cost.
    payback: float = 3600
    overlap: float = 3 * 60  # How long old and new nodes are both paid for.
    eviction_usd: float = 0.002  # For an ordinary pod. One that runs to completion also loses its work.
    restart: float = 5 * 60  # For this long an evicted pod is taken to use its room and do nothing.
    min_node_age: float = 10 * 60
    workload_evictions: float = 1  # An hour, as a multiple of the workload's pods.
    spot_return_every: float = 10 * 60  # The least time between moves from on-demand to spot.
    repair: bool = True
    initialization_timeout: float = 45 * 60  # From joining. GPU drivers can take 20 minutes.
    empty_for: float = 0  # The least time that a node must be seen empty. A running controller sets it.


class Caps(Struct, frozen=True, kw_only=True):
    """Limits on the whole cluster. None means no cap."""

    scale_down: bool = True  # Without it no node goes by choice, only one that is broken or lost.
    nodes: int | None = None
    usd_per_hour: float | None = None
    deletions_per_hour: int | None = None
    spot_share: float | None = None  # Of a pool's cores, on one spot size in one zone.
