"""For a plan on files: what the controller of node groups would do besides buying for pods."""

import math
from collections import Counter
from collections.abc import Iterator

from msgspec import structs

from tonnage.decide.budgets import deletions_left
from tonnage.decide.groups.claims import zone_counts
from tonnage.decide.groups.health import cluster_fault
from tonnage.decide.groups.markers import candidate_since
from tonnage.decide.groups.removals import calm_times, choose
from tonnage.decide.groups.unneeded import Unneeded, survey
from tonnage.decide.provision import project
from tonnage.decide.settings import Settings
from tonnage.model.frozen import FrozenMap
from tonnage.model.group_policy import GroupPolicy
from tonnage.model.market import Market
from tonnage.model.plan import Eviction, Plan, Removal, Stay
from tonnage.state.view import View

SCALE_DOWN, UNNEEDED, UNREADY = "ScaleDown", "Unneeded", "Unready"


def with_upkeep(plan: Plan, view: View, market: Market, now: float, settings: Settings) -> Plan:
    """Adds the nodes that have been unneeded for long enough."""
    if not view.groups:
        return plan
    after = project(view, plan)
    growing = {launch.claim.group for launch in plan.launches} - {""}
    deletions = deletions_left(view, settings.caps, now)[0] - len(plan.removals)
    going, stays = _scale_down(
        after, growing, {hold.node for hold in plan.holds}, now, settings.groups, deletions
    )
    return structs.replace(
        plan,
        removals=(
            *plan.removals,
            *(Removal(each.node, UNNEEDED if each.ready else UNREADY) for each in going),
        ),
        evictions=(
            *plan.evictions,
            *(Eviction(p.key, each.node, SCALE_DOWN) for each in going for p in each.pods),
        ),
        stays=FrozenMap({**plan.stays, **stays}),
        warnings=(*plan.warnings, *_uneven_zones(plan, view)),
    )


def _scale_down(
    view: View, growing: set[str], spared: set[str], now: float, policy: GroupPolicy, deletions: float
) -> tuple[list[Unneeded], dict[str, Stay]]:
    """The nodes that go, and why each other node of a group stays."""
    if halt := _halt(view, policy):
        return [], {machine.name: halt for machine in view.machines() if machine.group and machine.node}
    added = dict.fromkeys(growing, now)
    for claim in view.claims.values():
        node = view.node_of(claim)
        joined_at = node.created_at if node else claim.launched_at
        if claim.group and joined_at is not None:
            added[claim.group] = max(added.get(claim.group, -math.inf), joined_at)
    found = survey(view, now, policy)
    unneeded = [each for each in found.unneeded if each.node not in spared]
    since = {each.node: at for each in unneeded if (at := _unneeded_since(view, each)) is not None}
    choice = choose(
        view,
        unneeded,
        now,
        policy,
        since=since,
        calm_at=calm_times(view, policy, added, {}, {}),
        deletions=deletions,
    )
    return choice.removals, found.stays | choice.stays


def _halt(view: View, policy: GroupPolicy) -> Stay | None:
    if not policy.scale_down_enabled:
        return Stay("ScaleDownDisabled", "--scale-down-enabled is off")
    fault = cluster_fault(view, policy)
    return Stay("ClusterUnhealthy", f"the cluster is unhealthy: {fault}") if fault else None


def _unneeded_since(view: View, each: Unneeded) -> float | None:
    """By the candidate taint, or else by the last arrival. No age says since when a node is not ready."""
    node = view.nodes[each.node]
    if (marked := candidate_since(node)) is not None or not each.ready or node.created_at is None:
        return marked
    return max([node.created_at, *(pod.created_at or 0 for pod in each.pods)])


def _uneven_zones(plan: Plan, view: View) -> Iterator[str]:
    """Azure puts each VM of a set in its emptiest zone, whatever the pod that it is for needs."""
    have = zone_counts(view)
    for name, group in sorted(view.groups.items()):
        wanted = Counter(launch.zone for launch in plan.launches if launch.claim.group == name)
        if wanted and group.template:
            counts = {
                each.zone: have[name][each.zone] + wanted[each.zone] for each in group.template.offerings
            }
            level = max(counts[zone] for zone in wanted) - 1
            if extra := sum(max(level - count, 0) for count in counts.values()):
                yield (
                    f"Node group {name} spans zones, and Azure fills its emptiest zone first: it may take "
                    f"{extra} or more further nodes to get those in {', '.join(sorted(wanted))}. "
                    "Use one scale set for each zone."
                )
