"""Whole bins from the fractional mix: dive, then repack the bins that waste most.

A problem small enough to list every pattern is solved outright. When the work budget runs out, the
rest is packed greedily.
"""

from collections.abc import Iterable

import numpy as np

from tonnage.decide.packing.effort import Effort
from tonnage.decide.packing.knapsack import all_fills
from tonnage.decide.packing.master import Master, single_item_patterns
from tonnage.decide.packing.problem import Floats, Packing, Pattern, Problem
from tonnage.decide.packing.start import greedy_packing

_PER_COPY, _LEAST_EFFORT, _EFFORT = 1000, 1e5, 1.5e6
_FIRST_ROUNDS = 60
_DIVE_ROUNDS = 4
_FEW_BINS = 6
_GOOD_ENOUGH = 1.01  # Of the fractional price.


def solve_outright(problem: Problem) -> Packing | None:
    """The best packing, if there are few enough patterns to list."""
    if problem.penalty.any() or (every := all_fills(problem, problem.most_copies())) is None:
        return None
    return problem.take(Master(problem, every, Effort(0)).solve_whole(100)[0])


def solve(problem: Problem, to_beat: float, *, quick: bool = False) -> Packing:
    """Packs each copy at most once, within the limits. `quick` takes a fraction of the work."""
    units = float(np.clip(_PER_COPY * problem.count.sum(), _LEAST_EFFORT, _EFFORT)) / (4 if quick else 1)
    effort = Effort(units)
    first = greedy_packing(problem, Effort(_EFFORT))
    root = Master(problem, [*single_item_patterns(problem), *(pattern for pattern, _ in first)], effort)
    root.improve(_FIRST_ROUNDS, patience=3, gain=1e-4, reserve=units / 2)
    if root.objective >= to_beat:
        return first
    known = dict(root.patterns)
    best = min(_dive(root, known), first, key=problem.total)
    if quick or effort.spent or problem.total(best) <= root.objective * _GOOD_ENOUGH:
        return best
    kept = _without_wasteful(problem, best, root, _FEW_BINS, effort.rng)
    repacked = kept + _dive(_priced(problem.without(kept), known, effort), known)
    return min(best, repacked, key=problem.total)


def _dive(master: Master, known: dict[Pattern, None]) -> Packing:
    """Buys the whole part of the mix, or else its likeliest patterns, and prices what remains afresh."""
    effort = master.effort
    bought: Packing = []
    while used := sorted(master.used(), key=lambda entry: -entry[1]):
        bins_left = sum(share for _, share in used)
        step = [(pattern, int(share + 1e-6)) for pattern, share in used if share > 1 - 1e-6]
        step = step or _likeliest(master.problem, used, int(bins_left // 5) + 1)
        if not (taken := master.problem.take(step)):
            break
        bought += taken
        rest = master.problem.without(taken)
        if effort.spent or not rest.count.any():
            bought += greedy_packing(rest, effort)
            break
        master = _priced(rest, known, effort, (pattern for pattern, _ in used))
    return bought


def _priced(
    problem: Problem, known: dict[Pattern, None], effort: Effort, start: Iterable[Pattern] = ()
) -> Master:
    count, affordable = problem.count.tolist(), problem.affordable()
    still_whole = (
        p
        for p in known
        if affordable[p.bin] and all(count[i] >= n for i, n in zip(p.items, p.copies, strict=True))
    )
    effort.spend(2 * len(known))
    master = Master(problem, [*single_item_patterns(problem), *_fitted(problem, start), *still_whole], effort)
    master.improve(_DIVE_ROUNDS, patience=1, gain=1e-3)
    known.update(master.patterns)
    return master


def _fitted(problem: Problem, patterns: Iterable[Pattern]) -> list[Pattern]:
    count = problem.count.tolist()
    relevant = (pattern for pattern in patterns if any(count[item] for item in pattern.items))
    return [fitted for pattern in relevant if (fitted := problem.trimmed(pattern))]


def _likeliest(problem: Problem, used: list[tuple[Pattern, float]], most: int) -> Packing:
    """The patterns with the largest shares, as long as they do not compete for the same copies."""
    chosen: Packing = []
    count = problem.count.copy()
    for pattern, share in used:
        items = list(pattern.items)
        if not chosen or (share >= 0.5 and len(chosen) < most and (count[items] >= pattern.copies).all()):
            chosen.append((pattern, 1))
            count[items] -= pattern.copies
    return chosen


def _without_wasteful(
    problem: Problem, packing: Packing, root: Master, bins: int, rng: np.random.Generator
) -> Packing:
    """Gives up the bins that cost most beyond what their items are worth, and a few more to mix them with."""
    waste: Floats = np.array(
        [problem.cost(p) - root.item_value[list(p.items)] @ p.copies for p, _ in packing]
    )
    worst = np.argsort(-waste, kind="stable")[: bins // 2].tolist()
    freed = {*worst, *rng.permutation(len(packing))[: bins - len(worst)].tolist()}
    kept = [(pattern, times - (place in freed)) for place, (pattern, times) in enumerate(packing)]
    return [(pattern, times) for pattern, times in kept if times]
