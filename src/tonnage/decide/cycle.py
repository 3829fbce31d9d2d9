"""One decision: place pods on what exists, pack the rest onto new nodes, and let empty nodes go."""

from tonnage.decide.arrange.best import Arrangement
from tonnage.decide.audit import faulty_pools
from tonnage.decide.explain.waits import explain_held, explain_unplaced
from tonnage.decide.fit.asks import prefilter
from tonnage.decide.fit.fit import Fit
from tonnage.decide.fit.ties import Ties
from tonnage.decide.holds import review_holds
from tonnage.decide.launches import launches
from tonnage.decide.settings import Settings
from tonnage.decide.shrink import empty_nodes
from tonnage.decide.supply.shop import OfferCache, Shop
from tonnage.decide.yardstick import yardsticks
from tonnage.model.market import Market
from tonnage.model.plan import Placement, Plan
from tonnage.state.view import View


def plan(view: View, market: Market, now: float, settings: Settings, cache: OfferCache | None = None) -> Plan:
    """Decides about every pending pod of the view, which it does not change."""
    fleet = view.fleet.copy()
    held = review_holds(view, Fit(fleet, preferences=settings.preferences), list(view.holds), settings)

    # Admit: only a pod that could run once it has a node may buy one.
    pending = [*view.unplaced.values(), *(view.pods[key] for key in held.released)]
    asks, blocked = prefilter(filter(settings.plans_for, pending), view.storage)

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
