"""Seats the copies on nodes, as cheaply as a fair amount of work can.

Where a node holds many copies, choosing the nodes is nearly all there is to it: the cheapest that offer
enough in sum can be filled almost to the brim. That is tried first. Patterns are slower, and are for what is
left: few copies to a node, conflicts, penalties, and limits that leave copies out.
"""

import numpy as np
from msgspec import structs

from tonnage.decide.packing import deal
from tonnage.decide.packing.copies import NOWHERE, Copies, Seating, averaged, reduced, restricted, rounded_up
from tonnage.decide.packing.covers import covers
from tonnage.decide.packing.demands import NEAR, Demands, Mix
from tonnage.decide.packing.problem import Problem
from tonnage.decide.packing.solve import solve, solve_outright
from tonnage.decide.packing.swaps import swapped
from tonnage.state.table import Ints, Mask

_SLACKS = (0, 0.003, 0.008, 0.015, 0.03, 0.06, 0.12)
_MOST_TRIES, _COPIES_TRIED, _BEAM = 24, 3000, 150
_FEW_NODES, _MANY_NODES = 12, 30
_FEW_COPIES = 5  # To a node.
_STRETCHED = 1.1
_UNSOUND_SHARE = 0.1
_DEPTH = 3


def pack(problem: Problem, copies: Copies, *, quick: bool = False) -> Seating:
    """Seats the copies cheaply, within all rules and limits. `quick` takes a fraction of the work."""
    return _Packer(quick).pack(problem, copies, _DEPTH)


class _Packer:
    def __init__(self, quick: bool) -> None:
        self._quick, self._rng = quick, np.random.default_rng(0)

    def pack(self, problem: Problem, copies: Copies, depth: int) -> Seating:
        nothing = Seating.empty(len(copies))
        if not len(copies):
            return nothing
        problem, copies, bins = reduced(problem, copies)
        housed = np.flatnonzero(problem.allowed.sum(axis=0)[copies.item])
        if not len(housed):
            return nothing
        found = self._best(*restricted(problem, copies[housed]), depth)
        return nothing.plus(housed, Seating(bins[found.bins], found.node))

    def _best(self, problem: Problem, copies: Copies, depth: int) -> Seating:
        best, floor = Seating.empty(len(copies)), 0.0
        if depth and not problem.penalty.any():
            best, floor = self._by_covers(problem, copies, depth)
        total = best.total(problem, copies)
        if total <= floor * (1 + 1e-6):
            return best
        model = (averaged if depth else rounded_up)(problem, copies)
        packing = None if self._quick else solve_outright(model)
        if packing is None and total <= floor * (1 + NEAR):
            return best
        packing = solve(model, total, quick=self._quick) if packing is None else packing
        if not packing or model.total(packing) >= total:
            return best
        seating = deal.by_patterns(model, packing)
        seated = seating.node != NOWHERE
        worst = np.zeros(len(problem.count))
        np.maximum.at(
            worst,
            copies.item[seated],
            problem.penalty[seating.bins[seating.node[seated]], copies.item[seated]],
        )
        no_worse = structs.replace(problem, allowed=problem.allowed & (problem.penalty <= worst))
        candidate = self._finished(
            problem, copies, *swapped(no_worse, copies, [seating], self._rng)[0], depth
        )
        return candidate if candidate.total(problem, copies) < total else best

    def _by_covers(self, problem: Problem, copies: Copies, depth: int) -> tuple[Seating, float]:
        """Keeps more and more of each bin free, until the copies go in. Returns a floor too."""
        demands, model = Demands(problem, copies), averaged(problem, copies)
        tries = int(np.clip(_COPIES_TRIED // len(copies), 1, _MOST_TRIES))
        floor, tried = 0.0, set[bytes]()
        if (exact := demands.mix()) is None:
            return Seating.empty(len(copies)), floor
        floor, nodes = exact.price, exact.bins.sum()
        if nodes > _FEW_NODES and _sums_mislead(problem, nodes):
            return Seating.empty(len(copies)), floor
        for slack in _SLACKS[1:] if nodes > _MANY_NODES else _SLACKS:
            if (mix := demands.mix(slack) if slack else exact) is None:
                break
            start = _start(mix)
            ceiling = 1.2 * float(np.ceil(mix.bins - 1e-6) @ problem.price) + 1e-9
            found = covers(problem.price, mix, start, ceiling, wanted=tries, beam=_BEAM)
            if not slack and not start.any():
                floor = max(floor, found.floor)
            counts = [cover for cover in found.counts if cover.tobytes() not in tried]
            tried.update(cover.tobytes() for cover in counts)
            if not counts:
                continue
            seatings = deal.by_room(model, copies, np.array(counts), self._rng)
            outcomes = swapped(problem, copies, seatings, self._rng)
            for share in (0, _UNSOUND_SHARE):
                for seating, unsound in outcomes:
                    if unsound.mean() <= share:
                        return self._finished(problem, copies, seating, unsound, depth), floor
        return Seating.empty(len(copies)), floor

    def _finished(
        self, problem: Problem, copies: Copies, seating: Seating, unsound: Mask, depth: int
    ) -> Seating:
        """Packs the copies of the unsound nodes afresh."""
        kept = _economised(
            problem, copies, seating.only(~unsound & (seating.summed(np.ones(len(copies))) > 0))
        )
        if not unsound.any():
            return kept
        rest = np.flatnonzero(kept.node == NOWHERE)
        remaining = structs.replace(problem, limit=kept.limit_left(problem))
        return kept.plus(rest, self.pack(remaining, copies[rest], depth - 1))


def _sums_mislead(problem: Problem, nodes: float) -> bool:
    """Whether sums are a poor guide: nodes hold few copies, or one family's cap sets their number."""
    forced = np.ceil(problem.count / problem.per_bin).max()
    return bool(problem.count.sum() < _FEW_COPIES * nodes or nodes < _STRETCHED * forced)


def _start(mix: Mix) -> Ints:
    """Returns the bins to take as given, so that only the last few of a large mix are searched."""
    start: Ints = (np.floor(mix.bins) - 1).clip(0).astype(np.int64) * (mix.bins.sum() > _FEW_NODES)
    return start


def _economised(problem: Problem, copies: Copies, seating: Seating) -> Seating:
    """Gives each node the cheapest bin that holds its copies and draws no more on any limit."""
    held = np.zeros((len(seating.bins) + 1, len(problem.count)), dtype=np.float32)
    np.add.at(held, (seating.node, copies.item), 1)
    holds = (seating.summed(copies.size)[:, None] <= problem.capacity).all(axis=2)
    holds &= held[:-1] @ (~problem.allowed).T.astype(np.float32) == 0
    bought, which = np.unique(seating.bins, return_inverse=True)
    holds &= np.logical_and.reduce(problem.draws[:, None] <= problem.draws[:, bought, None])[which]
    costs = np.where(holds, problem.price + held[:-1] @ problem.penalty.T, np.inf)
    return Seating(costs.argmin(axis=1), seating.node)
