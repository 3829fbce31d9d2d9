"""A first seating on nodes that are already chosen. It may overfill some, which swaps then put right."""

import numpy as np

from tonnage.decide.packing.copies import NOWHERE, Copies, Seating
from tonnage.decide.packing.problem import Packing, Problem
from tonnage.state.table import Ints


def by_patterns(problem: Problem, packing: Packing) -> Seating:
    """Each node gets the next run of each item's copies."""
    patterns = [pattern for pattern, times in packing for _ in range(times)]
    node, following = np.full(problem.count.sum(), NOWHERE), (problem.count.cumsum() - problem.count).tolist()
    for number, pattern in enumerate(patterns):
        for item, copies in zip(pattern.items, pattern.copies, strict=True):
            node[following[item] : following[item] + copies] = number
            following[item] += copies
    return Seating(np.array([pattern.bin for pattern in patterns], dtype=np.int64), node)


def by_room(problem: Problem, copies: Copies, counts: Ints, rng: np.random.Generator) -> list[Seating]:
    """For each cover, shares out the items by the room that the nodes have for them, the awkward first."""
    tries, nodes = len(counts), counts.sum(axis=1)
    real = np.arange(nodes.max()) < nodes[:, None]
    bins = np.zeros(real.shape, dtype=np.int64)
    bins[real] = np.repeat(np.tile(np.arange(counts.shape[1]), tries), counts.ravel())
    room, numbers = problem.capacity.T[:, bins], np.tile(np.arange(real.shape[1]), tries)
    node, ends = np.empty((tries, len(copies)), dtype=np.int64), problem.count.cumsum()
    blocked = np.zeros((*real.shape, len(ends)), dtype=np.bool_) if problem.conflict.any() else None
    places = counts.sum(axis=0) @ problem.most_copies()
    for item in np.argsort(places / problem.count**0.5, kind="stable").tolist():
        size, count = problem.size[item], int(problem.count[item])
        allowed = problem.allowed[bins, item] & real
        fit = (room[size > 0] // size[size > 0, None, None]).min(axis=0, initial=problem.per_bin[item])
        fit = fit.clip(0) * (allowed if blocked is None else allowed & ~blocked[:, :, item])
        lacking = (count - fit.sum(axis=1, keepdims=True)).clip(0)
        spare = (problem.per_bin[item] - fit) * allowed + 1e-9 * real
        edges = (fit + spare * lacking / spare.sum(axis=1, keepdims=True).clip(1e-9)).cumsum(axis=1)
        edges = np.floor(edges / edges[:, -1:] * count + rng.uniform(0.01, 0.99, (tries, 1)))
        taken = np.diff(edges, prepend=0).astype(np.int64)
        node[:, ends[item] - count : ends[item]] = np.repeat(numbers, taken.ravel()).reshape(tries, count)
        room -= size[:, None, None] * taken
        if blocked is not None:
            blocked[taken > 0] |= problem.conflict[item]
    return [Seating(bins[n, : nodes[n]], node[n]) for n in range(tries)]
