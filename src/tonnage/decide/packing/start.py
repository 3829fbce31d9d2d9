"""A first packing, made quickly, for column generation to start from."""

import numpy as np

from tonnage.decide.packing.effort import Effort
from tonnage.decide.packing.knapsack import good_fills
from tonnage.decide.packing.problem import Floats, Packing, Problem
from tonnage.state.table import Ints

_BINS_TRIED = 4


def greedy_packing(problem: Problem, effort: Effort) -> Packing:
    """Buys the fill with the most value for its price, over and over."""
    packing: Packing = []
    while (most := problem.most_copies()).any():
        value = _values(problem, most)
        # Only the few bins that could pay best are tried.
        promise = np.minimum(most @ value, _fluid_worth(problem, value, most)) / (problem.price + 1e-9)
        most[np.argsort(-promise, kind="stable")[_BINS_TRIED:]] = 0
        fills = good_fills(problem, np.broadcast_to(value, most.shape), most, [], effort)
        fill, _ = max(fills, key=lambda entry: entry[1] / (problem.cost(entry[0]) + 1e-9))
        if not (taken := problem.take([(fill, int(min(problem.count[list(fill.items)] // fill.copies)))])):
            break
        packing += taken
        problem = problem.without(taken)
    return packing


def _shares(problem: Problem) -> Floats:
    """By bin, item and resource."""
    return problem.size / np.maximum(problem.capacity, 1)[:, None]


def _values(problem: Problem, most: Ints) -> Floats:
    """An item is worth its share of the bin that suits it best, and more if it needs many bins."""
    if not problem.size.shape[1]:
        return np.ones(len(problem.count))
    shares = _shares(problem)
    each = np.where(
        most > 0, problem.price[:, None] * (shares.max(axis=2) + shares.mean(axis=2)) / 2, np.inf
    ).min(axis=0)
    bins_needed = np.ceil(problem.count / np.maximum(problem.per_bin, 1))
    values: Floats = np.where(np.isfinite(each), each + 1e-6, 0) * (
        1 + (bins_needed - 1).clip(0) / bins_needed.max()
    )
    return values


def _fluid_worth(problem: Problem, value: Floats, most: Ints) -> Floats:
    """By bin, the worth of a slice of all that it could hold, cut to fit."""
    wanted = problem.count * (most > 0)
    overfull = (wanted @ problem.size / np.maximum(problem.capacity, 1)).max(axis=1, initial=1)
    worth: Floats = wanted @ value / overfull
    return worth
