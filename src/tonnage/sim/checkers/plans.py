"""Judges a plan by replaying it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from tonnage.model.labels import DO_NOT_DISRUPT
from tonnage.model.market import Market
from tonnage.model.objects import Object
from tonnage.model.plan import Placement, Plan
from tonnage.model.volumes import CsiNode
from tonnage.sim.checkers.launches import LaunchInspector
from tonnage.sim.checkers.rules import bind, breaches
from tonnage.sim.checkers.supply import Supply
from tonnage.sim.checkers.world import World

_USD_TOLERANCE = 1e-6


def check_plan(objects: Sequence[Object], market: Market, plan: Plan) -> list[str]:
    """Everything that is wrong with a plan for these objects. Empty is good."""
    world = World(objects)
    return [
        *_roll_call_faults(world, plan),
        *_hold_faults(plan),
        *_name_faults(world, plan),
        *LaunchInspector(world, Supply(world, market)).faults(plan.launches),
        *_removal_faults(world, plan),
        *_yardstick_faults(plan),
        *_replay_faults(world, plan),  # Last, because it changes the world.
    ]


def _roll_call_faults(world: World, plan: Plan) -> Iterator[str]:
    mentions = Counter(placement.pod for placement in plan.binds)
    mentions.update(key for launch in plan.launches for key in launch.pods)
    mentions.update(wait.pod for wait in plan.waiting)
    for pod in world.pending():
        if (count := mentions.pop(pod.key, 0)) != 1:
            yield f"pod {pod.key} appears {count} times among binds, launches and waiting"
    for key in mentions:
        yield f"pod {key} is in the plan, but is not a pending pod"
    for wait in plan.waiting:
        if not wait.message.strip():
            yield f"pod {wait.pod} waits without a message"


def _hold_faults(plan: Plan) -> Iterator[str]:
    promised = Counter((key, launch.name) for launch in plan.launches for key in launch.pods)
    promised.update((wait.pod, wait.node) for wait in plan.waiting if wait.node)
    held = Counter((placement.pod, placement.node) for placement in plan.holds)
    for pod, node in promised - held:
        yield f"pod {pod} is promised {node}, but has no hold there"
    for pod, node in held - promised:
        yield f"pod {pod} has a hold on {node} that no launch or wait shows"


def _name_faults(world: World, plan: Plan) -> Iterator[str]:
    taken = {*world.nodes, *world.node_claims}
    for launch in plan.launches:
        if launch.name in taken:
            yield f"launch {launch.name}: its name is taken"
        taken.add(launch.name)


def _removal_faults(world: World, plan: Plan) -> Iterator[str]:
    targets = {placement.node for placement in (*plan.binds, *plan.holds)}
    for removal in plan.removals:
        node = world.nodes.get(removal.node)
        pool = world.pools.get(node.pool) if node else None
        if not node or not pool or not pool.node_class:
            yield f"removal of {removal.node}: it is not a node of one of our pools"
            continue
        if tenants := world.tenants(node.name):
            yield f"removal of {node.name}: it holds {tenants[0]}"
        if node.annotations.get(DO_NOT_DISRUPT) == "true":
            yield f"removal of {node.name}: it is marked do-not-disrupt"
        if node.name in targets:
            yield f"removal of {node.name}: the plan also places a pod on it"


def _yardstick_faults(plan: Plan) -> Iterator[str]:
    for name, yardstick, total in (
        ("listed", plan.listed, sum(launch.usd_per_hour for launch in plan.launches)),
        ("effective", plan.effective, sum(launch.effective_usd_per_hour for launch in plan.launches)),
    ):
        if yardstick is None:
            continue
        price = yardstick.usd_per_hour
        if not math.isclose(price, total, abs_tol=_USD_TOLERANCE):
            yield f"the {name} price is {price}, but the launches add up to {total}"
        if yardstick.lower_bound > price + _USD_TOLERANCE:
            yield f"the {name} lower bound {yardstick.lower_bound} is above the price {price}"
        # Only the effective price is minimised, so an overlay may lift the listed one above first fit's.
        must_win = name == "effective" and yardstick.baseline_comparable
        if must_win and price > yardstick.baseline + _USD_TOLERANCE:
            yield f"the {name} price {price} is above the baseline {yardstick.baseline}"


def join_claims_in_flight(world: World) -> None:
    for claim in world.claims_in_flight():
        node = world.once_joined(claim)
        world.join(node)
        if node.name not in world.csi_nodes:
            world.put(CsiNode(node.name, claim.attach_limits))


def _replay_faults(world: World, plan: Plan) -> Iterator[str]:
    for placement in plan.binds:
        if placement.node in world.nodes and not world.nodes[placement.node].ready:
            yield f"bind of {placement.pod} to {placement.node}: the node is not Ready"
        yield from _place(world, placement, "bind")
    join_claims_in_flight(world)
    for launch in plan.launches:
        world.join(launch.node)
        world.put(CsiNode(launch.node.name, launch.attach_limits))
    for placement in plan.holds:
        yield from _place(world, placement, "hold")


def _place(world: World, placement: Placement, step: str) -> Iterator[str]:
    what = f"{step} of {placement.pod} to {placement.node}"
    pod, node = world.pods.get(placement.pod), world.nodes.get(placement.node)
    if node is None:
        yield f"{what}: there is no such node at that point"
    elif pod is not None and pod.pending:  # The roll call reports any other pod.
        yield from (f"{what}: {breach}" for breach in breaches(world, pod, node, placement.volumes))
        bind(world, pod, node, placement.volumes)
