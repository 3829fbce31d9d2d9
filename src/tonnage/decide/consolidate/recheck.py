"""Whether a move that was begun should go on, now that the cluster may have changed."""

import copy
from collections import Counter
from collections.abc import Collection

from tonnage.decide.consolidate.eligibility import Eligibility, tenants
from tonnage.decide.consolidate.rationing import Rations
from tonnage.decide.consolidate.survey import Memory, Survey
from tonnage.decide.fit.asks import prefilter
from tonnage.decide.fit.fit import Fit
from tonnage.decide.fit.topology import PLANNED
from tonnage.decide.keeping import ask_for
from tonnage.decide.settings import Settings
from tonnage.model.disruption import DRIFTED
from tonnage.model.market import Market
from tonnage.model.plan import Move, Placement
from tonnage.model.pods import Pod
from tonnage.model.pools import Consolidation
from tonnage.state.heirs import heir_key
from tonnage.state.view import View


def objection(
    view: View,
    nodes: Collection[str],
    reason: str,
    now: float,
    settings: Settings,
    *,
    budgets: bool,
    pods: bool = True,
) -> str:
    """To the nodes or their pods as they are now. A drain that is under way waits for its `budgets`."""
    eligibility = Eligibility(view, now, settings)
    for name in nodes:
        machine = view.machine(name)
        if machine is None or machine.node is None:
            return f"node {name} is gone"
        stay = eligibility.to_node(machine)
        if pods and not (stay or eligibility.overrides_pods(machine, reason)):
            stay = eligibility.to_pods(machine, reason, budgets=budgets)
        if stay:
            return f"node {name} must stay: {stay.message}"
        pool = view.pools.get(machine.pool)
        if (
            pool
            and reason != DRIFTED
            and (pool.consolidate_after is None or pool.consolidation is Consolidation.WHEN_EMPTY)
        ):
            return f"NodePool {pool.name} no longer allows it"
    return ""


def over_budget(view: View, move: Move, now: float, settings: Settings) -> str:
    apart = copy.copy(view)
    apart.moving = {name: reason for name, reason in view.moving.items() if name not in move.nodes}
    rations = Rations(apart, now, settings, Eligibility(view, now, settings), move.reason)
    machines = [machine for name in move.nodes if (machine := view.machine(name))]
    wanted = Counter((machine.pool, machine.group) for machine in machines)
    for machine in machines:
        if wanted[machine.pool, machine.group] > rations.allowed(machine):
            return f"the budgets of {machine.group or machine.pool} no longer allow it"
    return "the cap on deletions no longer allows it" if len(machines) > rations.deletions else ""


def no_longer_pays(
    view: View,
    market: Market,
    move: Move,
    bought: Collection[str],
    now: float,
    settings: Settings,
    memory: Memory,
) -> str:
    """At today's prices. What the overlap has cost is spent either way."""
    survey = Survey(view, market, now, settings, memory)
    if move.reason == DRIFTED:
        drifted = {name for name in move.nodes if (m := view.machine(name)) and survey.drift_of(m)}
        return next(
            (f"node {name} has not drifted after all" for name in move.nodes if name not in drifted), ""
        )
    old = [
        survey.candidate(machine, tenants(view, name))
        for name in move.nodes
        if (machine := view.machine(name))
    ]
    new = [survey.appraiser.price(view, machine) for name in bought if (machine := view.machine(name))]
    if None in new:
        return "a replacement's price is unknown"
    saving = sum(each.price.effective for each in old) - sum(each.effective for each in new if each)
    cost = 0 if settings.first_fit else sum(each.evictions_usd for each in old)
    return "" if saving * settings.disruption.payback / 3600 > cost else "it would no longer pay back"


def has_place(view: View, pod: Pod, fit: Fit) -> bool:
    """Whether room is held for its successor, on a node that stays and would take it as that node is now."""
    hold = view.holds.get(heir_key(pod))
    if hold is None or hold.after[0].uid != pod.uid or hold.node in view.moving:
        return False
    asks, _ = prefilter([view.pods[hold.pod]], view.storage)
    row = view.fleet.row_of.get(hold.node)
    return bool(asks) and row is not None and bool(fit.suitable(asks[0].shape)[row])


def room_for(view: View, pod: Pod, settings: Settings) -> Placement | None:
    """For a pod that came after the plan, or whose heir has lost its room: a place on a node that stays."""
    fleet = view.fleet
    ask = ask_for(pod, fleet, view.storage, preferences=settings.preferences, domains=False)
    if ask is None:
        return None
    fit = Fit(fleet, preferences=settings.preferences)
    with fleet.without([pod.key]):
        allowed = fit.bindable(ask) & ~fleet.only(
            fleet.row_of[name] for name in view.moving if name in fleet.row_of
        )
        rows = fit.ranked(ask, allowed, PLANNED)
    return Placement(heir_key(pod), fleet.table[rows[0]].name, after=(pod,)) if rows else None
