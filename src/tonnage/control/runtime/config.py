"""How the controllers behave. Durations are in seconds, with Karpenter's defaults where it has them."""

from msgspec import Struct

from tonnage.decide.settings import Settings


class Config(Struct, frozen=True, kw_only=True):
    settings: Settings = Settings()
    seed: int | None = None  # For the names of claims. None: from the system.

    batch_idle: float = 1  # A batch closes after this long without a new pod,
    batch_max: float = 10  # or at this age,
    batch_backlog: float = 20  # or up to this much later, while another scheduler is still refusing pods.
    launch_timeout: float = 5 * 60
    registration_timeout: float = 15 * 60
    vm_poll: float = 5
    # How long a pod may hold room on a Ready node, waiting for peers, volumes or its own scheduler.
    hold_timeout: float = 5 * 60
    empty_for: float = 15  # The least time that a node must be seen empty before it is tainted.
    closed_for: float = 2  # From tainting a node to deleting it: time for a bind in flight to show.
    consolidate_every: float = 30  # The least time between searches for moves.
    drain_timeout: float = 10 * 60  # A drain to save money that gets nowhere for this long is undone.
    detach_timeout: float = 5 * 60  # For a drained node's volumes to be detached.
    steering_timeout: float = 2 * 60  # The longest that a new node keeps its steering taint.
    futile_for: float = 3600  # How long a purchase that did not help is not repeated.
    rounds_every: float = 2 * 60  # Looking for leaked VMs, and at the health of node classes.
    leaked_for: float = 5 * 60  # How long an asset must be seen without a claim before it is deleted.
    writes_in_flight: int = 32
    survives: type[Exception] = Exception  # In any loop. A simulation lets real bugs out, to be seen.
