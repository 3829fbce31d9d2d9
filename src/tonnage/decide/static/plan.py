"""What static pools call for: no nodes beyond `replicas`, and a new one for each drifted one."""

from collections.abc import Callable

from msgspec import Struct, structs

from tonnage.decide.budgets import deletions_left
from tonnage.decide.capacity.static import REPLACES, StaticSupply, static_pools
from tonnage.decide.provision import with_static_launches
from tonnage.decide.settings import Settings
from tonnage.decide.static.roster import Roster
from tonnage.model.disruption import DRIFTED, NO_SCALE_DOWN
from tonnage.model.frozen import FrozenMap
from tonnage.model.market import Market
from tonnage.model.objects import Event
from tonnage.model.plan import Launch, Plan, Removal
from tonnage.state.view import View


class StaticPlan(Struct, frozen=True):
    launches: tuple[Launch, ...]
    removals: tuple[Removal, ...]  # Those that may go now.
    replaced: tuple[Removal, ...]  # Those that go once one of the launches is up.
    held_up: dict[str, str]  # By pool, why it does not get all that it calls for.


def static_plan(view: View, market: Market, now: float, settings: Settings) -> StaticPlan:
    launches: list[Launch] = []
    removals: list[Removal] = []
    replaced: list[Removal] = []
    held_up, with_launches = {}, view
    deletions = deletions_left(view, settings.caps, now)[0] if settings.caps.scale_down else 0
    for pool in static_pools(view):
        roster = Roster(view, market, pool, now, settings, deletions)
        deletions = roster.deletions
        removals += roster.removals
        why = roster.held_up and (roster.held_up if settings.caps.scale_down else NO_SCALE_DOWN)
        if orders := roster.to_replace:
            with_launches = view.snapshot() if with_launches is view else with_launches
            buyer = StaticSupply(with_launches, market, pool, settings, len(orders))
            for old, launch in buyer.launches(orders):
                marks = FrozenMap({**launch.claim.annotations, REPLACES: old})
                launches.append(
                    structs.replace(launch, claim=structs.replace(launch.claim, annotations=marks))
                )
                replaced.append(Removal(old, DRIFTED))
                with_launches.apply(Event(launch.claim))  # So that the next pool has less quota.
            why = buyer.held_up or why
        if why:
            held_up[pool.name] = why
    return StaticPlan(tuple(launches), tuple(removals), tuple(replaced), held_up)


def with_static_pools(
    decide: Callable[[View], Plan], view: View, market: Market, now: float, settings: Settings
) -> Plan:
    """For files. Surplus and drift come first, so that no pod is placed on a node that goes."""
    if not static_pools(view):
        return decide(view)
    static, view = static_plan(view, market, now, settings), view.snapshot()
    for launch in static.launches:
        view.apply(Event(launch.claim))
    removals = (*static.removals, *static.replaced)
    for machine in filter(None, (view.machine(removal.node) for removal in removals)):
        if machine.claim:
            view.apply(Event(structs.replace(machine.claim, deleted_at=now)))
        elif machine.node:
            view.apply(Event(structs.replace(machine.node, deleted_at=now)))
    plan = with_static_launches(decide(view), static.launches, view)
    gone = {removal.node for removal in removals}
    return structs.replace(
        plan,
        removals=(*removals, *(removal for removal in plan.removals if removal.node not in gone)),
        warnings=(*plan.warnings, *(f"NodePool/{name}: {why}." for name, why in static.held_up.items())),
    )
