"""Keeps small pods from starving a large pod or a gang.

Work that has waited long, and would fit were it not for younger pods that overtook it, gets a reservation.
It then waits for those pods alone. Until that point, and beyond what it needs, backfilling goes on.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
from msgspec import structs

from tonnage.decide.admission.line import in_line
from tonnage.decide.admission.tally import Tally, needs_of
from tonnage.decide.admission.turns import Turn
from tonnage.decide.admission.wording import title
from tonnage.decide.disruption.pods import goes_with_node
from tonnage.decide.fit.asks import Ask
from tonnage.decide.placement.draft import Draft
from tonnage.decide.preemption.laws import spares_guarantees
from tonnage.decide.preemption.victim_selection import VictimSelection
from tonnage.decide.preemption.victims import Prices, Victim
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL
from tonnage.model.plan import RoomReservation
from tonnage.model.pods import Pod
from tonnage.state.fleet import Stage
from tonnage.state.table import Ints
from tonnage.state.view import View

PATIENCE = 5 * 60.0
_QUOTA_LAG = 5 * 60.0  # A node that has gone draws on Azure's quota until its VM has too.
_LOOK_AGAIN = 3600.0
_TIME_TO_GO = (
    3600.0  # An empty node that is so long overdue is being kept, as by a disruption budget of none.
)
_MOST_TRIED = 16
_NEVER_FINISH = ("ReplicaSet", "StatefulSet", "ReplicationController", "Deployment", "RayCluster")
_LONGEST_JOB = 12 * 3600.0  # A pod that has run for longer may be a service, whatever its owner.


def reserve(
    view: View, draft: Draft, tally: Tally, unplaced: Sequence[Turn], now: float
) -> tuple[list[RoomReservation], float | None]:
    """Returns at most one reservation per leaf queue, and when the next turn will be due for one."""
    turns = [t for t in unplaced if t.queue and t.since is not None and not t.behind_gang]
    due = min((at for turn in turns if (at := (turn.since or 0) + PATIENCE) > now), default=None)
    patient = [turn for turn in turns if now >= (turn.since or 0) + PATIENCE]
    reservations: dict[str, RoomReservation] = {}
    tried: set[Hashable] = set()
    if not patient:
        return [], due
    draft, tally = draft.copy(), tally.copy()
    oldest = min(turn.since or 0 for turn in patient)
    recent = [r.pod for r in draft.fleet.census.residents.values() if (r.pod.created_at or 0) >= oldest]
    standing = {each.holder: each for each in view.reservations}
    for turn in sorted(in_line(view, tally, patient), key=lambda turn: turn.key not in standing):
        if turn.queue in reservations or len(tried) == _MOST_TRIED:
            continue
        if (kind := (turn.queue, tuple(map(draft.fit.likeness, turn.asks)))) not in tried:
            tried.add(kind)
            before = standing.get(turn.key)
            if reservation := _reservation(view, draft, tally, turn, now, recent, before):
                reservations[turn.queue] = reservation
                recent += (ask.pod for ask in turn.asks)  # It may have been seated.
            elif before and before.sizes and now < (ends := before.confirmed_at + _QUOTA_LAG):
                reservations[turn.queue], due = before, min(ends, due or ends)
    return list(reservations.values()), min(due or math.inf, now + _LOOK_AGAIN) if reservations else due


def _reservation(
    view: View,
    draft: Draft,
    tally: Tally,
    turn: Turn,
    now: float,
    recent: Sequence[Pod],
    stood: RoomReservation | None,
) -> RoomReservation | None:
    """Returns the turn's reservation, if any. One that `stood` lasts until its overtakers' nodes go."""
    assert turn.application is not None
    seated = draft.fleet.census.residents
    overtakers, later = _overtakers(view, tally, turn, now, (pod for pod in recent if pod.key in seated))
    if not (overtakers or stood) or later.block(turn.application, turn.needs):
        return None
    cleared_at = None
    if stood and not overtakers:
        cleared_at = now if stood.cleared_at is None else stood.cleared_at
        if now >= cleared_at + _longest_empty(view, stood.pools) + _TIME_TO_GO:
            return None
    reservation = RoomReservation(
        holder=turn.key,
        title=title(turn.application) if turn.is_gang else f"pod {turn.key}",
        application=turn.application.key,
        priority=turn.priority,
        since=turn.since or 0,
        confirmed_at=now,
        cleared_at=cleared_at,
        needs=FrozenMap(turn.needs),
    )
    victims = [Victim((pod,), None) for pod in overtakers]
    selection = VictimSelection(draft, Prices(view, now, newest_first=False), victims)
    before = draft.left.copy()
    if overtakers and selection.make_room(turn, tally, lambda pods, lifted: True, quota=False):
        rows = dict.fromkeys(draft.fleet.census.residents[ask.key].row for ask in turn.asks)
        nodes = [draft.fleet.table[row].name for row in rows if row not in draft.nodes]
        # What it would buy must still be there to buy, if little else is.
        limits = np.flatnonzero((draft.left < before) & (draft.left < before - draft.left))
    elif drained := _nodes_to_drain(view, draft, turn, {pod.key for pod in overtakers}):
        nodes, limits = drained
    else:
        return None
    tally.charge(turn.application, turn.needs)
    offers = draft.offerings.offers
    drawing = [offers.all[n] for n in np.flatnonzero(draft.offerings.allowance.cost[limits].any(axis=0))]
    return structs.replace(
        reservation,
        nodes=tuple(filter(None, nodes)),
        sizes=tuple(sorted({offer.size.name for offer in drawing})),
        pools=tuple(sorted({offer.pool.name for offer in drawing})),
    )


def _longest_empty(view: View, pools: Iterable[str]) -> float:
    """Returns the longest time for which these pools keep an empty node."""
    return max((view.pools[name].consolidate_after or 0 for name in pools if name in view.pools), default=0)


def _overtakers(
    view: View, tally: Tally, turn: Turn, now: float, pods: Iterable[Pod]
) -> tuple[list[Pod], Tally]:
    """The pods that the turn may wait for, and the tally without them. A guarantee outranks its age."""
    later, found = tally.copy(), []
    for pod in pods:
        is_later = pod.is_queued and (pod.created_at or 0) >= (turn.since or 0) and not pod.is_stand_in
        if not is_later or pod.spec.priority > turn.priority or not _will_finish(pod, now):
            continue
        application, needs = view.ledger.application(pod), needs_of([pod])
        is_own = application is turn.application and application and not application.generated
        # When a pod as large leaves, that is room enough, and the order decides who gets it.
        is_smaller = any(amount > needs.get(name, 0) for name, amount in turn.needs.items())
        if application and is_smaller and not is_own and spares_guarantees(later, turn.queue, [pod]):
            later.charge(application, needs, -1)
            found.append(pod)
    return found, later


def _will_finish(pod: Pod, now: float) -> bool:
    has_run = now - (now if pod.started_at is None else pod.started_at)
    return has_run < _LONGEST_JOB and not (pod.owner and pod.owner.kind in _NEVER_FINISH)


def _nodes_to_drain(
    view: View, draft: Draft, turn: Turn, overtakers: set[str]
) -> tuple[list[str], Ints] | None:
    """Returns the nodes that must empty and go before the turn can buy, and the limits that it needs."""
    offerings = draft.offerings
    refunds = _refunds(view, draft, overtakers)
    left = draft.left + sum(refund for _, refund in refunds)
    needed = np.zeros_like(draft.left)
    kinds = {ask.shape: ask for ask in turn.asks}
    for shape, count in Counter(ask.shape for ask in turn.asks).items():
        offers = np.flatnonzero(offerings.choices(kinds[shape]).able)
        nodes = _nodes_needed(draft, kinds[shape], count, offers)
        draws = offerings.allowance.cost[:, offers] * nodes
        within = np.flatnonzero((needed[:, None] + draws <= left[:, None]).all(axis=0))
        if not len(within):
            return None
        needed += draws[:, within[(nodes * offerings.offers.price[offers])[within].argmin()]]
    short, names = needed - draft.left, []
    limits = np.flatnonzero(short > 0)
    for name, refund in refunds:
        if ((short > 0) & (refund > 0)).any():
            short -= refund
            names.append(name)
    return (names, limits) if len(limits) else None


def _refunds(view: View, draft: Draft, overtakers: set[str]) -> list[tuple[str, Ints]]:
    """The nodes that hold only overtakers, emptiest first, each with what it draws on the limits."""
    fleet, offerings = draft.fleet, draft.offerings
    keys = NODE_POOL, INSTANCE_TYPE, CAPACITY_TYPE
    offer_of = {tuple(map(offer.labels.get, keys)): n for n, offer in enumerate(offerings.offers.all)}
    found = []
    for machine in view.machines():
        pool, row = view.pools.get(machine.pool), fleet.row_of[machine.name]
        if not overtakers.issuperset(_tenants(draft, row)):
            continue
        offer = offer_of.get(tuple(map(machine.labels.get, keys)))
        can_go = (pool and pool.consolidate_after is not None) or machine.group
        if can_go and offer is not None and machine.stage is not Stage.LEAVING:
            found.append((len(list(_tenants(draft, row))), machine.name, offerings.allowance.cost[:, offer]))
    refunds = [(name, refund) for _, name, refund in sorted(found, key=lambda each: each[:2])]
    planned = (node for row, node in draft.nodes.items() if overtakers.issuperset(_tenants(draft, row)))
    return refunds + [("", offerings.allowance.cost[:, node.offer]) for node in planned]


def _tenants(draft: Draft, row: int) -> Iterator[str]:
    residents = draft.fleet.census.residents
    return (key for key in draft.fleet.pods_on[row] if not goes_with_node(residents[key].pod))


def _nodes_needed(draft: Draft, ask: Ask, pods: int, offers: Ints) -> Ints:
    needs, spec = draft.offerings.choices(ask).needs, ask.spec
    each = (draft.offerings.room[:, offers][needs > 0] // needs[needs > 0, None]).min(axis=0)
    nodes: Ints = -(-pods // (np.ones_like(each) if spec.exclusives or spec.anti_affinity else each))
    return nodes
