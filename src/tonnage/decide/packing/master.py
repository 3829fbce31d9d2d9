"""Column generation: the cheapest fractional mix of patterns, growing the set of patterns as it goes."""

from collections.abc import Iterable

import numpy as np

from tonnage.decide.packing.effort import Effort
from tonnage.decide.packing.highs import INFINITY, Entries, Program
from tonnage.decide.packing.knapsack import good_fills
from tonnage.decide.packing.problem import Floats, Packing, Pattern, Problem

_WORTH_ADDING = 1e-4  # A pattern must beat its price by this share.


class Master:
    """Rows: one per item, then one per limit. Columns: leaving each item out, then the patterns."""

    def __init__(self, problem: Problem, patterns: Iterable[Pattern], effort: Effort) -> None:
        self.problem, self.effort = problem, effort
        self.most = problem.most_copies()
        self.patterns: dict[Pattern, None] = {}
        self._items = len(problem.count)
        lower = np.concatenate([problem.count, np.full(len(problem.limit), -INFINITY)])
        self._program = Program(lower, np.concatenate([np.full(self._items, INFINITY), problem.limit]))
        self._program.add_columns(
            problem.skip_cost.tolist(), [([item], [1.0]) for item in range(self._items)]
        )
        self.add(patterns)
        self.solve()

    def add(self, patterns: Iterable[Pattern]) -> int:
        new = [pattern for pattern in dict.fromkeys(patterns) if pattern not in self.patterns]
        self.patterns.update(dict.fromkeys(new))
        self.effort.spend(30 * len(new))
        self._program.add_columns(
            [self.problem.cost(pattern) for pattern in new], [self._column(p) for p in new]
        )
        return len(new)

    def solve(self) -> None:
        values, duals, self.objective = self._program.solve()
        self.effort.spend(self._program.work)
        self.mix = values[self._items :]
        self.item_value = np.maximum(duals[: self._items], 0)
        self.limit_value = np.maximum(-duals[self._items :], 0)

    @property
    def bin_cost(self) -> Floats:
        """Prices, with what the limits that a bin draws on are worth."""
        return self.problem.price + self.limit_value @ self.problem.draws

    def improve(self, rounds: int, *, patience: int, gain: float, reserve: float = 0) -> None:
        """Adds patterns until `patience` rounds in a row have each saved less than the share `gain`.

        It stops early rather than spend the last `reserve` of the effort.
        """
        idle = 0
        for _ in range(rounds):
            if self.effort.left <= reserve:
                return
            before, cost = self.objective, self.bin_cost
            value = self.item_value - self.problem.penalty
            fills = good_fills(
                self.problem, value, self.most, [pattern for pattern, _ in self.used()], self.effort
            )
            if self.add(fill for fill, worth in fills if worth > cost[fill.bin] * (1 + _WORTH_ADDING)):
                self.solve()
            # Skipped items would swamp the objective, so gains are judged against what the bins cost.
            spent = sum(
                cost[p.bin] * share for p, share in zip(self.patterns, self.mix, strict=True) if share
            )
            idle = idle + 1 if before - self.objective <= gain * spent else 0
            if idle >= patience:
                return

    def used(self) -> list[tuple[Pattern, float]]:
        return [(p, float(share)) for p, share in zip(self.patterns, self.mix, strict=True) if share > 1e-6]

    def solve_whole(self, most_nodes: int) -> tuple[Packing, float]:
        """A whole mix of the patterns at hand, perhaps with copies to spare, and a floor under all such."""
        values, floor = self._program.solve_whole(gap=1e-6, most_nodes=most_nodes)
        times = [] if values is None else values[self._items :].astype(int).tolist()
        return [(pattern, n) for pattern, n in zip(self.patterns, times, strict=False) if n], floor

    def _column(self, pattern: Pattern) -> Entries:
        draws = self.problem.draws[:, pattern.bin]
        limits = np.flatnonzero(draws)
        return [*pattern.items, *(self._items + limits).tolist()], [
            *pattern.copies,
            *draws[limits].tolist(),
        ]


def single_item_patterns(problem: Problem) -> list[Pattern]:
    """For each item, the bin that holds it at the least cost per copy: enough to start from."""
    most = problem.most_copies()
    each = np.where(most > 0, problem.price[:, None] / np.maximum(most, 1) + problem.penalty, np.inf)
    return [
        Pattern(int(bin_), (item,), (int(most[bin_, item]),))
        for item, bin_ in enumerate(each.argmin(axis=0))
        if most[bin_, item]
    ]
