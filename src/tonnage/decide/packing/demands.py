"""What any set of bins must offer in all if it is to hold the copies.

A *measure* of size is one resource, or the lesser of two after scaling. The copies in a bin never measure
more in sum than the bin does. So for each measure and each group of items, the bins that are bought must give
what the group needs. The lesser of two resources is what shows that bins short of memory and bins short of
CPU do not add up to bins with enough of both.
"""

import itertools

import numpy as np
from msgspec import Struct

from tonnage.decide.packing.copies import Copies
from tonnage.decide.packing.highs import INFINITY, Program
from tonnage.decide.packing.problem import Floats, Problem
from tonnage.state.table import Ints, Mask

_RATIOS = np.linspace(0, 1, 9)  # Quantiles of the copies' ratios between two resources.
_ROWS_AT_ONCE, _ROUNDS = 4, 40
TOLERANCE = 1e-7
NEAR = 0.015  # Within this of what the demands cost, patterns are not worth their work.


class Mix(Struct, frozen=True):
    """The cheapest fractional numbers of bins. A row is a demand, or a limit negated."""

    bins: Floats
    give: Floats  # By bin and row.
    need: Floats
    worth: Floats  # By row: its dual. No bin gives more worth than its price.
    rows: list[int]  # The few that have been found to matter. Whoever finds another adds it.

    @property
    def price(self) -> float:
        return float(self.need @ self.worth)

    def shortfall(self, bins: Floats | Ints) -> Floats:
        short: Floats = (self.need - bins @ self.give) / np.maximum(np.abs(self.need), 1)
        return short


class Demands:
    """`problem` is restricted to the copies, and some bin can hold each of them."""

    def __init__(self, problem: Problem, copies: Copies) -> None:
        self._problem = problem
        self._rows: list[int] = []
        self._measures = _measures(copies.size)
        self._grain = np.maximum(np.gcd.reduce(copies.size.astype(np.int64), axis=0), 1)
        most, measured = problem.most_copies(), self._measured(copies.size)
        groups = _groups(problem, most > 0).astype(np.float64)
        largest = copies.by_item(np.maximum, measured)
        # By bin, group and measure.
        self._usable = ((most * largest.T[:, None]) @ groups.T).transpose(1, 2, 0)
        self._need = (groups @ copies.by_item(np.add, measured)).ravel()
        # Copies that are at least as large as an item are no more to a bin than that item's could be.
        larger = (problem.size[:, None] >= problem.size).all(axis=2)
        with np.errstate(divide="ignore", invalid="ignore"):
            fit = np.fmin.reduce(problem.capacity[:, None] // problem.size, axis=2, initial=np.inf)
        self._places = np.hstack([most, np.fmin(fit, most @ larger.astype(np.float64))])
        self._counts = np.concatenate([problem.count, problem.count @ larger])

    def mix(self, slack: float = 0) -> Mix | None:
        """Returns the cheapest mix with a share of each bin kept free, or None if the limits forbid it."""
        problem = self._problem
        grains = problem.capacity // self._grain
        room = self._measured((grains - np.floor(grains * slack)) * self._grain)
        measured = np.minimum(self._usable, room[:, None]).reshape(len(room), -1)
        give = np.hstack([measured, self._places, -problem.draws.T])
        need = np.concatenate([self._need, self._counts, -problem.limit])
        scale = np.abs(give).max(axis=0).clip(1)
        mix = Mix(np.zeros(len(room)), give / scale, need / scale, np.zeros(len(need)), self._rows)
        return mix if _cheapen(mix, problem.price) else None

    def _measured(self, size: Floats) -> Floats:
        """By row of `size`, and measure."""
        one, other, ratio = self._measures
        return np.minimum(size[:, one], size[:, other] * ratio)


def _measures(size: Floats) -> tuple[list[int], list[int], Floats]:
    """Each is the lesser of one resource and a multiple of another."""
    found = [(resource, resource, 1.0) for resource in range(size.shape[1])]
    common = np.flatnonzero((size > 0).mean(axis=0) > 0.5).tolist()
    for one, other in itertools.combinations(common, 2):
        both = size[(size[:, one] > 0) & (size[:, other] > 0)]
        ratios = np.quantile(both[:, one] / both[:, other], _RATIOS, method="nearest")
        found += [(one, other, ratio) for ratio in np.unique(ratios).tolist()]
    return [m[0] for m in found], [m[1] for m in found], np.array([m[2] for m in found])


def _groups(problem: Problem, fits: Mask) -> Mask:
    """By group and item: all items, those confined to some bins, those that need many bins, and both."""
    confined = (~fits).T.astype(np.float32) @ fits.astype(np.float32) == 0
    spread = np.ceil(problem.count / problem.per_bin)
    wider = spread >= spread[:, None]
    groups = np.vstack([np.ones_like(wider[:1]), confined, wider, confined & wider])
    return groups[list({row.tobytes(): at for at, row in enumerate(groups)}.values())]


def _cheapen(mix: Mix, price: Floats) -> bool:
    """Solves the dual, so that rows can be added as columns when they are found wanting."""
    program, rows, added = Program(np.full(len(price), -INFINITY), price), mix.rows, 0
    for _ in range(_ROUNDS):
        if new := rows[added:]:
            columns = [(range(len(price)), column) for column in mix.give[:, new].T.tolist()]
            program.add_columns((-mix.need[new]).tolist(), columns)
            worth, duals, _ = program.solve()
            if not program.is_solved:
                return False
            mix.worth[rows], mix.bins[:], added = worth.clip(0), (-duals).clip(0), len(rows)
        short = mix.shortfall(mix.bins).round(5)
        short[rows] = 0
        worst = np.unique(-short, return_index=True)[1][:_ROWS_AT_ONCE]  # Many rows say the same.
        rows += worst[short[worst] > 0].tolist()
        if len(rows) == added:
            break
    return True
