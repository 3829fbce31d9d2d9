"""Random load and random trouble, and then calm: every pod must run, and the groups must shrink again."""

import random
from asyncio import sleep

import pytest

from tests.build import daemon_set, pods, spread, term
from tests.control.harness import virtual
from tests.nodegroups import REPLICA_SET, GroupWorld, group
from tonnage.model.group_policy import Expander
from tonnage.model.groups import GroupKind
from tonnage.ports.errors import PortError

NAMES = ("a", "b", "c/G8")


def load(rng, app):
    rules = rng.choice([{}, {}, {"anti_affinity": [term(app)]}, {"spread": [spread(app, max_skew=2)]}])
    return pods(
        app, rng.randint(1, 5), rng.choice([0.3, 1, 3]), labels={"app": app}, owner=REPLICA_SET, **rules
    )


def trouble(rng, world):
    azure, name = world.azure, rng.choice(NAMES)
    exists = name.lower() in azure.groups
    vms = azure.group(name).living if exists else []
    match rng.randrange(8):
        case 0:
            azure.delete_group(name) if exists else world.groups.create(name)
        case 1:
            azure.stock_out(
                rng.choice(["G4", "G8"]), rng.choice(["ZonalAllocationFailed", "SkuNotAvailable"])
            )
        case 2:
            world.groups.unreadable.add(name)
        case 3 if vms:
            azure.delete_vm(rng.choice(vms).name)
        case _:
            azure.restock()
            world.groups.unreadable.clear()


@pytest.mark.long(quick_cases=1)
@pytest.mark.parametrize("seed", range(4))
@virtual
async def test_groups_settle_after_trouble(seed):
    rng, calm = random.Random(seed), []

    async def unreliable(call, *args, **options):
        """It is slow, and may fail before or after it takes effect."""
        for taken in (False, True):
            result = await call(*args, **options) if taken else None
            await sleep(rng.random())
            if not calm and rng.random() < 0.1:
                raise PortError("timed out")
        return result

    groups = [
        group("a", zones=(1, 2, 3), max_size=30),
        group("b", zones=(2,), min_size=1, target=1),
        group("c/G8", 8, zones=(3,), kind=GroupKind.VMS_POOL),
    ]
    policy = {"expanders": (rng.choice(list(Expander)),), "balance_similar_node_groups": rng.random() < 0.5}
    async with GroupWorld(groups, daemon_set("agent"), **policy) as world:
        world.cluster.graceful = True
        for method in ("groups", "group", "grow", "remove"):
            world.intercept(world.groups, method, unreliable)
        for step in range(25):
            world.add(load(rng, f"w{step:02}") if rng.random() < 0.5 else [])
            world.finish(f"w{rng.randrange(step + 1):02}")
            trouble(rng, world)
            await sleep(rng.choice([2, 20, 100, 700]))
            if rng.random() < 0.1:
                await world.restart()
        calm.append(True)
        world.azure.restock()
        world.groups.unreadable.clear()
        for name in NAMES:
            if name.lower() not in world.azure.groups:
                world.groups.create(name)
        await sleep(3 * 3600)
        grows = len(world.grows)
        await sleep(3600)
        assert (world.pending(), len(world.grows)) == ([], grows)
        world.finish("w")
        await sleep(3600)
        assert world.sizes() in ({"a": 0, "b": size, "c/G8": 0} for size in (0, 1))
        assert not any(node.taints or node.cordoned for node in world.nodes)
