"""The part of a decision that needs no solver, so that binding never waits for one."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from tonnage.decide.fit.asks import Ask, prefilter
from tonnage.decide.fit.fit import Fit
from tonnage.decide.fit.rules import all_pass, room_checks, selection_checks
from tonnage.decide.fit.topology import PLANNED, counts_for
from tonnage.decide.holds import review_holds, start_binding
from tonnage.decide.settings import Settings
from tonnage.model.plan import Placement
from tonnage.model.pods import Pod
from tonnage.state.fleet import Stage
from tonnage.state.view import View


class QuickPlan(Struct, frozen=True):
    binds: list[Placement]
    released: list[str]  # Pods that must give up the room that they hold.


def bind_now(view: View, pods: Sequence[Pod], holds: Sequence[str], settings: Settings) -> QuickPlan:
    """Which of the unplaced `pods` fit right now, and what becomes of these `holds`.

    To avoid copying the fleet, this works on the view's own and puts it back as it was.
    """
    fleet = view.fleet
    fit = Fit(fleet, preferences=settings.preferences)
    before = [fleet.census.residents[key] for key in holds]
    asks, _ = prefilter(pods, view.storage)
    fleet.census.prepare(key for spec in {ask.spec for ask in asks} for key in counts_for(spec))
    try:
        held = review_holds(view, fit, holds, settings)
        return QuickPlan([*held.binds, *_bind_each(view, fit, asks)], held.released)
    finally:
        for key in [*holds, *(ask.key for ask in asks)]:
            if key in fleet.census.residents:
                fleet.unseat(key)
        for resident in before:
            fleet.seat(resident)
        fleet.census.trim()


def _bind_each(view: View, fit: Fit, asks: Sequence[Ask]) -> Iterator[Placement]:
    """Pods tied by required affinity are left to `plan`, which decides them together."""
    specs = {pod.spec for pod in view.unplaced.values()} if asks else ()
    sought = {term.pods for spec in specs for term in spec.affinity}
    for ask in asks:
        if ask.pod.is_daemon:
            yield from _bind_daemon(fit, ask)
        elif not ask.spec.affinity and not any(fit.fleet.census.finds(query, ask.pod) for query in sought):
            for row in fit.ranked(ask, fit.bindable(ask), PLANNED):
                yield start_binding(fit, ask, row)


def _bind_daemon(fit: Fit, ask: Ask) -> Iterator[Placement]:
    """Its controller has picked the node, which may need it to start up. It takes the room kept for it."""
    fleet, owner = fit.fleet, ask.pod.owner
    joined = (fleet.stage == Stage.READY.value) | (fleet.stage == Stage.STARTING.value)
    for row in fit.ranked(ask, all_pass(selection_checks(ask.spec, fleet.table), joined), PLANNED):
        kept = [
            r
            for r in fleet.residents(row)
            if not r.bound and r.pod.owner == owner and r.pod.namespace == ask.pod.namespace
        ]
        for stand_in in kept:
            fleet.unseat(stand_in.pod.key)
        has_room = all(check.passed[row] for check in room_checks(ask, fleet.table, fleet))
        for stand_in in kept:
            fleet.seat(stand_in)
        if has_room:
            yield Placement(ask.key, fleet.table[row].name)
