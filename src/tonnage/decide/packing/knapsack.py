"""The most valuable way to fill one bin: quickly for all bins at once, or with proof for one."""

import numpy as np

from tonnage.decide.packing.highs import INFINITY, Entries, Program
from tonnage.decide.packing.problem import Floats, Pattern, Problem
from tonnage.state.table import Ints

_TINY = 1e-9


def good_fills(
    problem: Problem, value: Floats, most: Ints, tries: int, rng: np.random.Generator
) -> list[tuple[Pattern, float]]:
    """Several greedy fills of every bin, each with its value. `value` and `most` are by bin and item.

    All fills advance together as rows of one array. Each takes the item with the most value per share of the
    room that is left, with its own weighting of the resources and its own noise. At every step it also
    notes what finishing with one kind of item would give, which finds the tight fits that greed misses.
    """
    useful = (value > _TINY) & (most > 0)
    bins = np.repeat(np.flatnonzero(useful.any(axis=1)), tries)
    if not len(bins):
        return []
    items = np.argsort(~useful, axis=1, kind="stable")[:, : useful.sum(axis=1).max()][bins]
    worth = np.take_along_axis(value[bins], items, axis=1)
    wanted = np.take_along_axis((most * useful)[bins], items, axis=1).astype(np.float64)
    size = problem.size.T[:, items]  # By resource, fill and item.
    room = problem.capacity.T[:, bins]
    emphasis = rng.exponential(size=room.shape)
    appeal = worth * (1 + rng.random(worth.shape) * rng.choice([0.0, 0.03, 0.1, 0.3], size=(len(bins), 1)))
    has_conflicts = problem.conflict.any()

    fills = np.arange(len(bins))
    taken, best_taken = np.zeros_like(wanted), np.zeros_like(wanted)
    total, best_total = np.zeros(len(bins)), np.zeros(len(bins))
    while len(fills):
        with np.errstate(divide="ignore", invalid="ignore"):
            fit = np.fmin(wanted, np.floor(np.fmin.reduce(room[:, :, None] / size, axis=0, initial=np.inf)))
        rows = np.arange(len(fills))
        last = (fit * worth).argmax(axis=1)
        finished = total + (fit * worth)[rows, last]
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
    return _best_of_each_bin(bins, items, best_taken, best_total, tries)


def _best_of_each_bin(
    bins: Ints, items: Ints, taken: Floats, total: Floats, tries: int
) -> list[tuple[Pattern, float]]:
    ranked = np.argsort(-total.reshape(-1, tries), axis=1, kind="stable")[:, :2]
    fills = (ranked + np.arange(0, len(bins), tries)[:, None]).ravel()
    return [(_pattern(int(bins[fill]), items[fill], taken[fill]), float(total[fill])) for fill in fills]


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
