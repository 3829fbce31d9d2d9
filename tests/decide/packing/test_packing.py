"""The solver and the bound on bare problems, against dynamic programming."""

import functools
import itertools

import numpy as np
import pytest

from tonnage.decide.packing import knapsack
from tonnage.decide.packing.bound import lower_bound
from tonnage.decide.packing.copies import NOWHERE, Copies
from tonnage.decide.packing.pack import pack
from tonnage.decide.packing.problem import Problem


def random_problem(seed):
    rng = np.random.default_rng(seed)
    items, bins = 4, 5
    conflict = np.triu(rng.random((items, items)) < 0.2, 1)
    capacity = rng.integers(10, 30, (bins, 2)).astype(float)
    allowed = rng.random((bins, items)) < 0.8
    allowed[0] = True
    return Problem(
        size=rng.integers(1, 11, (items, 2)).astype(float),
        count=rng.integers(1, 5, items),
        per_bin=rng.integers(1, 5, items),
        conflict=conflict | conflict.T,
        capacity=capacity,
        price=capacity.sum(axis=1) * rng.uniform(0.7, 1.3, bins),
        allowed=allowed,
        penalty=np.zeros((bins, items)),
        draws=np.zeros((0, bins)),
        limit=np.zeros(0),
        skip_cost=np.full(items, 1000.0),
    )


def holds(problem, bin_, copies):
    present = copies > 0
    return (
        (copies @ problem.size <= problem.capacity[bin_]).all()
        and (copies <= problem.per_bin).all()
        and problem.allowed[bin_, present].all()
        and not problem.conflict[np.ix_(present, present)].any()
    )


def optimum(problem):
    fills = {}
    for copies in itertools.product(*(range(n + 1) for n in problem.count)):
        prices = [price for bin_, price in enumerate(problem.price) if holds(problem, bin_, np.array(copies))]
        if any(copies) and prices:
            fills[copies] = min(prices)

    @functools.cache
    def cheapest(left):
        rests = (
            (tuple(a - b for a, b in zip(left, fill, strict=True)), price) for fill, price in fills.items()
        )
        return min((price + cheapest(rest) for rest, price in rests if min(rest) >= 0), default=0)

    return cheapest(tuple(problem.count))


@pytest.mark.long(quick_cases=15)
@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize(("listing", "slack"), [(True, 1e-5), (False, 0.15)])
def test_the_bound_is_under_the_optimum_and_the_packing_is_valid_and_near_it(
    seed, listing, slack, monkeypatch
):
    if not listing:  # As for a problem too large to list its patterns.
        monkeypatch.setattr(knapsack, "_FILLS_TRIED", 0)
    problem = random_problem(seed)
    item = np.repeat(np.arange(len(problem.count)), problem.count)
    copies = Copies(item, problem.size[item], item, problem.per_bin[item])
    seating = pack(problem, copies)
    for node, bin_ in enumerate(seating.bins):
        assert holds(problem, bin_, np.bincount(item[seating.node == node], minlength=len(problem.count)))
    assert NOWHERE not in seating.node
    best, price = optimum(problem), seating.total(problem, copies)
    assert (1 - 3 * slack) * best <= lower_bound(problem, copies, 2 * price) <= best + 1e-9
    assert best - 1e-9 <= price <= (1 + slack) * best
