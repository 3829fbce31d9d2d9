"""Victims were chosen some time ago, and quota may have come free since."""

from collections.abc import Sequence, Set

from tonnage.decide.admit.tally import Tally
from tonnage.decide.preempt.laws import spares_guarantees
from tonnage.decide.preempt.preemptor import doomed_in
from tonnage.decide.preempt.victims import Prices, victims_among
from tonnage.model.plan import Placement
from tonnage.model.pods import Pod
from tonnage.state.view import View


def needless(view: View, hold: Placement, victims: Sequence[Pod], nodes: Set[str]) -> set[str]:
    """The victims whose quota is no longer needed. Those on `nodes` go for their room."""
    tally = Tally(view.ledger)
    tally.charge_pods(view.awaited(hold), -1)
    pieces, prices = list(victims_among(view, victims)), Prices(view)
    spared: set[str] = set()
    for piece in sorted(pieces, key=lambda each: prices.of(each.pods), reverse=True):
        is_part = any(p.application is piece.application and len(p.pods) > len(piece.pods) for p in pieces)
        if is_part or any(pod.node_name in nodes for pod in piece.pods):
            continue
        tally.charge_pods(piece.pods)
        if tally.is_over(piece.application):
            tally.charge_pods(piece.pods, -1)
        else:
            spared.update(pod.key for pod in piece.pods)
    return spared


def breaks_a_guarantee(view: View, asker: Pod, victims: Sequence[Pod]) -> bool:
    tally, application = Tally(view.ledger), view.ledger.application(asker)
    tally.charge_pods((view.pods[key] for key in doomed_in(view) - {pod.key for pod in victims}), -1)
    return not spares_guarantees(tally, application.queue if application else "", victims)
