"""A price that no packing of all the items can beat.

Farley's bound: give each item any non-negative value. If no way of filling any bin is worth more than `r`
times the bin's price, every packing costs at least the items' total value over `r`. The values come from
column generation, but its objective is no bound, as it has seen only some patterns; the proof is the
knapsack ceiling for each bin. Budgets enter through their duals, as in a Lagrangian relaxation.

Where every pattern can be listed, the integer program's own floor is a bound, and a tighter one.
"""

import numpy as np

from tonnage.decide.packing.effort import Effort
from tonnage.decide.packing.highs import INFINITY, Program
from tonnage.decide.packing.knapsack import all_fills, best_fill
from tonnage.decide.packing.master import Master, single_item_patterns
from tonnage.decide.packing.problem import Pattern, Problem
from tonnage.decide.packing.start import greedy_packing
from tonnage.state.table import Mask

_EFFORT, _PER_PROOF = 3e6, 25_000
_PROOFS = 4
_CLOSE_ENOUGH = 0.004
_SOLVER_SLACK = 1e-6  # HiGHS proves its ceilings to about a tenth of this.


def lower_bound(problem: Problem) -> float:
    if not len(problem.price):
        return 0.0
    effort = Effort(_EFFORT)
    if (every := all_fills(problem, problem.most_copies())) is not None:
        return max(Master(problem, every, effort).solve_whole(100)[1], 0) / (1 + _SOLVER_SLACK)
    start = greedy_packing(problem, Effort(_EFFORT))
    master = Master(problem, [*single_item_patterns(problem), *(pattern for pattern, _ in start)], effort)
    # Whatever else is bought, some bin holds the item that is dearest to house.
    housing = np.where(master.most > 0, problem.price[:, None], np.inf).min(axis=0)
    bound = max(float(housing[np.isfinite(housing)].max(initial=0)), _fluid(problem, master.most > 0))
    for _ in range(_PROOFS):
        master.improve(60, patience=4, gain=1e-5, reserve=_EFFORT / 2)
        if bound >= master.objective * (1 - _CLOSE_ENOUGH):
            break
        proven, patterns = _farley(master)
        bound = max(bound, proven)
        if effort.spent or bound >= master.objective * (1 - _CLOSE_ENOUGH) or not master.add(patterns):
            break
        master.solve()
    return bound


def _fluid(problem: Problem, holds: Mask) -> float:
    """The price if items could be cut at will. With many small items it is nearly tight."""
    demand = (problem.count * holds.any(axis=0)) @ problem.size
    needed = demand > 0
    if not needed.any():
        return 0.0
    program = Program(np.ones(np.count_nonzero(needed)), np.full(np.count_nonzero(needed), INFINITY))
    shares = (problem.capacity[:, needed] / demand[needed]).tolist()
    program.add_columns(problem.price.tolist(), [(range(len(share)), share) for share in shares])
    return program.solve()[2] / (1 + _SOLVER_SLACK)


def _farley(master: Master) -> tuple[float, list[Pattern]]:
    problem, cost = master.problem, master.bin_cost
    value = np.where(
        (master.most[cost <= 0] > 0).any(axis=0), 0, master.item_value
    )  # A free bin holds these.
    ratio, patterns = 1.0, []
    for bin_ in np.flatnonzero(cost > 0).tolist():
        # Out of effort, a bin's relaxed ceiling must do.
        enough = np.inf if master.effort.spent else ratio
        pattern, ceiling = best_fill(problem, bin_, value / cost[bin_], master.most[bin_], enough)
        master.effort.spend(_PER_PROOF if pattern else 0)
        ratio = max(ratio, ceiling)
        patterns += [pattern] if pattern else []
    worth = float(value @ problem.count) / (ratio * (1 + _SOLVER_SLACK))
    return worth - float(master.budget_value @ problem.budget), patterns
