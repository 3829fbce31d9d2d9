"""One decision: place pods on what exists, pack the rest onto new nodes, and let empty nodes go."""

from collections.abc import Iterable

from msgspec import Struct

from tonnage.decide.arrange.best import Arrangement
from tonnage.decide.audit import faulty_pools
from tonnage.decide.explain.waits import explain_held, explain_unplaced
from tonnage.decide.fit.asks import prefilter
from tonnage.decide.fit.fit import Fit
from tonnage.decide.fit.ties import Ties
from tonnage.decide.fit.topology import PLANNED, counts_for
from tonnage.decide.holds import placement, review_holds
from tonnage.decide.launches import launches
from tonnage.decide.settings import Settings
from tonnage.decide.shrink import empty_nodes
from tonnage.decide.supply.shop import OfferCache, Shop
from tonnage.decide.yardstick import yardsticks
from tonnage.model.market import Market
from tonnage.model.plan import Placement, Plan
from tonnage.model.pods import Pod
from tonnage.state.fleet import Stage
from tonnage.state.view import View


def plan(view: View, market: Market, now: float, settings: Settings, cache: OfferCache | None = None) -> Plan:
    """Decides about every pending pod of the view, which it does not change."""
    fleet = view.fleet.copy()
    held = review_holds(view, Fit(fleet, preferences=settings.preferences), view.holds)

    # Admit: only a pod that could run once it has a node may buy one.
    asks, blocked = prefilter(
        [*view.unplaced.values(), *(view.pods[key] for key in held.released)], view.storage
    )

    # Place and pack.
    ties = Ties(asks, fleet.census, preferences=settings.preferences)
    offers = (cache or OfferCache()).offers(view, market, ties.specs, settings)
    shop = Shop(view, market, offers, fleet, ties, settings.preferences)
    arrangement = Arrangement(shop, asks, only_first_fit=settings.first_fit)
    draft = arrangement.best
    bought = launches(draft, view)

    binds, holds = held.binds, held.kept
    for step in draft.steps:
        resident = draft.fleet.census.residents[step.ask.key]
        node = bought[step.row].name if step.row in bought else draft.fleet.table[step.row].name
        (binds if resident.bound else holds).append(Placement(step.ask.key, node, resident.volumes))

    # Explain, and shrink.
    launched = {key for launch in bought.values() for key in launch.pods}
    waiting = [*blocked, *explain_unplaced(draft, draft.unplaced(asks), view)]
    waiting += [explain_held(hold, view) for hold in holds if hold.pod not in launched]
    listed, effective = yardsticks(arrangement) if settings.yardsticks else (None, None)
    return Plan(
        binds=tuple(binds),
        launches=tuple(bought.values()),
        holds=tuple(holds),
        waiting=tuple(sorted(waiting, key=lambda wait: wait.pod)),
        removals=empty_nodes(view, now, spared={entry.node for entry in binds + holds}).removals,
        warnings=(*faulty_pools(view, market, offers), *offers.warnings),
        listed=listed,
        effective=effective,
    )


class QuickPlan(Struct, frozen=True):
    binds: list[Placement]
    released: list[str]  # Pods that must give up the room that they hold.


def bind_now(view: View, pods: Iterable[Pod], settings: Settings) -> QuickPlan:
    """The part of a plan that needs no solver: held pods whose turn has come, and `pods` that fit right now.

    Pods tied by required affinity are left to `plan`, which decides them together. To avoid copying the
    fleet, this works on the view's own and puts it back as it was.
    """
    fleet = view.fleet
    fit = Fit(fleet, preferences=settings.preferences)
    due = [key for key in view.holds if fleet.stage[fleet.census.residents[key].row] == Stage.READY]
    before = [fleet.census.residents[key] for key in due]
    asks, _ = prefilter(pods, view.storage)
    fleet.census.prepare(key for spec in {ask.spec for ask in asks} for key in counts_for(spec))
    try:
        held = review_holds(view, fit, due)
        binds = held.binds
        sought = {term.pods for spec in {p.spec for p in view.unplaced.values()} for term in spec.affinity}
        for ask in asks:
            if ask.spec.affinity or any(fleet.census.finds(query, ask.pod) for query in sought):
                continue
            allowed = fit.bindable(ask)
            binds += [
                placement(fit, fit.seat(ask, row, bound=True)) for row in fit.ranked(ask, allowed, PLANNED)
            ]
        return QuickPlan(binds, held.released)
    finally:
        for key in [*due, *(ask.key for ask in asks)]:
            if key in fleet.census.residents:
                fleet.unseat(key)
        for resident in before:
            fleet.seat(resident)
        fleet.census.trim()
