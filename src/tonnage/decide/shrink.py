"""Which empty nodes may go now, within their pools' disruption budgets."""

import math
from collections.abc import Collection

from msgspec import Struct, structs

from tonnage.decide import budgets
from tonnage.decide.groups.markers import SCALE_DOWN_DISABLED
from tonnage.decide.settings import Settings
from tonnage.model.disruption import EMPTY, Caps
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import is_protected
from tonnage.model.market import Market
from tonnage.model.plan import Plan, Removal, Stay
from tonnage.model.pools import NodePool
from tonnage.model.taints import DISRUPTED
from tonnage.state.fleet import Stage
from tonnage.state.machines import Machine
from tonnage.state.view import View

_NO_CAPS = Caps()


class Shrink(Struct, frozen=True):
    removals: tuple[Removal, ...]
    changes_at: float | None  # When the answer could next change with no event to announce it.
    stays: dict[str, Stay]  # The empty nodes that are kept.


def empty_nodes(view: View, now: float, spared: Collection[str] = (), caps: Caps = _NO_CAPS) -> Shrink:
    if not caps.scale_down:
        return Shrink((), None, {})
    removals: list[Removal] = []
    wake_ups: list[float | None] = []
    stays: dict[str, Stay] = {}
    members: dict[str, list[Machine]] = {}
    for machine in view.machines():
        members.setdefault(machine.pool, []).append(machine)
    deletions, deletions_rise_at = budgets.deletions_left(view, caps, now)
    deletions += sum(m.name in view.scaling_down for name in view.pools for m in members.get(name, ()))
    for name, machines in sorted(members.items()):
        pool = view.pools.get(name)
        if pool is None or (quiet_for := _quiet_period(pool)) is None:
            continue
        idle = [m for m in machines if m.name not in spared and is_idle(view, m)]
        due_at = {machine.name: _quiet_since(machine) + quiet_for for machine in idle}
        due = [node for _, node in sorted((at, node) for node, at in due_at.items() if at <= now)]
        allowed = budgets.allowed(view, pool, machines, EMPTY, now) if due else 0
        allowed = max(allowed - sum(_is_left_closed(view, m, due) for m in machines), 0) if due else 0
        going = due[: int(min(allowed, deletions - len(removals)))]
        removals += [Removal(node, EMPTY) for node in going]
        early = Stay("NotQuiet", f"it is empty, but not yet for consolidateAfter, {quiet_for:g} s")
        stays.update((node, early) for node, at in due_at.items() if at > now)
        wake_ups += [at for at in due_at.values() if at > now]
        if len(due) > len(going):
            limit = (
                "the cap on deletions lets" if len(going) < allowed else f"the budgets of NodePool {name} let"
            )
            stays.update(
                dict.fromkeys(due[len(going) :], Stay("Budget", f"it is empty, but {limit} no more go"))
            )
            wake_ups += [*budgets.schedule_changes(pool, EMPTY, now), deletions_rise_at]
    return Shrink(tuple(removals), min(filter(None, wake_ups), default=None), stays)


def is_idle(view: View, machine: Machine) -> bool:
    """Up, unprotected, and holding nothing but daemons. What is on a node that is not Ready is in doubt."""
    node = machine.node
    if node is None or not node.ready or machine.stage is not Stage.READY:
        return False
    fleet, row = view.fleet, view.fleet.row_of[node.name]
    if any(not fleet.census.residents[key].pod.is_daemon for key in fleet.pods_on[row]):
        return False
    return not (node.name in view.moving or node.name in view.headroom or _is_pinned(view, machine))


def stays_when_empty(view: View, machine: Machine) -> bool:
    """Whether its pool or an annotation keeps it, whatever else does."""
    pool = view.pools.get(machine.pool)
    return _is_pinned(view, machine) or not (machine.group or (pool and _quiet_period(pool) is not None))


def _quiet_period(pool: NodePool) -> float | None:
    """None if Tonnage removes none of its nodes for being empty."""
    return pool.consolidate_after if pool.node_class and pool.replicas is None else None


def _is_pinned(view: View, machine: Machine) -> bool:
    if machine.node and machine.node.annotations.get(SCALE_DOWN_DISABLED) == "true":
        return True
    pods = (resident.pod for resident in view.fleet.residents(view.fleet.row_of[machine.name]))
    return any(is_protected(each.annotations) for each in (machine.node, machine.claim, *pods) if each)


def _is_left_closed(view: View, machine: Machine, due: Collection[str]) -> bool:
    """Its removal has met a failed write, and it is neither going on nor open again."""
    is_chosen = machine.name in view.scaling_down and machine.stage is Stage.READY
    return is_chosen and machine.name not in due and bool(machine.node and DISRUPTED in machine.node.taints)


def _quiet_since(machine: Machine) -> float:
    claim, node = machine.claim, machine.node
    moments = [claim.last_pod_event_at, claim.initialized_at] if claim else []
    return max(
        (at for at in [*moments, node.created_at if node else None] if at is not None), default=-math.inf
    )


def with_empty_nodes(plan: Plan, view: View, market: Market, now: float, settings: Settings) -> Plan:
    """For a plan on files: adds the empty nodes that go, and why the others stay."""
    view = view.snapshot()
    for key in plan.released:
        view.release(key)
    shrink = empty_nodes(view, now, {each.node for each in plan.binds + plan.holds}, settings.caps)
    kept = {node for each in plan.headroom for node, _ in each.seats}
    removals = tuple(each for each in shrink.removals if each.node not in kept)
    return structs.replace(plan, removals=removals, stays=FrozenMap(shrink.stays))
