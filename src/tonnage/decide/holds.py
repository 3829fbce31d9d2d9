"""Pods that already hold room: which can be bound now, which wait on, and which must give it up."""

from collections.abc import Sequence

from msgspec import Struct, field

from tonnage.decide.fit.asks import Ask, prefilter
from tonnage.decide.fit.fit import Fit
from tonnage.decide.fit.rules import node_checks, room_checks, sharing_checks
from tonnage.decide.fit.topology import NOW, PLANNED, topology_checks
from tonnage.decide.settings import Settings
from tonnage.model.plan import Placement, Reason
from tonnage.model.pods import Pod
from tonnage.state.fleet import Stage
from tonnage.state.table import NodeTable
from tonnage.state.view import View


class HoldReview(Struct):
    binds: list[Placement] = field(default_factory=list)
    kept: list[Placement] = field(default_factory=list)
    released: list[str] = field(default_factory=list)


def review_holds(view: View, fit: Fit, keys: Sequence[str], settings: Settings) -> HoldReview:
    """Leaves the fit's fleet as the review says. Another scheduler's pod is kept for it to bind."""
    fleet, review = fit.fleet, HoldReview()
    asks = {ask.key: ask for ask in prefilter((view.pods[key] for key in keys), view.storage)[0]}
    kept: list[Ask] = []
    for key in reversed(keys):  # Where room has shrunk, the last to come gives way.
        resident = fleet.unseat(key)
        if key in asks and _still_fits(view, fit, asks[key], resident.row):
            fleet.seat(resident)
            kept.append(asks[key])
        else:
            review.released.append(key)
    kept.reverse()
    while len(
        unbound := [ask for ask in kept if not (settings.binds(ask.pod) and _bind(fit, ask, review))]
    ) < len(kept):
        kept = unbound
    # Only affinity or spread keeps these back. With no other hold left, their peers will not come.
    stuck = [ask for ask in kept if settings.binds(ask.pod) and _is_open_to(fit, ask)]
    done = sum(not asks[bind.pod].awaits_volumes for bind in review.binds) + len(review.released)
    if len(stuck) == len(view.holds) - done:
        review.released += [fleet.unseat(ask.key).pod.key for ask in stuck]
    else:
        review.kept += [view.holds[ask.key] for ask in kept]
    return review


def start_binding(fit: Fit, ask: Ask, row: int) -> Placement:
    """Until its volumes are bound the pod only holds room, so that no pod is bound in reliance on it."""
    resident = fit.seat(ask, row, bound=not ask.awaits_volumes)
    return Placement(ask.key, fit.fleet.table[row].name, resident.volumes)


def suits_when_empty(view: View, pod: Pod, node: str) -> bool:
    """Whether the node would take the pod if it held nothing but its daemons."""
    row = view.fleet.row_of[node]
    alone = NodeTable([view.fleet.table[row]])
    for resident in view.fleet.residents(row):
        if resident.pod.is_daemon:
            alone.use(0, resident.pod.spec.requests)
    asks, _ = prefilter([pod], view.storage)
    checks = (check for ask in asks for check in (*node_checks(ask.shape, alone), *room_checks(ask, alone)))
    return all(check.passed[0] for check in checks if check.reason is not Reason.CORDONED)


def _still_fits(view: View, fit: Fit, ask: Ask, row: int) -> bool:
    """Affinity and spread are left out: they may be met only once other held pods are bound."""
    fleet = fit.fleet
    checks = [*room_checks(ask, fleet.table, fleet), *sharing_checks(ask, fleet)]
    checks += (
        check for check in topology_checks(ask, fleet, PLANNED) if check.reason is Reason.POD_ANTI_AFFINITY
    )
    if not fit.suitable(ask.shape)[row]:
        # A node bought for the pod gets time to shed a startup taint that its pool does not declare.
        machine = view.machine(fleet.table[row].name)
        if not (machine and machine.node and machine.claim and ask.key in machine.claim.planned_pods):
            return False
        checks += (check for check in node_checks(ask.shape, fleet.table) if check.reason is not Reason.TAINT)
    return all(check.passed[row] for check in checks)


def _is_open_to(fit: Fit, ask: Ask) -> bool:
    row = fit.fleet.census.residents[ask.key].row
    return bool(fit.fleet.stage[row] == Stage.READY and fit.suitable(ask.shape)[row])


def _bind(fit: Fit, ask: Ask, review: HoldReview) -> bool:
    if not _is_open_to(fit, ask):
        return False
    held = fit.fleet.unseat(ask.key)
    if not fit.nodes_for(ask, NOW)[held.row]:
        fit.fleet.seat(held)
        return False
    review.binds.append(start_binding(fit, ask, held.row))
    return True
