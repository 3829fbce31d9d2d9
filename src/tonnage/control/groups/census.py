"""How things stand after one scan: what the status ConfigMap and the metrics both report."""

from msgspec import Struct

from tonnage.decide.groups.health import Tally
from tonnage.model.groups import NodeGroup
from tonnage.model.plan import Stay
from tonnage.model.resources import Resources
from tonnage.state.avoidance import Entry


class GroupCensus(Struct, frozen=True, kw_only=True):
    group: NodeGroup
    nodes: Tally
    resource_unready: int
    fault: str  # Why it is unusable or unhealthy.
    backoff: Entry | None
    growing: bool
    candidates: int


class Census(Struct, frozen=True, kw_only=True):
    now: float
    groups: list[GroupCensus]
    nodes: Tally
    capacity: Resources
    halted: str
    unschedulable: int
    stays: dict[str, Stay]
    in_cooldown: bool
