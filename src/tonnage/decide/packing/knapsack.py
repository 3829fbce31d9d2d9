"""The most valuable way to fill one bin: quickly for all bins at once, or with proof for one."""

from collections.abc import Sequence

import numpy as np

from tonnage.decide.packing.effort import Effort
from tonnage.decide.packing.highs import INFINITY, Entries, Program
from tonnage.decide.packing.problem import Floats, Pattern, Problem
from tonnage.state.table import Ints

_TINY = 1e-9
_FILLS_TRIED, _FILLS_LISTED = 100_000, 1500
_CELLS = 60_000  # Fills times items: how wide one round may be.


def good_fills(
    problem: Problem, value: Floats, most: Ints, near: Sequence[Pattern], effort: Effort
) -> list[tuple[Pattern, float]]:
    """Good fills and their values: of every bin from empty, and of the `near` patterns thinned out.

    `value` and `most` are by bin and item. All fills advance together as rows of one array. Each takes the
    item with the most value per share of the room that is left, with its own weighting of the resources and
    its own noise. At every step it also tries finishing with one kind of item, which finds the tight fits
    that greed misses.
    """
    rng, useful = effort.rng, (value > _TINY) & (most > 0)
    width = int(useful.sum(axis=1).max(initial=0))
    starts = [*(Pattern(int(bin_), (), ()) for bin_ in np.flatnonzero(useful.any(axis=1))), *near]
    if not width:
        return []
    depth = max(1.0, float(np.mean([len(pattern.items) for pattern in near] or [0])) / 4)
    tries = int(np.clip(_CELLS / (len(starts) * width * depth), 2, 16))
    bins = np.repeat([start.bin for start in starts], tries)
    items = np.argsort(~useful, axis=1, kind="stable")[:, :width][bins]
    taken = np.take_along_axis(_thinned(starts, tries, len(problem.count), rng) * useful[bins], items, axis=1)
    worth = np.take_along_axis(value[bins], items, axis=1)
    wanted = np.take_along_axis((most * useful)[bins], items, axis=1) - taken
    has_conflicts = problem.conflict.any()
    for fill, item in np.argwhere(taken).tolist() if has_conflicts else ():
        wanted[fill, problem.conflict[items[fill, item], items[fill]]] = 0
    size = problem.size.T[:, items]  # By resource, fill and item.
    room = problem.capacity.T[:, bins] - np.einsum("rfi,fi->rf", size, taken)
    emphasis = rng.exponential(size=room.shape)
    appeal = worth * (1 + rng.random(worth.shape) * rng.choice([0.0, 0.1, 0.3, 1.0], size=(len(bins), 1)))

    fills, total = np.arange(len(bins)), (taken * worth).sum(axis=1)
    best_taken, best_total = taken.copy(), total.copy()
    while len(fills):
        effort.spend(120 + wanted.size * (1 + len(size)) / 100)
        with np.errstate(divide="ignore", invalid="ignore"):
            fit = np.fmin(wanted, np.floor(np.fmin.reduce(room[:, :, None] / size, axis=0, initial=np.inf)))
        rows = np.arange(len(fills))
        last = (fit * worth).argmax(axis=1)
        finished = total + fit[rows, last] * worth[rows, last]
        better = finished > best_total[fills] + _TINY
        best_total[fills[better]] = finished[better]
        best_taken[fills[better]] = taken[better]
        best_taken[fills[better], last[better]] += fit[rows, last][better]

        share = np.einsum("rfi,rf->fi", size, emphasis / np.maximum(room, 1)) + _TINY
        pick = np.where(fit > 0, appeal / share, -1).argmax(axis=1)
        copies = np.ceil(fit[rows, pick] * rng.uniform(0.05, 0.6, len(fills)))
        taken[rows, pick] += copies
        wanted[rows, pick] -= copies
        total += copies * worth[rows, pick]
        room = room - size[:, rows, pick] * copies
        if has_conflicts:
            wanted[problem.conflict[items[fills, pick][:, None], items[fills]]] = 0
        if not (going := copies > 0).all():
            fills, taken, wanted, total = fills[going], taken[going], wanted[going], total[going]
            worth, appeal = worth[going], appeal[going]
            size, room, emphasis = size[:, going], room[:, going], emphasis[:, going]
    winners = best_total.reshape(-1, tries).argmax(axis=1) + np.arange(0, len(bins), tries)
    return [(_pattern(int(bins[n]), items[n], best_taken[n]), float(best_total[n])) for n in winners]


def _thinned(starts: Sequence[Pattern], tries: int, items: int, rng: np.random.Generator) -> Floats:
    """Each pattern `tries` times over, with about two of its copies gone each time."""
    copies = np.zeros((len(starts), items), dtype=np.int64)
    for row, start in zip(copies, starts, strict=True):
        row[list(start.items)] = start.copies
    copies = np.repeat(copies, tries, axis=0)
    gone = np.clip(2 / np.maximum(copies.sum(axis=1, keepdims=True), 1), 0.1, 0.5)
    return (copies - rng.binomial(copies, gone)).astype(np.float64)


def all_fills(problem: Problem, most: Ints) -> list[Pattern] | None:
    """Every fill that has no room for one more copy, or None if there are too many to list."""
    patterns: list[Pattern] = []
    work = 0
    for bin_, capacity in enumerate(problem.capacity):
        items = np.flatnonzero(most[bin_])
        size, conflict = problem.size[items], problem.conflict[np.ix_(items, items)]
        fills = np.zeros((1, len(items)))
        for place, item in enumerate(items):
            choices = int(most[bin_, item]) + 1
            if (work := work + len(fills) * choices) > _FILLS_TRIED:
                return None
            fills = np.repeat(fills, choices, axis=0)
            fills[:, place] = np.arange(len(fills)) % choices
            clashes = (fills[:, place] > 0) & (fills @ conflict[place] > 0)
            fills = fills[(fills @ size <= capacity).all(axis=1) & ~clashes]
        has_room = (size <= (capacity - fills @ size)[:, None]).all(axis=2)
        could_grow = has_room & (fills < most[bin_, items]) & (fills @ conflict == 0)
        patterns += (_pattern(bin_, items, fill) for fill in fills[~could_grow.any(axis=1)] if fill.any())
        if len(patterns) > _FILLS_LISTED:
            return None
    return patterns


def _pattern(bin_: int, items: Ints, copies: Floats) -> Pattern:
    return Pattern(bin_, tuple(items[copies > 0].tolist()), tuple(copies[copies > 0].astype(int).tolist()))


def best_fill(
    problem: Problem, bin_: int, value: Floats, most: Ints, enough: float
) -> tuple[Pattern | None, float]:
    """A good fill of one bin, and a value that no fill exceeds. Stops early if that is at most `enough`."""
    items = np.flatnonzero((value > _TINY) & (most > 0))
    if not len(items):
        return None, 0.0
    program = _knapsack(problem, bin_, items, value[items], most[items])
    if (relaxed := -program.solve()[2]) <= enough:
        return None, relaxed
    copies, floor = program.solve_whole(gap=0.002, most_nodes=300)
    ceiling = min(relaxed, -floor)
    if copies is None or not (copies := copies[: len(items)]).any():
        return None, ceiling
    holds = (copies @ problem.size[items] <= problem.capacity[bin_]).all()  # HiGHS allows a hair too much.
    return _pattern(bin_, items, copies) if holds else None, ceiling


def _knapsack(problem: Problem, bin_: int, items: Ints, value: Floats, most: Ints) -> Program:
    """Rows: one per resource; one per item with conflicts, tying it to its switch; one per conflict."""
    shares = problem.size[items] / np.maximum(problem.capacity[bin_], 1)
    resources = shares.shape[1]
    pairs = np.argwhere(np.triu(problem.conflict[np.ix_(items, items)]))
    switch_row = {int(item): resources + place for place, item in enumerate(np.unique(pairs))}
    first_pair_row = resources + len(switch_row)
    upper = np.concatenate([np.ones(resources), np.zeros(len(switch_row)), np.ones(len(pairs))])
    program = Program(np.full(len(upper), -INFINITY), upper)
    columns: list[Entries] = []
    for item, share in enumerate(shares.tolist()):
        tie = [switch_row[item]] if item in switch_row else []
        columns.append(([*range(resources), *tie], [*share, *[1.0] * len(tie)]))
    program.add_columns((-value).tolist(), columns, most.astype(np.float64))
    switches: list[Entries] = []
    for item, row in switch_row.items():
        rows = (first_pair_row + np.flatnonzero((pairs == item).any(axis=1))).tolist()
        switches.append(([row, *rows], [-float(most[item]), *[1.0] * len(rows)]))
    program.add_columns([0.0] * len(switches), switches, np.ones(len(switches)))
    return program
