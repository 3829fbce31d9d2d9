"""What a plan saves."""

from msgspec import Struct

from tonnage.decide.offerings.prices import PriceList
from tonnage.model.market import Market
from tonnage.model.plan import Launch, Plan
from tonnage.state.view import View


class Saving(Struct, frozen=True):
    """Nodes that go for one reason, and those that come in their place. Prices are the catalogue's."""

    reason: str
    nodes: tuple[str, ...]
    launches: tuple[Launch, ...]
    pods: tuple[str, ...]  # That are evicted.
    old_usd_per_hour: float
    new_usd_per_hour: float = 0
    cost_usd: float = 0

    @property
    def usd_per_hour(self) -> float:
        return self.old_usd_per_hour - self.new_usd_per_hour


def savings(plan: Plan, view: View, market: Market) -> list[Saving]:
    """Groups the removals: the moves, then the nodes that simply go. Each is in exactly one group."""
    prices, moved = PriceList(view, market), {name for move in plan.moves for name in move.nodes}
    evicted: dict[str, list[str]] = {}
    for eviction in plan.evictions:
        evicted.setdefault(eviction.node, []).append(eviction.pod)
    found = [
        Saving(
            *(move.reason, move.nodes, move.launches, tuple(pod.key for pod in move.pods)),
            *(move.old_usd_per_hour, move.new_usd_per_hour, move.cost_usd),
        )
        for move in plan.moves
    ]
    plain: dict[str, list[str]] = {}
    for removal in plan.removals:
        if removal.node not in moved:
            plain.setdefault(removal.reason, []).append(removal.node)
    for reason, names in plain.items():
        usd = sum(prices.listed(machine) or 0 for machine in filter(None, map(view.machine, names)))
        found.append(
            Saving(reason, tuple(names), (), tuple(p for n in names for p in evicted.get(n, ())), usd)
        )
    return found
