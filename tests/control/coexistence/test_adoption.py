"""Owning only some pools, keeping every node, and giving way to other controllers."""

import asyncio
import contextlib
from asyncio import sleep

import pytest
from msgspec import structs

from tests.build import frozen, node, pod, pool
from tests.control.disruption.test_forced import ONE_SIZE, UP, WEB, names, restart, settings, sicken
from tests.control.harness import World, virtual
from tests.live import eventually
from tests.nodegroups import GroupWorld, group, running
from tonnage.control.coexistence.detection import Coexistence
from tonnage.control.coexistence.ownership import Ceded
from tonnage.decide.settings import Settings
from tonnage.model.coexistence import OtherController, Sign
from tonnage.model.disruption import Caps
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import NODE_POOL
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.pods import Phase, Pod
from tonnage.model.pools import NodeBudget, NodeClass
from tonnage.ports.errors import PortError

HOUR = 3600
FREE = {"budgets": [NodeBudget(nodes=100, percent=True)]}
OURS, THEIRS = pool("ours", **FREE), pool("theirs", node_class="other", expire_after=HOUR, **FREE)
OTHER = NodeClass(name="other")
ONLY_OURS, KEEPING = settings(node_pools=frozenset({"ours"})), settings(caps=Caps(scale_down=False))


def tied(name, to, cpu=1):
    return pod(name, cpu, node_selector={NODE_POOL: to}, **WEB)


async def restart_with(world, chosen):
    await world.stop()
    world._scenario = structs.replace(
        world._scenario, config=structs.replace(world._scenario.config, settings=chosen)
    )
    world.start()


def of_pool(world, name):
    return [each for each in (*world.claims, *world.nodes) if each.pool == name]


class Signs:
    """Another controller's writes: it renews each sign for as long as it is alive."""

    def __init__(self, world, *signs):
        self.world, self.signs, self.alive, self.failing = world, signs, True, False

    async def read(self):
        if self.failing:
            raise PortError("no answer")
        if self.alive:
            self.signs = [structs.replace(sign, at=self.world.now()) for sign in self.signs]
        return self.signs


@contextlib.asynccontextmanager
async def looking_out(world, *signs, ignored=()):
    await restart(world)
    source = Signs(world, *signs)
    coexistence = Coexistence(world.controller.hub, source.read, ignored)
    await coexistence.first_look()
    async with asyncio.TaskGroup() as owner:
        task = owner.create_task(coexistence.run())
        yield source
        task.cancel()


KARPENTER = Sign(OtherController.KARPENTER, "Lease karpenter/karpenter-leader-election", 0, 60)
AUTOSCALER = Sign(OtherController.CLUSTER_AUTOSCALER, "Lease kube-system/cluster-autoscaler", 0, 60)


@pytest.mark.parametrize("mishap", ["empty", "drifted", "expired", "unhealthy", "deleted"])
@virtual
async def test_nothing_of_another_pool_is_changed_until_it_is_named(mishap):
    theirs = THEIRS if mishap == "expired" else structs.replace(THEIRS, expire_after=None)
    async with World(OURS, theirs, OTHER, tied("p", "theirs"), market=both_classes()) as world:
        await sleep(UP)
        await restart_with(world, ONLY_OURS)
        [claim], [machine] = world.claims, world.nodes
        if mishap == "empty":
            world.cluster.remove(Pod, "default/p")
        elif mishap == "drifted":
            world.change(theirs, labels=FrozenMap({"team": "b"}))
        elif mishap == "unhealthy":
            sicken(world, machine)
        elif mishap == "deleted":
            world.change(claim, deleted_at=world.now())
        before = of_pool(world, "theirs")
        world.cluster.class_statuses.clear()
        world.cluster.pool_statuses.clear()
        await sleep(2 * HOUR)
        assert (of_pool(world, "theirs"), world.cluster.evictions) == (before, 0)
        assert (list(world.cluster.pool_statuses), list(world.cluster.class_statuses)) == (
            ["ours"],
            ["default"],
        )
        assert world.cluster.all(NodeClass)["other"].finalized

        await restart_with(world, settings())
        await sleep(HOUR / 2)
        assert claim.uid not in {each.uid for each in world.claims}


def both_classes():
    sizes = ONE_SIZE.instance_types["default"]
    return structs.replace(ONE_SIZE, instance_types=FrozenMap({"default": sizes, "other": sizes}))


@virtual
async def test_another_pools_nodes_take_pods_but_only_ours_are_bought():
    heavy = pool("theirs", weight=100)
    async with World(OURS, heavy, pod("first", 0.5), market=ONE_SIZE) as world:
        await sleep(UP)
        await restart_with(world, ONLY_OURS)
        for each in pod("fits", 0.5), pod("more", 1.5), tied("stuck", "theirs", 1.5):
            world.cluster.put(each)
        await sleep(UP)
        assert world.pod("fits").node_name == world.pod("first").node_name
        assert sorted(claim.pool for claim in world.claims) == ["ours", "theirs"]
        assert world.pod("more").node_name
        assert world.pod("stuck").pending


@virtual
async def test_another_pools_claim_is_coming_room_until_it_is_overdue():
    async with World(OURS, pool("theirs"), market=ONE_SIZE, settings=ONLY_OURS) as world:
        room = node("any").allocatable
        labels = FrozenMap({NODE_POOL: "theirs"})
        fields = {"labels": labels, "node_class": "default", "allocatable": room, "created_at": world.now()}
        world.cluster.put(NodeClaim(name="theirs-1", **fields))
        world.cluster.put(pod("p"))
        async with looking_out(world):
            await sleep(14 * 60)
            assert names(world.claims) == {"theirs-1"}
            await sleep(60 + 2 * UP)
            assert world.pod("p").node_name.count("ours")


@virtual
async def test_a_leaked_vm_of_another_pool_is_not_collected():
    async with World(OURS, pool("theirs"), tied("a", "ours"), tied("b", "theirs")) as world:
        await sleep(UP)
        await world.stop()
        for obj in (*world.cluster.all(Pod).values(), *world.claims):
            world.cluster.remove(type(obj), obj.key)
        await restart_with(world, ONLY_OURS)
        await sleep(HOUR)
        assert {asset.pool for asset in await world.cloud.assets()} == {"theirs"}


@pytest.mark.parametrize("cause", ["empty", "underused", "drifted", "expired", "surplus"])
@virtual
async def test_without_scale_down_every_node_stays(cause):
    fields = {"expired": {"expire_after": HOUR}, "surplus": {"replicas": 2}}.get(cause, {})
    main = pool(**FREE, **fields)
    load = [pod(f"{name}{n}", cpu, **WEB) for n in (0, 1) for name, cpu in (("big", 1.2), ("small", 0.4))]
    async with World(main, load, market=ONE_SIZE, settings=KEEPING) as world:
        await sleep(UP)
        claims = names(world.claims)
        for each in load:
            if cause == "empty" or (cause in ("underused", "surplus") and each.name.startswith("big")):
                world.cluster.remove(Pod, each.key)
        changes = {"drifted": {"labels": FrozenMap({"team": "b"})}, "surplus": {"replicas": 1}}
        world.change(main, **changes.get(cause, {}))
        await sleep(2 * HOUR)
        assert (len(claims), names(world.claims), world.cluster.evictions) == (2, claims, 0)
        assert not any(each.taints for each in world.nodes)
        said = {each.type: each.status for each in world.cluster.pool_statuses["default"].conditions}
        assert said["ScaleDownEnabled"] is False

        await restart_with(world, settings())
        await sleep(HOUR / 2)
        assert claims - names(world.claims)


@virtual
async def test_without_scale_down_a_broken_node_is_still_replaced():
    async with World(pool(), pod("p", **WEB), settings=KEEPING) as world:
        await sleep(UP)
        [claim] = world.claims
        sicken(world, world.nodes[0])
        await sleep(HOUR / 2)
        assert claim.uid not in {each.uid for each in world.claims}


@virtual
async def test_pools_are_left_to_karpenter_for_as_long_as_it_renews_its_lease(caplog):
    caplog.set_level("WARNING", "tonnage.control")
    async with World(pool(), pod("old", 1.5), market=ONE_SIZE) as world:
        await sleep(UP)
        before = world.claims
        async with looking_out(world, KARPENTER) as karpenter:
            world.cluster.put(pod("new", 1.5, node_selector={NODE_POOL: "default"}))
            world.cluster.put(pod("small", 0.1))
            await sleep(600)
            assert (world.claims, world.pod("new").pending) == (before, True)
            assert world.pod("small").node_name
            assert world.reasons().count("RivalRunning") == 1
            assert "Karpenter is running (see Lease karpenter/" in caplog.text
            assert "scale it to zero" in caplog.text

            karpenter.alive, karpenter.failing = False, True
            await sleep(600)
            assert world.claims == before, "an outage is no sign that it has gone"
            karpenter.failing = False
            await sleep(UP + 10)
            assert world.pod("new").node_name


@virtual
async def test_a_first_look_that_gets_no_answer_is_no_verdict():
    async with World(pool()) as world:
        hub, karpenter = world.controller.hub, Signs(world, KARPENTER)
        karpenter.failing = True
        looking = asyncio.create_task(Coexistence(hub, karpenter.read).first_look())
        await sleep(60)
        assert not looking.done()
        karpenter.failing = False
        await looking
        assert hub.ownership.ceded.pools


@virtual
async def test_a_karpenter_that_starts_later_keeps_an_empty_node_from_being_removed():
    async with World(pool(), pod("p")) as world, looking_out(world) as signs:
        await sleep(UP)
        signs.signs = [KARPENTER]
        await sleep(6)
        world.cluster.remove(Pod, "default/p")
        await sleep(600)
        assert len(world.nodes) == 1
        signs.alive = False
        await sleep(200)
        assert not world.nodes


@pytest.mark.parametrize(("lease", "waits"), [(False, True), (True, False)])
@virtual
async def test_a_new_claim_shows_karpenter_unless_its_lease_has_run_out_since(lease, waits):
    async with World(pool(), pod("old", 1.5), market=ONE_SIZE) as world:
        await sleep(UP)
        world.change(world.claims[0], annotations=FrozenMap({"karpenter.sh/nodepool-hash": "1"}))
        async with looking_out(world, *[KARPENTER] * lease) as signs:
            signs.alive = False
            world.cluster.put(pod("new", 1.5))
            await sleep(300)
            assert world.pod("new").pending is waits
            await sleep(900)
            assert world.pod("new").node_name


@virtual
async def test_a_claim_that_karpenter_has_just_made_gets_no_vm_from_tonnage():
    async with World(pool()) as world, looking_out(world):
        await sleep(1)
        marks = {"labels": {NODE_POOL: "default"}, "annotations": {"karpenter.sh/nodepool-hash": "1"}}
        world.cluster.put(
            NodeClaim(name="new", node_class="default", created_at=world.now(), **frozen(marks))
        )
        before = world.claims
        await sleep(600)
        assert (world.claims, await world.cloud.assets()) == (before, [])


@virtual
async def test_a_move_under_way_is_undone_when_karpenter_starts():
    async with World(pool(**FREE), pod("p", **WEB)) as world, looking_out(world) as signs:
        await sleep(UP)
        [old] = world.claims
        world.change(pool(), labels=FrozenMap({"team": "b"}))
        await eventually(lambda: world.cluster.all(Node)[old.node_name].taints, "the old node to be tainted")
        world.controller.hub.ownership.cede(Ceded(pools="Karpenter is running"))
        signs.signs = [KARPENTER]
        await sleep(HOUR)
        assert (world.cluster.evictions, world.pod("p").node_name) == (0, old.node_name)
        assert not world.cluster.all(Node)[old.node_name].taints


@virtual
async def test_another_controller_can_be_ignored_and_an_unknown_pool_is_named(caplog):
    caplog.set_level("WARNING", "tonnage.control")
    chosen = settings(node_pools=frozenset({"ours", "uors"}))
    async with (
        World(OURS, pod("p"), settings=chosen) as world,
        looking_out(world, KARPENTER, ignored=[OtherController.KARPENTER]),
    ):
        await sleep(UP)
        assert world.pod("p").node_name
        assert caplog.text.count('there is no NodePool "uors". The nearest is ours.') == 1


@pytest.mark.parametrize(("named", "left"), [({"a", "elsewhere"}, {"a"}), (None, {"a", "b"}), (set(), set())])
@virtual
async def test_only_the_groups_that_cluster_autoscaler_has_are_left_to_it(named, left):
    status = Sign(
        OtherController.CLUSTER_AUTOSCALER, "ConfigMap", 0, 90, frozenset(named or ()), is_our_status=True
    )
    signs = [AUTOSCALER] if named is None else [AUTOSCALER, status]
    groups = running(group("a"), 1), running(group("b"), 1)
    async with GroupWorld(*groups) as world, looking_out(world, *signs) as autoscaler:
        await sleep(HOUR / 2)
        assert world.sizes() == {name: int(name in left) for name in "ab"}
        assert not any(each.taints for each in world.nodes)
        assert not world.cluster.status
        assert ("RivalRunning" in world.reasons()) == bool(left)
        autoscaler.alive = False
        await sleep(HOUR / 2)
        assert world.sizes() == {"a": 0, "b": 0}
        assert world.cluster.status


@virtual
async def test_a_group_is_given_up_while_tonnage_runs():
    async with GroupWorld(running(group("a"), 1)) as world, looking_out(world) as signs:
        await sleep(30)
        signs.signs = [AUTOSCALER]
        await sleep(6)
        world.add(pod("p", 3), pod("q", 3))
        await sleep(600)
        assert (world.grows, len(world.pending())) == ([], 1)
        signs.alive = False
        await sleep(300)
        assert (world.grows, world.pending()) == ([("a", 2)], [])


@pytest.mark.parametrize("is_lost", [False, True])
@virtual
async def test_yunikorns_pods_are_left_alone_while_it_runs(is_lost):
    labels = {"component": "yunikorn-scheduler"}
    scheduler = pod("scheduler", 0.1, labels=labels, node_name="n", phase=Phase.RUNNING)
    chosen = Settings(scheduler_names=frozenset({"tonnage", "yunikorn"}))
    load = pod("theirs", scheduler_name="yunikorn"), pod("ours")
    async with World(node("n"), scheduler, *load, settings=chosen) as world, looking_out(world):
        await sleep(60)
        assert (world.pod("theirs").node_name, world.pod("ours").node_name) == ("", "n")
        assert not world.pod("theirs").unschedulable
        assert "RivalRunning" in world.reasons()
        if is_lost:
            world.change(world.pod("scheduler"), ready=False, deleted_at=world.now())
        else:
            world.cluster.remove(Pod, scheduler.key)
        await sleep(10)
        assert world.pod("theirs").node_name == "n"
