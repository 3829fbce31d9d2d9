"""Consolidates a deliberately wasteful cluster on virtual time, and then watches it for a day.

python -m benchmarks.wasteful [--nodes 200] [--seed 0]
"""

import argparse
import asyncio
import itertools
import time
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from msgspec import structs

from benchmarks.packing import AGENT, AMD64
from tonnage.azure.catalog.builtin import builtin_catalog
from tonnage.azure.catalog.instance_types import market
from tonnage.cli.render.console import show_table
from tonnage.decide.provision import plan
from tonnage.decide.settings import Settings
from tonnage.model import labels as keys
from tonnage.model.frozen import FrozenMap
from tonnage.model.market import InstanceType
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.objects import Event, Object
from tonnage.model.pods import AffinityTerm, Owner, Phase, Pod, PodDisruptionBudget, PodQuery, PodSpec, Spread
from tonnage.model.pools import NodeClass, NodePool
from tonnage.model.resources import CPU, GIB, MEMORY
from tonnage.model.selectors import Operator, Requirement, equal_to
from tonnage.sim.checkers.rules import breaches
from tonnage.sim.checkers.supply import fixed_labels
from tonnage.sim.checkers.world import World
from tonnage.sim.clock import VirtualLoop
from tonnage.sim.simulation import Scenario, Simulation
from tonnage.state.view import View

DAY = 24 * 3600
POOL = NodePool(
    name="default", requirements=(AMD64, Requirement(keys.CAPACITY_TYPE, Operator.IN, (keys.ON_DEMAND,)))
)
_BOUGHT = ("Standard_D8s_v5", "Standard_D16s_v5", "Standard_E8s_v5", "Standard_D4s_v5")
_PODS_A_NODE = 4


class Convergence(NamedTuple):
    pods: int
    usd_before: float  # An hour, as are the next two.
    usd_after: float
    usd_fresh: float  # Of a plan for the same pods on an empty cluster.
    nodes_after: int
    launches: int
    evictions: int
    seconds: float  # Until the last change.
    later_changes: int  # To any object, in the day after it had settled.
    waiting: int
    violations: tuple[str, ...]


def wasteful_cluster(nodes: int, seed: int = 0) -> Scenario:
    """Makes day-old nodes of four sizes with scattered pods, and a disruption budget of 10%."""
    rng, node_class = Random(seed), NodeClass(name="default")
    on_sale = market(builtin_catalog(), [node_class], "eastus")
    sizes = [size for size in on_sale.instance_types[node_class.name] if size.name in _BOUGHT]
    machines = [_node(f"node-{index:03}", rng.choice(sizes), index % 3) for index in range(nodes)]
    objects: list[Object] = [node_class, POOL, AGENT, *machines]
    world = World(objects)
    for node in machines:
        objects += [structs.replace(pod, phase=Phase.RUNNING, ready=True) for pod in world.join(node)]
    for pods, budget in _deployments(rng, nodes * _PODS_A_NODE):
        objects += [budget] if budget else []
        for pod in pods:
            homes = (node for node in rng.sample(machines, nodes) if not breaches(world, pod, node))
            if home := next(homes, None):
                running = structs.replace(pod, node_name=home.name, phase=Phase.RUNNING, ready=True)
                objects.append(running)
                world.put(running)
    return Scenario(objects=objects, market=on_sale, start=DAY, graceful=True)


def _node(name: str, size: InstanceType, zone: int) -> Node:
    wanted = f"eastus-{zone + 1}", keys.ON_DEMAND
    offering = next(each for each in size.offerings if (each.zone, each.capacity_type) == wanted)
    labels = FrozenMap({**fixed_labels(POOL, size, offering), keys.HOSTNAME: name})
    return Node(name=name, labels=labels, capacity=size.capacity, allocatable=size.allocatable, created_at=0)


def _deployments(rng: Random, pods: int) -> Iterator[tuple[list[Pod], PodDisruptionBudget | None]]:
    """Makes Deployments: a third spread over zones, a tenth over hosts, and half have a PDB."""
    for number in itertools.count():
        if not (replicas := min(rng.choice((2, 3, 3, 6, 6, 12, 30)), pods)):
            return
        pods -= replicas
        name, cores = f"app-{number}", rng.choice((0.1, 0.25, 0.5, 0.5, 1, 1, 2))
        labels = FrozenMap({"app": name})
        own = PodQuery(equal_to(labels), ("default",))
        memory = int(cores * rng.choice((1, 2, 4, 4, 8)) * GIB)
        spec = PodSpec(
            requests=FrozenMap({CPU: int(cores * 1000), MEMORY: memory}),
            scheduler_name="tonnage",
            spread=(Spread(own, keys.ZONE, 1),) if rng.random() < 1 / 3 else (),
            anti_affinity=(AffinityTerm(own, keys.HOSTNAME),) if rng.random() < 0.1 else (),
        )
        model = Pod(namespace="default", name=name, spec=spec, labels=labels, owner=Owner("ReplicaSet", name))
        budget = PodDisruptionBudget(
            namespace="default", name=name, selector=own.selector, max_unavailable="25%"
        )
        members = [structs.replace(model, name=f"{name}-{index}") for index in range(replicas)]
        yield members, budget if rng.random() < 0.5 else None


def converge(scenario: Scenario) -> Convergence:
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(_converge(scenario))


async def _converge(scenario: Scenario) -> Convergence:
    world, changes = Simulation(scenario), list[Event]()
    usd_before = sum(vm.usd_per_hour for vm in world.cloud.vms.values())
    async with asyncio.TaskGroup() as owner:
        controller = owner.create_task(world.controller.run())
        settled = await world.settle()
        world.cluster.observers.append(changes.append)
        await asyncio.sleep(DAY)
        controller.cancel()
    outcome = world.outcome(settled=settled)
    pods = [pod for pod in world.cluster.all(Pod).values() if not pod.is_daemon]
    return Convergence(
        pods=len(pods),
        usd_before=usd_before,
        usd_after=outcome.usd_per_hour_at_end,
        usd_fresh=_fresh_price(scenario),
        nodes_after=outcome.nodes_at_end,
        launches=outcome.nodes_launched,
        evictions=outcome.evictions,
        seconds=outcome.seconds,
        later_changes=len(changes),
        waiting=sum(pod.pending for pod in pods),
        violations=outcome.violations,
    )


def _fresh_price(scenario: Scenario) -> float:
    rest = [obj for obj in scenario.objects if not isinstance(obj, Pod | Node | NodeClaim)]
    pods = [
        structs.replace(pod, node_name="", phase=Phase.PENDING, ready=False)
        for pod in scenario.objects
        if isinstance(pod, Pod) and not pod.is_daemon
    ]
    fresh = plan(View([*rest, *pods]), scenario.market, scenario.start, Settings())
    if fresh.waiting:
        raise SystemExit(f"A fresh plan leaves a pod out: {fresh.waiting[0].message}")
    return sum(launch.usd_per_hour for launch in fresh.launches)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    given, started = parser.parse_args(), time.process_time()
    end = converge(wasteful_cluster(given.nodes, given.seed))
    rows = {
        "Pods": f"{end.pods:,}",
        "Nodes": f"{given.nodes} to {end.nodes_after}",
        "USD an hour": f"{end.usd_before:.2f} to {end.usd_after:.2f}",
        "A fresh plan": f"{end.usd_fresh:.2f}",
        "Above a fresh plan": f"{end.usd_after / end.usd_fresh - 1:.1%}",
        "Launches": f"{end.launches:,}",
        "Evictions": f"{end.evictions:,}",
        "Settled after": f"{end.seconds / 60:.0f} min",
        "Changes in the next day": f"{end.later_changes:,}",
        "Pods left waiting": f"{end.waiting:,}",
        "CPU s": f"{time.process_time() - started:.0f}",
    }
    show_table(["Figure", "Value"], [list(row) for row in rows.items()], right=["Value"])
    if end.violations:
        raise SystemExit("\n".join(end.violations))


if __name__ == "__main__":
    main()
