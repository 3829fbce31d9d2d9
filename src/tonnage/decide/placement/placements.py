"""A draft's seats, as binds and holds."""

from collections.abc import Mapping

from tonnage.decide.admission.serve import Served
from tonnage.decide.admission.turns import Turns
from tonnage.decide.fit.asks import prefilter
from tonnage.decide.placement.holds import HoldReview, bind_together
from tonnage.model.plan import Launch, Placement
from tonnage.model.pods import Pod
from tonnage.state.fleet import Stage
from tonnage.state.queues.applications import Application
from tonnage.state.view import View


def placements(
    view: View, served: Served, turns: Turns, bought: Mapping[int, Launch], held: HoldReview
) -> tuple[list[Placement], list[Placement]]:
    draft = served.arrangement.best
    residents = draft.fleet.census.residents
    after = {ask.key: each.after for each in served.preempted for ask in each.turn.asks}
    leaving: dict[str, list[Pod]] = {}
    for pod in (pod for each in served.preempted for pod in each.after):
        leaving.setdefault(pod.node_name, []).append(pod)
    binds, holds = held.binds, held.kept
    for resident in (*served.seats, *(residents[step.ask.key] for step in draft.steps)):
        key, row = resident.pod.key, resident.row
        node = bought[row].name if row in bought else draft.fleet.table[row].name
        own = after.get(key, ())
        # The packer may have given away room on its node that an earlier victim leaves.
        awaited = {pod.key: pod for pod in (*own, *leaving.get(node, ()))} if own and node in leaving else {}
        placement = Placement(
            key, node, resident.volumes, own if len(awaited) <= len(own) else tuple(awaited.values())
        )
        (binds if resident.bound and not placement.after else holds).append(placement)

    # A gang that has got the last of its room in this plan starts, if all of that room is Ready.
    whole = {turn.application for turn in turns.all if turn.is_gang and not draft.unplaced(turn.asks)}
    members: dict[Application | None, list[Placement]] = {}
    for hold in holds if whole else ():
        members.setdefault(view.ledger.application(residents[hold.pod].pod), []).append(hold)
    for application, places in members.items():
        is_ready = all(draft.fleet.stage[residents[hold.pod].row] == Stage.READY for hold in places)
        if application in whole and is_ready and not any(map(view.awaited, places)):
            pods = (pod for hold in places if not (pod := residents[hold.pod].pod).is_stand_in)
            binds += bind_together(draft.fit, prefilter(pods, view.storage)[0])
    bound = {bind.pod for bind in binds}
    return binds, [hold for hold in holds if hold.pod not in bound]
