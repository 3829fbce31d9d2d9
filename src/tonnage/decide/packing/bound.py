"""A price that no packing of all the items can beat.

The first is the price of the cheapest bins that meet the items' demands in sum. If no known packing is near
it, Farley's bound follows.

Give each item any non-negative value. If no way of filling any bin is worth more than `r` times the bin's
price, every packing costs at least the items' total value over `r`. The values come from column generation,
but its objective is no bound, as it has seen only some patterns; the proof is the knapsack ceiling for each
bin. Limits enter through their duals, as in a Lagrangian relaxation.

Where every pattern can be listed, the integer program's own floor is a bound, and a tighter one.
"""

import numpy as np

from tonnage.decide.packing.copies import Copies, reduced, restricted
from tonnage.decide.packing.covers import covers
from tonnage.decide.packing.demands import NEAR, Demands
from tonnage.decide.packing.effort import Effort
from tonnage.decide.packing.knapsack import all_fills, best_fill
from tonnage.decide.packing.master import Master, single_item_patterns
from tonnage.decide.packing.problem import Pattern, Problem
from tonnage.decide.packing.start import greedy_packing

_PER_COPY, _LEAST_EFFORT, _EFFORT, _PER_PROOF = 1000, 1e6, 2e6, 25_000
_FEW_NODES, _BEAM = 40, 1000
_PROOFS = 4
_CLOSE_ENOUGH = 0.004
_SOLVER_SLACK = 1e-6  # HiGHS proves its ceilings to about a tenth of this.


def lower_bound(problem: Problem, copies: Copies, known: float) -> float:
    """Returns a lower bound on the price, stopping once it is close to `known`, some packing's price."""
    problem, copies, _ = reduced(problem, copies)
    if not len(problem.price):
        return 0.0
    problem, copies = restricted(problem, copies[problem.allowed.sum(axis=0)[copies.item] > 0])
    bound = _by_demands(problem, copies, known)
    if bound >= known * (1 - _SOLVER_SLACK):
        return bound
    effort = Effort(float(np.clip(_PER_COPY * len(copies), _LEAST_EFFORT, _EFFORT)))
    if (every := all_fills(problem, problem.most_copies())) is not None:
        return max(bound, Master(problem, every, effort).solve_whole(100)[1] / (1 + _SOLVER_SLACK))
    return bound if bound >= known * (1 - NEAR) else _by_patterns(problem, bound, effort)


def _by_demands(problem: Problem, copies: Copies, known: float) -> float:
    if (mix := Demands(problem, copies).mix()) is None:
        return 0.0
    bound = mix.price / (1 + _SOLVER_SLACK)
    if mix.bins.sum() > _FEW_NODES:
        return bound
    none = np.zeros(len(problem.price), dtype=np.int64)
    return max(bound, covers(problem.price, mix, none, known, wanted=1, beam=_BEAM).floor)


def _by_patterns(problem: Problem, bound: float, effort: Effort) -> float:
    start = greedy_packing(problem, Effort(_EFFORT))
    if problem.total(start) * (1 - _CLOSE_ENOUGH) <= bound:
        return bound
    master = Master(problem, [*single_item_patterns(problem), *(pattern for pattern, _ in start)], effort)
    reserve = effort.left / 2
    for _ in range(_PROOFS):
        master.improve(60, patience=4, gain=1e-5, reserve=reserve)
        if bound >= master.objective * (1 - _CLOSE_ENOUGH):
            break
        proven, patterns = _farley(master)
        bound = max(bound, proven)
        if effort.spent or bound >= master.objective * (1 - _CLOSE_ENOUGH) or not master.add(patterns):
            break
        master.solve()
    return bound


def _farley(master: Master) -> tuple[float, list[Pattern]]:
    problem, cost = master.problem, master.bin_cost
    has_free_bin = (master.most[cost <= 0] > 0).any(axis=0)
    value = np.where(has_free_bin, 0, master.item_value)
    ratio, patterns = 1.0, []
    for bin_ in np.flatnonzero(cost > 0).tolist():
        # Out of effort, a bin's relaxed ceiling must do.
        enough = np.inf if master.effort.spent else ratio
        pattern, ceiling = best_fill(problem, bin_, value / cost[bin_], master.most[bin_], enough)
        master.effort.spend(_PER_PROOF if pattern else 0)
        ratio = max(ratio, ceiling)
        patterns += [pattern] if pattern else []
    worth = float(value @ problem.count) / (ratio * (1 + _SOLVER_SLACK))
    return worth - float(master.limit_value @ problem.limit), patterns
