"""Items and offers, restated as a packing problem.

Rules between pods become part of it. Keeping apart on a host is a conflict or a cap. Staying together on a
host has fused pods into one item, and a rule over zones has split an item by the domain that the greedy
pass gave each pod, so any packing keeps the counts that the fit accepted.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tonnage.decide.arrange.items import Item
from tonnage.decide.fit.ties import Rule, separations
from tonnage.decide.packing.problem import Floats, Problem
from tonnage.decide.supply.shop import Shop
from tonnage.model.pods import Spread
from tonnage.state.table import Ints, Mask


def problem_of(shop: Shop, items: Sequence[Item], price: Floats, rules: Sequence[Rule]) -> Problem:
    """Every offer is a bin, and the rules are those about hosts. There are no budgets or penalties yet."""
    size = [np.array([item.needs for item in items], dtype=np.float64)]
    capacity = [shop.room.T.astype(np.float64)]
    count = np.array([len(item.units) for item in items], dtype=np.int64)
    per_bin, conflict = np.array([item.per_bin for item in items], dtype=np.int64), _port_conflicts(items)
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


def _host_rules(
    shop: Shop, items: Sequence[Item], rules: Sequence[Rule]
) -> Iterator[tuple[Rule, Mask, Ints]]:
    """Each rule that some item carries, with those items, and how many pods it finds in each item."""
    carried: dict[Rule, list[int]] = {}
    finds: dict[object, list[int]] = {}
    for number, item in enumerate(items):
        for ask in item.asks if item.entangled else ():
            for own in separations(ask.spec, preferences=True):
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
