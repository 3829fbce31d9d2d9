"""Pods that already hold room: which can be bound now, which wait on, and which must give it up."""

from collections.abc import Iterable

from msgspec import Struct, field

from tonnage.decide.fit.asks import Ask, prefilter
from tonnage.decide.fit.fit import Fit
from tonnage.decide.fit.rules import all_pass, room_checks, sharing_checks
from tonnage.decide.fit.topology import NOW, PLANNED, topology_checks
from tonnage.model.plan import Placement, Reason
from tonnage.state.census import Resident
from tonnage.state.fleet import Stage
from tonnage.state.view import View


class HoldReview(Struct):
    binds: list[Placement] = field(default_factory=list)
    kept: list[Placement] = field(default_factory=list)
    released: list[str] = field(default_factory=list)


def review_holds(view: View, fit: Fit, keys: Iterable[str]) -> HoldReview:
    """Leaves the fit's fleet as the review says."""
    fleet, review = fit.fleet, HoldReview()
    keys = list(keys)
    asks = {ask.key: ask for ask in prefilter((view.pods[key] for key in keys), view.storage)[0]}
    kept: list[Ask] = []
    for key in reversed(keys):  # Where room has shrunk, the last to come gives way.
        resident = fleet.unseat(key)
        if key in asks and _still_fits(fit, asks[key], resident.row):
            fleet.seat(resident)
            kept.insert(0, asks[key])
        else:
            review.released.append(key)
    while len(unbound := [ask for ask in kept if not _bind(fit, ask, review)]) < len(kept):
        kept = unbound
    coming = bool((fleet.stage == Stage.STARTING).any() or (fleet.stage == Stage.COMING).any())
    for ask in kept:
        if coming:
            review.kept.append(view.holds[ask.key])
        else:  # No node is left to wait for, so the pods that it was waiting on will not come.
            fleet.unseat(ask.key)
            review.released.append(ask.key)
    return review


def placement(fit: Fit, resident: Resident) -> Placement:
    return Placement(resident.pod.key, fit.fleet.table[resident.row].name, resident.volumes)


def _still_fits(fit: Fit, ask: Ask, row: int) -> bool:
    """Affinity and spread are left out: they may be met only once other held pods are bound."""
    fleet = fit.fleet
    apart = [
        check for check in topology_checks(ask, fleet, PLANNED) if check.reason is Reason.POD_ANTI_AFFINITY
    ]
    checks = [*room_checks(ask, fleet.table, fleet), *sharing_checks(ask, fleet), *apart]
    return bool(all_pass(checks, fit.suitable(ask.shape))[row])


def _bind(fit: Fit, ask: Ask, review: HoldReview) -> bool:
    fleet = fit.fleet
    if fleet.stage[fleet.census.residents[ask.key].row] != Stage.READY:
        return False
    held = fleet.unseat(ask.key)
    if not fit.nodes_for(ask, NOW)[held.row]:
        fleet.seat(held)
        return False
    review.binds.append(placement(fit, fit.seat(ask, held.row, bound=True)))
    return True
