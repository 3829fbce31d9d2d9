"""Turns a proposed layout into one that is known to work, by replaying it as it will happen.

Pods that can be bound now go first. Then every new node joins, and the other pods follow, each through
the fit. A pod that fails is placed again, and a node that ends up empty is not bought.
"""

from collections.abc import Sequence

from tonnage.decide.fit.asks import Ask
from tonnage.decide.offerings.batch import Offerings
from tonnage.decide.placement.draft import Draft, Layout, Move
from tonnage.decide.placement.greedy import Scope, place_all

_REPAIRS = 2


def settle(offerings: Offerings, layout: Layout, asks: Sequence[Ask]) -> Draft:
    repairs = _REPAIRS
    while True:
        draft = _replay(offerings, layout)
        verified = len(draft.steps)
        if len(draft.layout().offers) == len(draft.nodes):
            draft.economise()
            if repairs:
                repairs -= 1
                place_all(draft, draft.unplaced(asks))
                if any(spec.spread for spec in offerings.ties.specs):
                    place_all(draft, draft.unplaced(asks), Scope(settle_for_less=True))
            if len(draft.steps) == verified:
                return draft
        layout = draft.layout()


def holds_up(offerings: Offerings, layout: Layout) -> bool:
    """Whether every pod still fits once all the new nodes have joined, and count as spread domains."""
    return len(_replay(offerings, layout).steps) == len(layout.steps)


def _replay(offerings: Offerings, layout: Layout) -> Draft:
    draft = Draft(offerings)
    later = []
    for ask, row in layout.steps:
        if row >= 0 and not ask.binds_together and draft.fit.may_bind(ask, row):
            draft.apply(Move(ask, row, binds=True))
        else:
            later.append((ask, row))
    rows = [draft.open(offer) for offer in layout.offers]
    while len(failed := [step for step in later if not _take(draft, *step, rows)]) < len(later):
        later = failed
    return draft


def _take(draft: Draft, ask: Ask, target: int, new_rows: list[int]) -> bool:
    row = target if target >= 0 else new_rows[~target]
    move = draft.admits(ask, row) and draft.fill(ask, row, draft.missed_at(ask, row))
    if move:
        draft.apply(move)
    return bool(move)
