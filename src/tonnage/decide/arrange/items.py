"""Pods and offers, restated as items and bins.

Rules between pods become part of the problem. Keeping apart on a host is a conflict or a cap. Staying
together on a host fuses pods into one item. A rule over zones splits an item by the domain that the greedy
pass gave each pod, so any packing keeps the counts that the fit accepted.
"""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from msgspec import Struct

from tonnage.decide.fit.asks import Ask
from tonnage.decide.fit.ties import Rule, rules_of
from tonnage.decide.packing.problem import Floats, Problem
from tonnage.decide.supply.shop import Shop
from tonnage.model.labels import HOSTNAME
from tonnage.model.pods import AffinityTerm, PodSpec, Spread
from tonnage.state.table import Ints, Mask

# More kinds of item than this are merged into fewer, slightly larger ones, to keep the work bounded.
MOST_ITEMS = 400


class Unit(Struct, frozen=True):
    """Pods that go to one node together. Usually one."""

    asks: tuple[Ask, ...]
    cells: tuple[int, ...] | None = None  # Where it must stay. None: anywhere.


class Item(Struct):
    units: list[Unit]  # Interchangeable.
    needs: Ints
    able: Mask
    regret: Ints

    @property
    def asks(self) -> tuple[Ask, ...]:
        return self.units[0].asks

    @property
    def priority(self) -> int:
        return max(ask.spec.priority for ask in self.asks)


def items_of(shop: Shop, units: Sequence[Unit], *, round_up: bool = True) -> list[Item]:
    """Groups interchangeable units. With too many kinds, sizes are rounded up, or down for a bound."""
    profile_ids: dict[Hashable, int] = {}
    profiles: dict[Hashable, int] = {}

    def profile(ask: Ask) -> int:
        """All that tells pods apart but their size."""
        key = ask.shape, shop.ties.finders[ask.key]
        if key not in profiles:
            spec = ask.spec
            placing = (
                spec.node_selector,
                spec.node_affinity,
                spec.tolerations,
                spec.preferred_nodes,
                ask.shape.reach,
            )
            among = rules_of(spec, preferences=shop.preferences), spec.exclusives, key[1]
            profiles[key] = profile_ids.setdefault((spec.priority, placing, among), len(profile_ids))
        return profiles[key]

    exact: dict[tuple[Hashable, bytes], list[Unit]] = {}
    for unit in units:
        kind = tuple(sorted(map(profile, unit.asks))), unit.cells
        exact.setdefault((kind, _needs(shop, unit).tobytes()), []).append(unit)
    merged = [[group] for group in exact.values()]
    for step in (1.03, 1.06, 1.12, 1.25, 1.5, 2.0):
        if len(merged) <= MOST_ITEMS:
            break
        coarse: dict[Hashable, list[list[Unit]]] = {}
        for (kind_, _), group in exact.items():
            classes = np.ceil(np.log1p(_needs(shop, group[0])) / np.log(step))
            coarse.setdefault((kind_, classes.tobytes()), []).append(group)
        merged = list(coarse.values())
    return [_item(shop, groups, round_up) for groups in merged]


def _needs(shop: Shop, unit: Unit) -> Ints:
    first, *others = (shop.choices(ask).needs for ask in unit.asks)
    return sum(others, first)


def _item(shop: Shop, groups: list[list[Unit]], round_up: bool) -> Item:
    samples = [group[0] for group in groups]
    needs = np.array([_needs(shop, unit) for unit in samples])
    able = np.array(
        [np.logical_and.reduce([shop.choices(ask).buyable for ask in unit.asks]) for unit in samples]
    )
    first = samples[0]
    within = True if first.cells is None else np.isin(shop.cell_of, first.cells)
    return Item(
        [unit for group in groups for unit in group],
        needs.max(axis=0) if round_up else needs.min(axis=0),
        (np.logical_and if round_up else np.logical_or).reduce(able) & within,
        np.sum([shop.choices(ask).regret for ask in first.asks], axis=0),
    )


def problem_of(shop: Shop, items: Sequence[Item], price: Floats, rules: Sequence[Rule]) -> Problem:
    """Every offer is a bin, and the rules are those about hosts. There are no budgets or penalties yet."""
    size = [np.array([item.needs for item in items], dtype=np.float64)]
    capacity = [shop.room.T.astype(np.float64)]
    count = np.array([len(item.units) for item in items], dtype=np.int64)
    per_bin, conflict = count.copy(), _port_conflicts(items)
    for rule, carriers, found in _host_rules(shop, items, rules):
        if isinstance(rule, Spread):
            counted = found > 0
            per_bin[counted] = np.minimum(per_bin[counted], np.maximum(rule.max_skew // found[counted], 1))
            if rule.max_skew == 1:
                conflict[np.ix_(counted, counted)] = True
            elif np.count_nonzero(counted) > 1:
                size.append(np.minimum(found, rule.max_skew)[:, None].astype(np.float64))
                capacity.append(np.full((len(price), 1), float(rule.max_skew)))
        else:
            conflict[np.ix_(carriers, found > 0)] = conflict[np.ix_(found > 0, carriers)] = True
    per_bin[conflict.diagonal()] = 1
    np.fill_diagonal(conflict, False)
    return Problem(
        size=np.hstack(size),
        count=count,
        per_bin=per_bin,
        conflict=conflict,
        capacity=np.hstack(capacity),
        price=price,
        allowed=np.array([item.able for item in items]).T,
        penalty=np.broadcast_to(0.0, (len(price), len(items))),
        draws=np.zeros((0, len(price))),
        budget=np.zeros(0),
        skip_cost=np.full(len(items), 4 * float(price.max()) + 1),
    )


def separating_rules(shop: Shop, *, preferences: bool) -> list[Rule]:
    """The batch's rules that keep pods off one host."""
    rules = (rule for spec in shop.ties.specs for rule in _separations(spec, preferences=preferences))
    on_hosts = (rule for rule in dict.fromkeys(rules) if rule.topology_key == HOSTNAME)
    return [rule for rule in on_hosts if isinstance(rule, AffinityTerm) or rule.pods.selector]


def _separations(spec: PodSpec, *, preferences: bool) -> list[Rule]:
    hard: list[Rule] = [*spec.anti_affinity, *spec.spread]
    return [*hard, *spec.preferred_anti_affinity, *spec.preferred_spread] if preferences else hard


def _host_rules(
    shop: Shop, items: Sequence[Item], rules: Sequence[Rule]
) -> Iterator[tuple[Rule, Mask, Ints]]:
    """Each rule that some item carries, with those items, and how many pods it finds in each item."""
    carried: dict[Rule, list[int]] = {}
    finds: dict[object, list[int]] = {}
    for number, item in enumerate(items):
        for ask in item.asks:
            for own in _separations(ask.spec, preferences=True):
                carried.setdefault(own, []).append(number)
            for query in shop.ties.finders[ask.key]:
                finds.setdefault(query, []).append(number)
    for rule in rules:
        if rule in carried and rule.pods in finds:
            carriers = np.bincount(carried[rule], minlength=len(items)) > 0
            yield rule, carriers, np.bincount(finds[rule.pods], minlength=len(items))


def _port_conflicts(items: Sequence[Item]) -> Mask:
    conflict = np.zeros((len(items), len(items)), dtype=np.bool_)
    held = [
        (n, exclusive)
        for n, item in enumerate(items)
        for ask in item.asks
        for exclusive in ask.spec.exclusives
    ]
    for one, ours in held:
        conflict[one, [other for other, theirs in held if ours.clashes(theirs)]] = True
    return conflict
