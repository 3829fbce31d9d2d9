"""Room that is said to be spare must be there, and must be the only reason why an empty node stays."""

from collections.abc import Collection, Iterator

from tonnage.model.buffers import Buffer
from tonnage.model.frozen import EMPTY
from tonnage.model.nodes import Node
from tonnage.model.plan import Plan, Reason
from tonnage.sim.checkers.restraints import is_deleting
from tonnage.sim.checkers.rules import bind, breaches
from tonnage.sim.checkers.world import World


def spare_launches(plan: Plan) -> set[str]:
    """Returns the launches that are for buffers alone."""
    seats = {name for each in plan.headroom for name, _ in each.seats}
    return {each.name for each in plan.launches if each.name in seats and not (each.pods or each.stand_ins)}


def headroom_faults(world: World, plan: Plan) -> Iterator[str]:
    """Checks headroom in the world as the rest of the plan leaves it. It changes the world."""
    moved = {name for move in plan.moves for name in move.nodes}
    removed = {removal.node for removal in plan.removals} - moved
    for each in plan.headroom:
        placed, wanted = len({pod.key for _, pod in each.seats}), each.buffer.replicas
        if placed > wanted or placed != len(each.seats) or (placed < wanted and not each.message):
            yield f"buffer {each.buffer.key} wants {wanted} pods, and has {placed} for no stated reason"
    left = [seat for each in plan.headroom for seat in each.seats if seat[0] not in moved]
    yield from (
        f"removal of {name}: it holds headroom" for name in sorted(removed & {name for name, _ in left})
    )
    # Places are unordered, and a greedy order is sure to work only with a single spread constraint.
    is_plain = len(plan.headroom) == 1 and len(plan.headroom[0].buffer.spec.spread) <= 1
    lenient = () if is_plain else (Reason.TOPOLOGY_SPREAD,)
    while left:  # One pod may make way for another, by affinity or spread.
        failed = []
        for name, pod in left:
            if name in world.nodes and all(
                b.rule in lenient for b in breaches(world, pod, world.nodes[name])
            ):
                bind(world, pod, world.nodes[name], EMPTY)
            else:
                failed.append((name, pod))
        if len(failed) == len(left):
            yield from (f"headroom: there is no room for {pod.key} on {name}" for name, pod in failed)
            return
        left = failed


def may_keep(world: World, node: Node, taken: Collection[str]) -> bool:
    """Whether buffers justify an empty node. For one plain buffer, other nodes must lack the room."""
    buffers = [buffer for buffer in world.buffers.values() if buffer.replicas]
    if not any(_room(world, buffer, node) or buffer.spec.spread for buffer in buffers):
        return False
    spec = buffers[0].spec
    if len(buffers) > 1 or spec.spread or spec.affinity or spec.anti_affinity:
        return True
    others = (each for each in world.nodes.values() if each is not node and each.ready)
    others = (each for each in others if each.name not in taken and not is_deleting(world, each))
    return sum(_room(world, buffers[0], each) for each in others) < buffers[0].replicas


def _room(world: World, buffer: Buffer, node: Node) -> int:
    seated = []
    for pod in buffer.pods():
        if breaches(world, pod, node):
            break
        bind(world, pod, node, EMPTY)
        seated.append(pod)
    for pod in seated:
        world.remove(pod)
    return len(seated)
