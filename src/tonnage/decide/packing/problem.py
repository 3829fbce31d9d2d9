"""Items to pack, bins to buy, and the patterns that say which items share a bin."""

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from tonnage.state.table import Ints, Mask

Floats = NDArray[np.float64]  # Whole numbers below 2**53 are exact in it, and sizes are such numbers.


class Pattern(Struct, frozen=True, cache_hash=True):
    bin: int
    items: tuple[int, ...]
    copies: tuple[int, ...]


Packing = list[tuple[Pattern, int]]  # Each pattern with the number of bins filled that way.


class Problem(Struct, frozen=True, kw_only=True):
    size: Floats  # By item and resource.
    count: Ints  # By item.
    per_bin: Ints  # By item: the most copies that one bin may hold.
    conflict: Mask  # By item and item: they may not share a bin. False on the diagonal.
    capacity: Floats  # By bin and resource.
    price: Floats  # By bin.
    allowed: Mask  # By bin and item.
    penalty: Floats  # By bin and item: added to the price for each copy.
    draws: Floats  # By limit and bin.
    limit: Floats
    skip_cost: Floats  # By item: the price of leaving one copy out.

    def cost(self, pattern: Pattern) -> float:
        return float(
            self.price[pattern.bin] + self.penalty[pattern.bin, list(pattern.items)] @ pattern.copies
        )

    def total(self, packing: Packing) -> float:
        left_out = self.without(packing).count
        return sum(self.cost(pattern) * times for pattern, times in packing) + float(
            self.skip_cost @ left_out
        )

    def without(self, packing: Packing) -> "Problem":
        """What remains once these bins are bought."""
        count, limit = self.count.copy(), self.limit.copy()
        for pattern, times in packing:
            count[list(pattern.items)] -= np.array(pattern.copies) * times
            limit -= self.draws[:, pattern.bin] * times
        return structs.replace(self, count=count, limit=limit)

    def only(self, items: Ints) -> "Problem":
        by_item = {name: getattr(self, name)[items] for name in ("size", "count", "per_bin", "skip_cost")}
        by_bin = {"allowed": self.allowed[:, items], "penalty": self.penalty[:, items]}
        return structs.replace(self, conflict=self.conflict[np.ix_(items, items)], **by_item, **by_bin)

    def affordable(self) -> Mask:
        return (self.draws <= self.limit[:, None]).all(axis=0)  # type: ignore[return-value]

    def most_copies(self) -> Ints:
        """By bin and item, how many copies the bin could take if it held nothing else."""
        most = np.minimum(self.count, self.per_bin) * (self.allowed & self.affordable()[:, None])
        for need, room in zip(self.size.T, self.capacity.T, strict=True):
            used = need > 0
            most[:, used] = np.minimum(most[:, used], room[:, None] // need[used])
        return most

    def take(self, wanted: Packing) -> Packing:
        """As much of `wanted` as there are copies for, within the limits."""
        problem = self
        taken: Packing = []
        for pattern, times in wanted:
            while times and (fitted := problem.trimmed(pattern)):
                draws = problem.draws[:, fitted.bin]
                limits = [
                    problem.count[list(fitted.items)] // fitted.copies,
                    problem.limit[draws > 0] // draws[draws > 0],
                ]
                repeats = int(min(times, *np.concatenate(limits)))
                taken.append((fitted, repeats))
                problem, times = problem.without(taken[-1:]), times - repeats
        return taken

    def trimmed(self, pattern: Pattern) -> Pattern | None:
        """The pattern without copies that are not wanted, moved to a cheaper bin if one now holds it."""
        items = np.array(pattern.items)
        copies = np.minimum(pattern.copies, self.count[items])
        items, copies = items[copies > 0], copies[copies > 0]
        holds = (self.capacity >= copies @ self.size[items]).all(axis=1) & self.allowed[:, items].all(axis=1)
        if len(self.limit):
            holds &= self.affordable() & (
                holds[pattern.bin] & (self.draws <= self.draws[:, [pattern.bin]]).all(axis=0)
            )
        if not len(items) or not holds.any():
            return None
        costs = np.where(holds, self.price + self.penalty[:, items] @ copies, np.inf)
        return Pattern(int(costs.argmin()), tuple(items.tolist()), tuple(copies.tolist()))
