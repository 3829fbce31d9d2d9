"""For a plan on files: the moves that the controller would begin, within the budgets as they are now."""

from collections.abc import Iterable

from msgspec import structs

from tonnage.decide.budgets import deletions_left
from tonnage.decide.capacity.headroom.refill import reseated
from tonnage.decide.consolidate.eligibility import tenants
from tonnage.decide.consolidate.moves import move_headroom, note_begun
from tonnage.decide.consolidate.replacing import best_effort, forced_moves
from tonnage.decide.consolidate.search import search
from tonnage.decide.consolidate.survey import Memory, Survey
from tonnage.decide.provision import project
from tonnage.decide.repair import verdicts
from tonnage.decide.settings import Settings
from tonnage.model.disruption import DELETED, DRIFTED
from tonnage.model.frozen import FrozenMap
from tonnage.model.market import Market
from tonnage.model.objects import Event
from tonnage.model.plan import Eviction, Move, Plan, Reason, Removal, Stay, Wait
from tonnage.model.pods import Pod
from tonnage.state.fleet import Stage
from tonnage.state.view import View

_MOST_ROUNDS = 12
# Nodes are replaced a few at a time, so what they themselves draw on these is no obstacle.
_BUDGETS = (Reason.POOL_LIMIT, Reason.AZURE_QUOTA, Reason.GROUP_MAX, Reason.CLUSTER_LIMIT)


def with_moves(plan: Plan, view: View, market: Market, now: float, settings: Settings) -> Plan:
    if not any(machine.node and (machine.pool or machine.group) for machine in view.machines()):
        return plan
    view, memory = _after(plan, view), Memory()
    moves: list[Move] = []
    homeless: list[Wait] = []
    health = verdicts(view, now, settings)
    forced = [(name, reason) for name, (reason, _) in health.forced.items() if name not in view.moving]
    going = dict(forced[: int(min(deletions_left(view, settings.caps, now)[0], len(forced)))])
    going |= {m.name: DELETED for m in view.machines() if m.stage is Stage.LEAVING and m.pool in view.pools}
    view.moving.update(going)
    for reason in sorted(set(going.values())):
        nodes = [name for name, why in going.items() if why == reason]
        found, waits = forced_moves(Survey(view, market, now, settings, memory), nodes, reason)
        moves += _begin(view, found, now)
        homeless += waits
    stays: dict[str, Stay] = {}
    for _ in range(_MOST_ROUNDS):
        result = search(view, market, now, settings, memory)
        moves += _begin(view, result.moves, now)
        stays = result.stays
        if not result.moves and result.changes_at != now:
            break
    later = sorted(set(result.drifted) - view.moving.keys())
    homeless += _would_not_fit(Survey(view, market, now, settings, memory), later)
    static_stays, static_homeless = _static_drift(view, market, now, settings)
    homeless += static_homeless
    braked = {name: Stay("RepairBrake", why) for name, why in health.braked.items()}
    left_out = _left_out(view, going, moves, homeless)

    def is_empty(name: str) -> bool:
        """Then the plan has said why it stays."""
        return name in plan.stays and not tenants(view, name)

    of_groups = {name: stay for name, stay in plan.stays.items() if (m := view.machine(name)) and m.group}
    removals = (Removal(name, move.reason) for move in moves if move.reason != DELETED for name in move.nodes)
    return structs.replace(
        plan,
        moves=tuple(moves),
        launches=(*plan.launches, *(launch for move in moves for launch in move.launches)),
        evictions=(
            *plan.evictions,
            *(Eviction(p.key, p.node_name, move.reason) for move in moves for p in move.pods),
            *(Eviction(p.key, p.node_name, going[p.node_name]) for p in left_out if p.owner is None),
        ),
        removals=(*plan.removals, *removals),
        headroom=reseated(plan.headroom, view, market),
        homeless=tuple(sorted(homeless, key=lambda wait: wait.pod)),
        stays=FrozenMap(
            {
                **plan.stays,
                **{
                    name: stay
                    for name, stay in stays.items()
                    if name not in view.moving and not is_empty(name)
                },
                **of_groups,
                **static_stays,
                **braked,
            }
        ),
        warnings=(*plan.warnings, *_still_drifted(later, stays), *map(_fate, left_out)),
    )


def _after(plan: Plan, view: View) -> View:
    view = project(view, plan)
    view.moving.update((removal.node, removal.reason) for removal in plan.removals)
    return view


def _begin(view: View, moves: list[Move], now: float) -> list[Move]:
    for move in moves:
        note_begun(view, move, now)
        for launch in move.launches:
            view.apply(Event(launch.claim))
        for heir in move.heirs:
            view.hold(heir)
        move_headroom(view, move, {})
    return moves


def _would_not_fit(survey: Survey, drifted: list[str]) -> list[Wait]:
    """Whatever holds these nodes for now, their pods will have to go somewhere."""
    view = survey.view
    leaving = [survey.candidate(m, tenants(view, m.name)) for m in survey.machines if m.name in drifted]
    if not leaving:
        return []
    waits = best_effort(survey.scene_for(DRIFTED), leaving).homeless
    stuck = survey.memory.drift_tried
    return [wait for wait in waits if wait.reason not in _BUDGETS or view.pods[wait.pod].node_name in stuck]


def _static_drift(
    view: View, market: Market, now: float, settings: Settings
) -> tuple[dict[str, Stay], list[Wait]]:
    """A pod of a drifted static node has no place if it would have none even were its pool free to buy."""
    static = {pool.name: pool for pool in view.pools.values() if pool.replicas is not None}
    if not static:
        return {}, []
    view = view.snapshot()
    for pool in static.values():
        view.apply(Event(structs.replace(pool, replicas=None)))
    survey = Survey(view, market, now, settings, Memory())
    stays = {
        m.name: Stay("StaticPool", f"it has drifted ({drift.message}), and waits for {m.pool} to replace it")
        for m in survey.machines
        if m.pool in static and m.name not in view.moving and (drift := survey.drifted.get(m.name))
    }
    return stays, _would_not_fit(survey, list(stays))


def _left_out(view: View, going: Iterable[str], moves: list[Move], homeless: list[Wait]) -> list[Pod]:
    """The pods of nodes that go in any case, for which no successor is planned."""
    known = {pod.key for move in moves for pod in move.pods} | {wait.pod for wait in homeless}
    return [pod for name in going for pod in tenants(view, name) if pod.key not in known]


def _fate(pod: Pod) -> str:
    if pod.owner is None:
        return f"Pod/{pod.key}: it has no controller, and ends with node {pod.node_name}."
    return f"Node/{pod.node_name}: its drain waits for pod {pod.key}, which may not be evicted now."


def _still_drifted(names: list[str], stays: dict[str, Stay]) -> Iterable[str]:
    by_cause: dict[str, list[str]] = {}
    for name in names:
        by_cause.setdefault(stays[name].reason if name in stays else "", []).append(name)
    for first, *others in by_cause.values():
        why = stays[first].message if first in stays else "it has drifted, and is replaced later"
        yield f"Node/{first}{f' and {len(others):,} more' if others else ''}: {why}."
