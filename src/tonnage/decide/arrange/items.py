"""Pods grouped into the kinds of item that the packer counts. The fewer kinds, the less work."""

import heapq
import itertools
from collections.abc import Hashable, Sequence

import numpy as np
from msgspec import Struct

from tonnage.decide.fit.asks import Ask
from tonnage.decide.fit.ties import Rule, separations
from tonnage.decide.supply.shop import Shop
from tonnage.model.pods import PodQuery, Spread
from tonnage.state.table import Ints, Mask

# More kinds than this are merged into fewer, slightly larger ones.
MOST_ITEMS = 300


class Unit(Struct, frozen=True):
    """Pods that go to one node together. Usually one."""

    asks: tuple[Ask, ...]
    cells: tuple[int, ...] | None = None  # Where it must stay. None: anywhere.


class Item(Struct):
    units: list[Unit]  # Any run of `per_bin` of them may share a node.
    needs: Ints
    able: Mask
    regret: Ints
    per_bin: int
    entangled: bool  # Rules about hosts tie it to other items, so its pods' rules must be looked at.

    @property
    def asks(self) -> tuple[Ask, ...]:
        return self.units[0].asks

    @property
    def priority(self) -> int:
        return max(ask.spec.priority for ask in self.asks)


class _Brood(Struct):
    """Units that nothing tells apart."""

    units: list[Unit]
    needs: Ints
    kind: Hashable  # Broods of one kind and size can be one item.
    per_bin: int
    entangled: bool


def items_of(
    shop: Shop, units: Sequence[Unit], rules: Sequence[Rule], *, round_up: bool = True
) -> list[Item]:
    """`rules` are those about hosts to honour. Merged sizes are rounded up, or down for a bound."""
    exact: dict[Hashable, list[_Brood]] = {}
    kinds: dict[Hashable, list[_Brood]] = {}
    for brood in _broods(shop, units, rules):
        exact.setdefault((brood.kind, brood.needs.tobytes()), []).append(brood)
        kinds.setdefault(brood.kind, []).append(brood)
    groups = list(exact.values()) if len(exact) <= MOST_ITEMS else _clustered(list(kinds.values()))
    return [_item(shop, group, round_up) for group in groups]


def _clustered(groups: list[list[_Brood]]) -> list[list[_Brood]]:
    """Halves the group in which rounding up wastes most, until there are as many as can be solved."""
    demand = np.maximum(
        np.sum([brood.needs * float(len(brood.units)) for group in groups for brood in group], axis=0), 1
    )

    def entry(group: list[_Brood]) -> tuple[float, int, int, list[_Brood]]:
        needs = np.array([brood.needs for brood in group]) / demand
        waste = np.array([len(brood.units) for brood in group]) @ (needs.max(axis=0) - needs)
        return -float(waste.sum()), next(serial), int(waste.argmax()), group

    serial = itertools.count()
    heap = sorted(map(entry, groups))
    while len(heap) < MOST_ITEMS and heap[0][0] < 0:
        _, _, resource, group = heapq.heappop(heap)
        amounts = [int(brood.needs[resource]) for brood in group]
        middle = (min(amounts) + max(amounts)) // 2
        heapq.heappush(heap, entry([brood for brood in group if brood.needs[resource] <= middle]))
        heapq.heappush(heap, entry([brood for brood in group if brood.needs[resource] > middle]))
    return [group for *_, group in sorted(heap, key=lambda each: each[1])]


def _broods(shop: Shop, units: Sequence[Unit], rules: Sequence[Rule]) -> list[_Brood]:
    """Most apps keep only their own replicas apart. That is just a cap per node, so such apps merge."""
    finding: dict[PodQuery, list[Rule]] = {}
    for rule in rules:
        finding.setdefault(rule.pods, []).append(rule)
    alike: dict[Hashable, list[Unit]] = {}
    for unit in units:
        kin = tuple((ask.shape, shop.ties.finders[ask.key]) for ask in unit.asks)
        alike.setdefault((kin, unit.cells), []).append(unit)

    honoured = set(rules)
    kins_of: dict[Rule, set[Hashable]] = {}
    roles = []  # By brood and pod: the rules that it carries, and those that find it.
    for members in alike.values():
        asks, finders = members[0].asks, shop.ties.finders
        carried = [frozenset(honoured.intersection(separations(ask.spec, preferences=True))) for ask in asks]
        found = [
            frozenset(rule for query in finders[ask.key] for rule in finding.get(query, ())) for ask in asks
        ]
        roles.append((carried, found))
        for rule in frozenset().union(*carried, *found):
            kins_of.setdefault(rule, set()).add(tuple((ask.shape, finders[ask.key]) for ask in asks))

    broods = []
    for members, (carried, found) in zip(alike.values(), roles, strict=True):
        asks, count = members[0].asks, len(members)
        involved = frozenset().union(*carried, *found)
        entangled = any(ask.spec.exclusives for ask in asks)
        entangled |= any(len(kins_of[rule]) > 1 or len(asks) > 1 for rule in involved)
        caps = [rule.max_skew if isinstance(rule, Spread) else 1 for rule in carried[0] & found[0]]
        per_bin = count if entangled else min([count, *caps])
        if entangled:
            among: Hashable = tuple(carried), tuple(found), tuple(ask.spec.exclusives for ask in asks)
        else:  # Taking turns keeps apps apart only while their counts differ by at most one.
            among = (per_bin, count // 2) if per_bin < count else None
        kind = tuple(map(_placing, asks)), members[0].cells, among
        needs = np.sum([shop.choices(ask).needs for ask in asks], axis=0)
        broods.append(_Brood(members, needs, kind, per_bin, entangled))
    return broods


def _placing(ask: Ask) -> Hashable:
    spec = ask.spec
    return (
        spec.priority,
        spec.node_selector,
        spec.node_affinity,
        spec.tolerations,
        spec.preferred_nodes,
        ask.shape.reach,
    )


def _item(shop: Shop, broods: list[_Brood], round_up: bool) -> Item:
    first = broods[0].units[0]
    needs = np.array([brood.needs for brood in broods])
    able = [
        np.logical_and.reduce([shop.choices(ask).buyable for ask in brood.units[0].asks]) for brood in broods
    ]
    within = True if first.cells is None else np.isin(shop.cell_of, first.cells)
    turns = itertools.zip_longest(*sorted((brood.units for brood in broods), key=len, reverse=True))
    return Item(
        units=[unit for turn in turns for unit in turn if unit],
        needs=needs.max(axis=0) if round_up else needs.min(axis=0),
        able=(np.logical_and if round_up else np.logical_or).reduce(able) & within,
        regret=np.sum([shop.choices(ask).regret for ask in first.asks], axis=0),
        per_bin=sum(brood.per_bin for brood in broods),
        entangled=broods[0].entangled,
    )
