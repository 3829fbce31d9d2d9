"""Deals pods out over the cells, where the packer is going to choose their nodes anyway."""

from tonnage.decide.arrange.draft import Draft, Move
from tonnage.decide.fit.asks import Ask, Shape
from tonnage.decide.fit.preferences import missed_at
from tonnage.model.resources import PODS
from tonnage.state.table import CEILING


class Dealer:
    """One row holds all that a cell is dealt, whatever their size and their rules about hosts.

    So the draft is right about every other domain, and is no layout that could be bought.
    """

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._heaps: dict[int, int] = {}  # Template -> the row that holds its cell's pods.
        self._too_large: set[Shape] = set()  # For every old node.

    def deal(self, ask: Ask) -> bool:
        """To an old node if that may be, or else to the cell whose new node would suit it best."""
        draft, choices = self._draft, self._draft.shop.choices(ask)
        if draft.has_old_nodes and ask.shape not in self._too_large:
            if not (ask.attachments or draft.fit.roomy(ask).any()):
                self._too_large.add(ask.shape)
            elif moves := draft.on_old_nodes(ask, draft.fit.nodes_for(ask, choices.lens), 1):
                draft.apply(moves[0])
                return True
        gate, wishes = draft.fit.gate(ask, choices.lens), draft.wishes(ask)
        best = None
        for row in filter(gate.admits, choices.lens.templates):
            if (move := draft.move(ask, row, missed_at(wishes, row))) and move.node:
                option = *draft.cost(move), row not in self._heaps, row, move.node.offer
                best = min(best or option, option)
        if best:
            draft.apply(Move(ask, self._heap(*best[-2:])))
        return best is not None

    def _heap(self, template: int, offer: int) -> int:
        if template not in self._heaps:
            row = self._heaps[template] = self._draft.open(offer)
            self._draft.fleet.table.use(row, {PODS: CEILING})  # No other way of placing may use it.
        return self._heaps[template]
