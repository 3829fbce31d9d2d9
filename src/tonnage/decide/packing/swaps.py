"""Relieves nodes that are overfull, or break a rule, by trading copies with other nodes.

In each round every such node meets a few others, and makes the best trade of up to two copies for up to two.
All nodes do so at once, as rows of one array, and so do the nodes of several seatings.
"""

from collections.abc import Sequence

import numpy as np

from tonnage.decide.packing.copies import NOWHERE, Copies, Seating
from tonnage.decide.packing.effort import checkpoint
from tonnage.decide.packing.problem import Floats, Problem
from tonnage.state.table import Ints, Mask

_ROUNDS, _PATIENCE, _PROGRESS = 200, 10, 0.9
_PARTNERS = 4
_SHOWN = 8  # The copies that a node offers in a round.
_SPARE_SEATS = 6
_FAULT = 4.0  # A broken rule weighs as much as this many copies of overflow.
_BARRED = 1e9


def swapped(
    problem: Problem, copies: Copies, seatings: Sequence[Seating], rng: np.random.Generator
) -> list[tuple[Seating, Mask]]:
    """Each seating, with its nodes that are still unsound. Once one is sound, those after it are given up."""
    nodes = _Nodes(problem, copies, seatings)
    live = np.ones(len(seatings), dtype=np.bool_)
    record, idle = np.full(len(seatings), np.inf), np.zeros(len(seatings), dtype=np.int64)
    for _ in range(_ROUNDS):
        checkpoint()
        trouble = np.bincount(nodes.seating, nodes.trouble, len(seatings))
        better = trouble < record * _PROGRESS
        record, idle = np.where(better, trouble, record), np.where(better, 0, idle + 1)
        live &= (idle < _PATIENCE) & np.logical_and.accumulate(trouble > 0)
        one, other = _meetings(nodes.seating, (nodes.trouble > 0) & live[nodes.seating], rng)
        if not len(one):
            break
        nodes.trade(one, other, rng)
    return [nodes.outcome(number) for number in range(len(seatings))]


def _meetings(seating: Ints, troubled: Mask, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Pairs within a seating. A troubled node may be first in several; no node is second in more than one."""
    order = np.lexsort((rng.random(len(seating)) - troubled, seating))
    start = np.searchsorted(seating, seating)
    place = np.arange(len(seating)) - start
    hosts = np.minimum(np.bincount(seating, troubled).astype(np.int64), np.bincount(seating) // 2)[seating]
    guests = np.flatnonzero((place >= hosts) & (place < hosts * (1 + _PARTNERS)))
    return order[start[guests] + place[guests] % hosts[guests]], order[guests]


class _Nodes:
    """The nodes of all seatings. An empty seat holds NOWHERE, which indexes a last copy of no size."""

    def __init__(self, problem: Problem, copies: Copies, seatings: Sequence[Seating]) -> None:
        self.bins = np.concatenate([seating.bins for seating in seatings])
        self.seating = np.repeat(np.arange(len(seatings)), [len(seating.bins) for seating in seatings])
        self._seats = self._seated(seatings)
        self._copies = len(copies)
        self._size = np.pad(copies.size.T, ((0, 0), (0, 1)))  # By resource and copy.
        self._unit = copies.size.mean(axis=0).clip(1e-9)[:, None]
        self._item = np.append(copies.item, len(problem.count))
        self._family, self._per_bin = np.append(copies.family, -1), np.append(copies.per_bin, 2**31)
        self._allowed = np.pad(problem.allowed, ((0, 0), (0, 1)), constant_values=True)
        self._conflict = (
            np.pad(problem.conflict, (0, 1)).astype(np.float32) if problem.conflict.any() else None
        )
        self._has_caps = (np.bincount(copies.family)[copies.family] > copies.per_bin).any()

        self._over = self._size[:, self._seats].sum(axis=2) - problem.capacity.T[:, self.bins]
        self._faults = np.zeros(self._seats.shape, dtype=np.bool_)
        self.trouble = np.zeros(len(self.bins))
        self._judge(np.arange(len(self.bins)))

    def outcome(self, number: int) -> tuple[Seating, Mask]:
        own = self.seating == number
        seats, node = self._seats[own], np.full(self._copies + 1, NOWHERE)
        node[seats] = np.arange(len(seats))[:, None]
        return Seating(self.bins[own], node[:-1]), self.trouble[own] > 0

    def trade(self, one: Ints, other: Ints, rng: np.random.Generator) -> None:
        pairs, both = len(one), np.concatenate([one, other])
        shown, lots = self._shown(both, rng), _lots(rng)
        offered = self._seats[both[:, None], shown]
        barred = self._barred(offered, np.concatenate([other, one]))
        extra = (_BARRED * barred - _FAULT * self._faults[both[:, None], shown])[:, lots].sum(axis=2)
        extra = (extra + rng.random(extra.shape) * 1e-3).astype(np.float32)
        cost = extra[:pairs, :, None] + extra[pairs:, None, :]
        amounts = (self._size[:, offered] / self._unit[:, :, None]).astype(np.float32)
        over = (self._over[:, both] / self._unit).astype(np.float32)
        for amount, excess in zip(amounts[:, :, lots].sum(axis=3), over, strict=True):
            gained = amount[pairs:, None, :] - amount[:pairs, :, None]
            cost += _pain(excess[:pairs, None, None] + gained) + _pain(excess[pairs:, None, None] - gained)
        cost = cost.reshape(pairs, -1)
        best = cost.argmin(axis=1)
        gain = cost[np.arange(pairs), best] - _pain(over).sum(axis=0).reshape(2, -1).sum(axis=0)
        order = np.lexsort((gain, one))
        made = order[(np.diff(one[order], prepend=-1) > 0) & (gain[order] < _BARRED / 2)]
        ours, theirs = np.divmod(best[made], len(lots))
        self._exchange(
            one[made],
            shown[made[:, None], lots[ours]],
            other[made],
            shown[pairs + made[:, None], lots[theirs]],
        )

    def _exchange(self, one: Ints, ours: Ints, other: Ints, theirs: Ints) -> None:
        seats = self._seats
        given, got = seats[one[:, None], ours], seats[other[:, None], theirs]
        seats[one[:, None], ours], seats[other[:, None], theirs] = got, given
        gained = (self._size[:, got] - self._size[:, given]).sum(axis=2)
        self._over[:, one] += gained
        self._over[:, other] -= gained
        self._judge(np.concatenate([one, other]))

    def _shown(self, nodes: Ints, rng: np.random.Generator) -> Ints:
        """Seats at random, those that break a rule before all others, and then two that are empty."""
        seats = self._seats[nodes]
        order = (
            rng.random(seats.shape, dtype=np.float32) + (seats == NOWHERE) - self._faults[nodes]
        ).argsort(axis=1)
        return np.hstack([order[:, :_SHOWN], order[:, -2:]])

    def _barred(self, copies: Ints, nodes: Ints) -> Mask:
        """Which of each row's copies would break a rule by joining its node."""
        barred = self._shut_out(copies, nodes)
        if self._has_caps:
            kin = self._family[copies][:, :, None] == self._family[self._seats[nodes]][:, None, :]
            barred |= np.count_nonzero(kin, axis=2) >= self._per_bin[copies]
        return barred

    def _shut_out(self, copies: Ints, nodes: Ints) -> Mask:
        refused: Mask = ~self._allowed[self.bins[nodes][:, None], self._item[copies]]
        if self._conflict is not None:
            rows = np.arange(len(nodes))[:, None]
            present = np.zeros((len(nodes), len(self._conflict)), dtype=np.float32)
            present[rows, self._item[self._seats[nodes]]] = 1
            refused |= (present @ self._conflict)[rows, self._item[copies]] > 0
        return refused

    def _judge(self, nodes: Ints) -> None:
        if self._has_caps:
            # Kin side by side, so that a copy's place in its run says whether it is one too many.
            seats = self._seats[nodes]
            self._seats[nodes] = np.take_along_axis(
                seats, self._family[seats].argsort(axis=1, kind="stable"), axis=1
            )
        seats = self._seats[nodes]
        faults = self._shut_out(seats, nodes)
        if self._has_caps:
            place, starts = np.arange(seats.shape[1]), np.diff(self._family[seats], prepend=-2) != 0
            faults |= place - np.maximum.accumulate(place * starts, axis=1) >= self._per_bin[seats]
        self._faults[nodes] = faults
        self.trouble[nodes] = (self._over[:, nodes].clip(0) / self._unit).sum(axis=0) + faults.sum(axis=1)

    def _seated(self, seatings: Sequence[Seating]) -> Ints:
        """By node and seat."""
        node = np.stack([seating.node for seating in seatings])
        number, copy = np.nonzero(node != NOWHERE)
        row = node[number, copy] + np.searchsorted(self.seating, number)
        order = np.argsort(row, kind="stable")
        row, copy = row[order], copy[order]
        place = np.arange(len(row)) - np.searchsorted(row, row)
        seats = np.full((len(self.bins), max(int(place.max() * 1.2), _SHOWN) + _SPARE_SEATS), NOWHERE)
        seats[row, place] = copy
        return seats


def _lots(rng: np.random.Generator) -> Ints:
    """What may be traded, as pairs of places among the seats shown: nothing, each copy, and some couples."""
    empty = _SHOWN + 1
    singles = [(place, empty) for place in range(_SHOWN + 1)]
    couples = [(place, (place + 1) % _SHOWN) for place in range(_SHOWN)]
    return np.array(singles + couples)


def _pain(over: Floats) -> Floats:
    over = np.maximum(over, 0)
    return over * (over + 1)
