"""The copies of the items one by one, as they really are, and the node that each of them gets.

Copies of one item obey the same rules, but may differ in size, and may come from several families.
"""

import numpy as np
from msgspec import Struct, structs

from tonnage.decide.packing.problem import Floats, Problem
from tonnage.state.table import Ints, Mask

NOWHERE = -1


class Copies(Struct, frozen=True):
    """Sorted by item. Within an item the families take turns."""

    item: Ints
    size: Floats  # By copy and resource.
    family: Ints
    per_bin: Ints  # The most copies of its family that one bin may hold.

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, chosen: Ints | Mask) -> "Copies":
        return Copies(self.item[chosen], self.size[chosen], self.family[chosen], self.per_bin[chosen])

    def by_item(self, how: np.ufunc, values: Floats) -> Floats:
        """Reduces values by copy to values by item, for the items that have copies."""
        reduced: Floats = how.reduceat(values, np.flatnonzero(np.diff(self.item, prepend=-1)))
        return reduced


class Seating(Struct, frozen=True):
    """Which bins are bought, as nodes, and which node each copy is on."""

    bins: Ints  # By node.
    node: Ints  # By copy, or NOWHERE.

    @classmethod
    def empty(cls, copies: int) -> "Seating":
        return cls(np.zeros(0, dtype=np.int64), np.full(copies, NOWHERE))

    def only(self, nodes: Mask) -> "Seating":
        """Keeps only these nodes. The copies on the others lose their places."""
        numbers = np.append(np.where(nodes, nodes.cumsum() - 1, NOWHERE), NOWHERE)
        return Seating(self.bins[nodes], numbers[self.node])

    def plus(self, copies: Ints, theirs: "Seating") -> "Seating":
        node = self.node.copy()
        node[copies] = np.where(theirs.node == NOWHERE, NOWHERE, theirs.node + len(self.bins))
        return Seating(np.concatenate([self.bins, theirs.bins]), node)

    def summed(self, values: Floats) -> Floats:
        """By node, from values by copy."""
        totals = np.zeros((len(self.bins) + 1, *values.shape[1:]))
        np.add.at(totals, self.node, values)
        return totals[:-1]

    def total(self, problem: Problem, copies: Copies) -> float:
        seated = self.node != NOWHERE
        penalties = problem.penalty[self.bins[self.node[seated]], copies.item[seated]]
        skipped = problem.skip_cost[copies.item[~seated]]
        return float(problem.price[self.bins].sum() + penalties.sum() + skipped.sum())

    def limit_left(self, problem: Problem) -> Floats:
        left: Floats = problem.limit - problem.draws[:, self.bins].sum(axis=1)
        return left


def summary(copies: Copies) -> tuple[Floats, Ints, Ints]:
    """By item: the size of its smallest copy, its count, and the most copies that one bin may hold."""
    _, first, members = np.unique(copies.family, return_index=True, return_counts=True)
    per_bin = np.bincount(copies.item[first], np.minimum(members, copies.per_bin[first]))
    return copies.by_item(np.minimum, copies.size), np.bincount(copies.item), per_bin.astype(np.int64)


def restricted(problem: Problem, copies: Copies) -> tuple[Problem, Copies]:
    """The problem of just these copies, with each item as small as its smallest. So it is a relaxation."""
    items, item = np.unique(copies.item, return_inverse=True)
    copies = structs.replace(copies, item=item)
    size, count, per_bin = summary(copies)
    return structs.replace(problem.only(items), size=size, count=count, per_bin=per_bin), copies


def averaged(problem: Problem, copies: Copies) -> Problem:
    """Returns the problem with items at their mean size. A packing of it nearly holds the copies."""
    return structs.replace(
        problem, size=np.ceil(copies.by_item(np.add, copies.size) / problem.count[:, None])
    )


def rounded_up(problem: Problem, copies: Copies) -> Problem:
    """Returns the problem with items at their largest size. Any packing of it holds the copies."""
    members = np.bincount(copies.family)[copies.family]
    caps = np.where(members > copies.per_bin, copies.per_bin, len(copies)).astype(np.float64)
    per_bin = np.minimum(problem.per_bin, copies.by_item(np.minimum, caps).astype(np.int64))
    return structs.replace(problem, size=copies.by_item(np.maximum, copies.size), per_bin=per_bin)


def reduced(problem: Problem, copies: Copies) -> tuple[Problem, Copies, Ints]:
    """Drops bins that another beats in every way, and resources that never run out. Names the bins kept."""
    problem, copies = restricted(problem, copies)
    most, largest = problem.most_copies(), copies.by_item(np.maximum, copies.size)
    allowed = most > 0
    capacity = np.minimum(problem.capacity, most @ largest)  # Room that cannot be used is no advantage.
    order = np.lexsort((-capacity.sum(axis=1), problem.price))
    candidates = order[allowed[order].any(axis=1)]
    packed = np.packbits(allowed, axis=1)
    kept = []
    while len(candidates):
        best, rest = candidates[0], candidates[1:]
        kept.append(best)
        beaten = (capacity[rest] <= problem.capacity[best]).all(axis=1)
        beaten &= ~(packed[rest] & ~packed[best]).any(axis=1)
        beaten &= (problem.draws[:, rest] >= problem.draws[:, [best]]).all(axis=0)
        if problem.penalty[best].any():
            others = rest[beaten]
            beaten[beaten] = ((problem.penalty[others] >= problem.penalty[best]) | ~allowed[others]).all(
                axis=1
            )
        candidates = rest[~beaten]
    bins = np.array(kept, dtype=np.int64)
    wanted = np.minimum(problem.count, problem.per_bin) * allowed[bins]
    scarce = _scarce_resources(problem.size, largest, problem.capacity[bins], wanted)
    smaller = structs.replace(
        problem,
        size=problem.size[:, scarce],
        capacity=problem.capacity[bins][:, scarce],
        price=problem.price[bins],
        allowed=allowed[bins],
        penalty=problem.penalty[bins],
        draws=problem.draws[:, bins],
    )
    return smaller, structs.replace(copies, size=copies.size[:, scarce]), bins


def _scarce_resources(smallest: Floats, largest: Floats, capacity: Floats, wanted: Ints) -> Mask:
    """Marks the resources that can run out: not those that all copies fit in, or that never run out first."""

    def shares(size: Floats, resource: int) -> Floats:
        return np.where(wanted > 0, size[:, resource] / np.maximum(capacity[:, [resource]], 1), 0)

    scarce: Mask = np.logical_or.reduce(wanted @ largest > capacity)
    for resource in np.flatnonzero(scarce).tolist():
        own, others = shares(largest, resource), np.flatnonzero(scarce).tolist()
        scarce[resource] = not any((shares(smallest, r) >= own).all() for r in others if r != resource)
    return scarce
