"""Whole numbers of bins that meet the demands, cheapest first: a beam search, one bin at a time."""

from typing import NamedTuple

import numpy as np

from tonnage.decide.packing.demands import TOLERANCE, Mix
from tonnage.decide.packing.effort import checkpoint
from tonnage.decide.packing.problem import Floats
from tonnage.state.table import Ints

_FREE = 1e-12  # What a bin that costs nothing is taken to cost.
_SEARCHES = 5
_NEARBY = 8  # Duals beside the mix's own, which judge partial covers that are out of balance.


class Covers(NamedTuple):
    counts: Ints  # By cover and bin.
    floor: float  # No cover that includes the start costs less.


def covers(price: Floats, mix: Mix, start: Ints, ceiling: float, *, wanted: int, beam: int) -> Covers:
    """Up to `wanted` covers under the `ceiling`. It searches again while most break further rows."""
    for _ in range(_SEARCHES):
        found = _search(np.maximum(price, _FREE), mix, start, ceiling, wanted, beam)
        short = mix.shortfall(found.counts)
        short[:, mix.rows] = 0
        meets = short.max(axis=1) <= TOLERANCE
        mix.rows.extend(np.unique(short[~meets].argmax(axis=1)).tolist())
        if 2 * meets.sum() >= len(meets):
            break
    return Covers(found.counts[meets], found.floor)


def _search(price: Floats, mix: Mix, start: Ints, ceiling: float, wanted: int, beam: int) -> Covers:
    gives, need, worth = mix.give[:, mix.rows], mix.need[mix.rows], mix.worth[mix.rows]
    is_limit = gives.min(axis=0) < 0
    least = np.where(is_limit, -np.inf, 0)
    excess = np.maximum(price - gives @ worth, 0)
    order = np.argsort(-price, kind="stable")
    order = order[excess[order] <= ceiling - mix.price]
    duals = _duals(worth)
    # By level and dual: the most worth for its price that a bin of this level or a later one gives.
    yields = np.maximum.accumulate((gives[order] @ duals / price[order, None])[::-1])[::-1]
    yields = np.vstack([yields, np.zeros(duals.shape[1])]).clip(_FREE)

    counts, spent, left = start[None], np.array([start @ price]), (need - start @ gives)[None]
    found, costs, dropped = [counts[:0]], np.zeros(0), np.inf
    for level, bin_ in enumerate(order.tolist()):
        checkpoint()
        give = gives[bin_]
        useful = np.ceil((left[:, give > 0] - TOLERANCE) / give[give > 0]).max(axis=1, initial=0)
        most = np.minimum(useful, (ceiling - spent) // price[bin_]).clip(0).astype(np.int64)
        parent = np.repeat(np.arange(len(spent)), most + 1)
        times = np.arange(len(parent)) - np.searchsorted(parent, parent)
        spent, left = (
            spent[parent] + times * price[bin_],
            np.maximum(left[parent] - times[:, None] * give, least),
        )
        estimate = spent + ((left - TOLERANCE) @ duals / yields[level + 1]).max(axis=1).clip(0)
        alive = np.flatnonzero((estimate < ceiling) & (left[:, is_limit] <= TOLERANCE).all(axis=1))
        alive = alive[np.argsort(estimate[alive], kind="stable")]
        dropped = min(dropped, estimate[alive[beam:]].min(initial=np.inf))
        alive = alive[:beam]
        counts, spent, left = counts[parent[alive]], spent[alive], left[alive]
        counts[:, bin_] += times[alive]
        if (done := (left <= TOLERANCE).all(axis=1)).any():
            found.append(counts[done])
            costs = np.append(costs, spent[done])
            ceiling = min(ceiling, np.sort(costs)[wanted - 1]) if len(costs) >= wanted else ceiling
            counts, spent, left = counts[~done], spent[~done], left[~done]
        if not len(spent):
            break
    cheapest = np.argsort(costs, kind="stable")[:wanted]
    return Covers(np.vstack(found)[cheapest], float(min(ceiling, dropped, costs.min(initial=np.inf))))


def _duals(worth: Floats) -> Floats:
    """By row and dual. Any weights that are not negative will do, once they are scaled to the prices."""
    noise = np.random.default_rng(0).exponential(size=(len(worth), _NEARBY))
    return np.column_stack([worth, worth[:, None] * noise, np.eye(len(worth))])
