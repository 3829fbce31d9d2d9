"""Moves in a cluster that does not behave as the plan assumed."""

import asyncio

import pytest
from msgspec import structs

from tests.build import need, pod, term
from tests.control.harness import World, virtual
from tests.decide.running import MARKET, bought, generous, replica
from tests.sim.queueing import budget, pod_group
from tests.sim.random_waste import _groups
from tonnage.decide.settings import Settings
from tonnage.model import labels as keys
from tonnage.model.autoscaler_marks import SAFE_TO_EVICT, SCALE_DOWN_DISABLED
from tonnage.model.disruption import Caps
from tonnage.model.frozen import FrozenMap
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.plan import Placement
from tonnage.model.pods import GroupRef, Owner, Phase, Pod, Submission
from tonnage.model.pools import NodePool
from tonnage.model.taints import DISRUPTED, Taint, Toleration
from tonnage.ports.errors import PortError
from tonnage.state.replacement_holds import inheritance, replacement_key

HOUR = 3600
PROTECTED = {keys.DO_NOT_DISRUPT: "true"}


async def drift(world, labels=FrozenMap({"release": "2"}), **changes):  # noqa: B008
    await asyncio.sleep(5)
    world.change(world.cluster.all(NodePool)["default"], labels=labels, **changes)


async def until(condition):
    for _ in range(10 * HOUR):
        if condition():
            return
        await asyncio.sleep(0.1)
    pytest.fail("it did not happen within the hour")


def names(world):
    return sorted(node.name for node in world.nodes)


@pytest.mark.parametrize("drifts", [False, True])
@virtual
async def test_no_pod_is_evicted_for_a_replacement_that_joins_with_a_taint_and_tries_thin_out(drifts):
    async with World(generous(), bought("old", created_at=-HOUR), replica("p", "old", 1.8)) as world:
        surprise = Taint("policy", "x", DISRUPTED.effect)
        world.alter_joining_nodes(lambda node: structs.replace(node, taints=(*node.taints, surprise)))
        if drifts:
            await drift(world)
        await asyncio.sleep(4 * HOUR)
        assert (names(world), world.cluster.evictions) == (["old"], 0)
        assert 2 <= world.cloud.launched <= 5


@virtual
async def test_a_drain_stops_when_the_replacement_falls_ill():
    pods = [replica(f"p{n}", "old", 0.2, "web") for n in range(8)]
    async with World(generous(), bought("old", created_at=-HOUR), *pods) as world:
        await until(lambda: world.cluster.evictions)
        world.change(next(node for node in world.nodes if node.name != "old"), ready=False)
        await asyncio.sleep(120)
        assert "old" in names(world)
        assert world.cluster.evictions == 2


@virtual
async def test_protected_pods_that_pass_through_do_not_stop_drift():
    async with World(generous(consolidate_after=None), bought("old"), replica("p", "old", 1.8)) as world:
        await drift(world)
        for n in range(20):
            world.cluster.put(pod(f"job{n}", 1, owner=Owner("Job", f"job{n}"), annotations=PROTECTED))
            await asyncio.sleep(20)
            world.cluster.remove(Pod, f"default/job{n}")
            await asyncio.sleep(41)
        assert "old" not in names(world)
        assert world.cloud.launched <= 2


@virtual
async def test_a_pod_that_comes_back_to_the_closed_node_undoes_the_move():
    stubborn = replica("p", "old", 0.5, "web", scheduler_name="default-scheduler", tolerations=[Toleration()])
    nodes = bought("old", created_at=-HOUR), bought("other", "D4", created_at=-HOUR)
    async with World(generous(), *nodes, replica("f", "other", 3, annotations=PROTECTED), stubborn) as world:
        for _ in range(1200):
            await asyncio.sleep(1)
            for each in [each for each in world.cluster.all(Pod).values() if each.pending]:
                world.change(each, node_name="old", phase=Phase.RUNNING, ready=True)
        assert world.cluster.evictions == 1
        assert not world.cluster.all(Node)["old"].taints


@virtual
async def test_a_node_that_an_undone_move_cannot_open_is_opened_later():
    world = World(generous(consolidate_after=None), bought("old"), replica("p", "old", 1.8))

    async def refuse_to_open(real, old, new):
        if isinstance(old, Node) and DISRUPTED in old.taints and world.now() < HOUR:
            raise PortError("internal error")
        return await real(old, new)

    world.intercept(world.cluster, "update", refuse_to_open)
    async with world:
        await drift(world)
        await until(lambda: world.cluster.all(Node)["old"].taints)
        world.change(world.pod("p"), annotations=PROTECTED)
        await asyncio.sleep(2 * HOUR)
        assert (world.cluster.evictions, world.cluster.all(Node)["old"].taints) == (0, ())


@virtual
async def test_a_grace_period_holds_beside_a_node_of_the_same_move_that_has_none():
    pods = replica("kept", "a", 0.5, annotations=PROTECTED), replica("q", "b", 0.5)
    async with World(generous(consolidate_after=None), bought("a", "D2"), bought("b", "D2"), *pods) as world:
        world.change(world.cluster.all(NodeClaim)["a"], termination_grace=48 * HOUR)
        await drift(world)
        await asyncio.sleep(900)
        assert (world.cluster.evictions, world.pod("kept").node_name) == (1, "a")


@pytest.mark.parametrize("boot", [82, 85])
@virtual
async def test_an_edit_that_is_taken_back_gives_back_every_replacement(boot):
    pods = [replica(f"p{n}", "old", 1.5) for n in range(5)]
    world = World(generous(consolidate_after=None), bought("old"), *pods)
    world.cloud.azure.timing = structs.replace(world.cloud.azure.timing, boot=boot)
    async with world:
        await asyncio.sleep(55)
        await drift(world, requirements=(need(keys.INSTANCE_TYPE, "In", "D2"),))
        await until(lambda: world.controller.hub.view.disrupting)
        await asyncio.sleep(15)
        await drift(world, FrozenMap({}), requirements=())
        for n in range(200):
            await asyncio.sleep(3)
            world.change(world.pod("p0"), annotations=FrozenMap({"n": str(n)}))
        assert (names(world), world.cluster.evictions) == (["old"], 0)


@virtual
async def test_an_empty_node_with_scale_down_disabled_stays():
    async with World(
        generous(), bought("a", annotations={SCALE_DOWN_DISABLED: "true"}), bought("b")
    ) as world:
        await asyncio.sleep(900)
        assert names(world) == ["a"]


@virtual
async def test_a_static_node_is_replaced_by_one_that_holds_its_pods():
    async with World(generous(replicas=1), bought("old"), replica("big", "old", 6)) as world:
        await drift(world)
        await asyncio.sleep(900)
        assert [(node.name != "old", node.labels[keys.INSTANCE_TYPE]) for node in world.nodes] == [
            (True, "D8")
        ]


@virtual
async def test_the_pods_that_keep_a_drifted_node_keep_a_static_one_too():
    pods = [
        replica("unsafe", "a", annotations={SAFE_TO_EVICT: "false"}),
        replica("bare", "b", owner=None),
        replica("member", "c", submission=Submission(pod_group=GroupRef("g"))),
        replica("plain", "d"),
    ]
    async with World(
        generous(replicas=4), *(bought(n, "D2") for n in "abcd"), pod_group(1, "g"), *pods
    ) as world:
        await drift(world)
        await asyncio.sleep(900)
        assert (set("abcd") & set(names(world)), world.cluster.evictions) == (set("abc"), 1)


@virtual
async def test_pods_of_expired_static_nodes_wait_for_the_replacements():
    pods = replica("p", "a", 1.5), replica("q", "b", 1.5)
    async with World(generous(replicas=2), bought("a", "D2"), bought("b", "D2"), *pods) as world:
        for name, age in (("a", 100), ("b", 100.2)):
            world.change(world.cluster.all(NodeClaim)[name], expire_after=age)
        await asyncio.sleep(900)
        assert world.outcome(settled=True).waits == (0, 0)


def test_a_successor_with_an_ephemeral_volume_inherits_and_one_with_another_disk_does_not():
    old = replica("web-a", "old", app="web", volume_claims=["web-a-scratch"], ephemeral_volumes=["scratch"])
    room = Placement(replacement_key(old), "new", after=(old,))
    alike = replica("web-b", "", app="web", volume_claims=["web-b-scratch"], ephemeral_volumes=["scratch"])
    assert inheritance(alike, [room], {room.pod: old}) == room
    other = replica("web-b", "", app="web", volume_claims=["other"])
    assert inheritance(other, [room], {room.pod: old}) is None


@virtual
async def test_a_group_that_is_draining_a_node_uses_up_the_cap_on_deletions():
    settings = Settings(scheduler_names=frozenset({"tonnage"}), caps=Caps(deletions_per_hour=1))
    world = World(
        *(generous(limits={"cpu": 2000}), next(_groups(MARKET.instance_types["default"][2]))),
        *(bought("pooled", "D2"), replica("x", "pooled", 1.9, annotations=PROTECTED)),
        *(pod(f"big{n}", 6.5) for n in range(2)),
        settings=settings,
    )
    world.cluster.graceful = True
    async with world:
        await asyncio.sleep(300)
        for n, name in enumerate(name for name in names(world) if name != "pooled"):
            world.cluster.remove(Pod, f"default/big{n}")
            world.cluster.put(replica(f"small{n}", name, 1, grace_seconds=300))
        await until(lambda: world.cluster.evictions)
        world.cluster.remove(Pod, "default/x")
        await asyncio.sleep(900)
        assert len(world.nodes) == 2


@pytest.mark.parametrize(("budgets", "evictions"), [([], 2), ([budget("pair", max_unavailable=1)], 0)])
@virtual
async def test_pods_that_must_share_a_node_move_together_or_not_at_all(budgets, evictions):
    pair = [replica(f"p{n}", "old", 0.5, "pair", affinity=[term("pair")]) for n in range(2)]
    async with World(generous(consolidate_after=None), bought("old"), *pair, *budgets) as world:
        await drift(world)
        await asyncio.sleep(HOUR)
        assert (world.cluster.evictions, world.cloud.launched) == (evictions, evictions // 2)
        assert max(world.outcome(settled=True).waits, default=0) < 5


@pytest.mark.parametrize("grace", [None, 6 * HOUR])
@virtual
async def test_a_replacement_hold_gives_its_room_to_the_pod_that_its_budget_waits_for(grace):
    pods = [replica(name, "old", 1.5, "web") for name in "pq"]
    pool = generous(limits={"cpu": 2000}, consolidate_after=None)
    async with World(pool, bought("old", "D4"), *pods, budget("web", max_unavailable=1)) as world:
        await asyncio.sleep(5)
        world.change(world.cluster.all(NodeClaim)["old"], deleted_at=world.now(), termination_grace=grace)
        await asyncio.sleep(HOUR)
        assert "old" not in names(world)
        assert sorted(bool(each.node_name) for each in world.cluster.all(Pod).values()) == [False, True]


@virtual
async def test_a_protected_pod_gets_room_in_advance_once_a_deadline_is_noted(expect_violation):
    # The referee trusts no noted deadline, as the controller writes them too.
    expect_violation(r"^570\.0s: default/p was deleted directly")
    protected = replica("p", "old", annotations=PROTECTED)
    async with World(generous(consolidate_after=None), bought("old"), protected) as world:
        await asyncio.sleep(5)
        deadline = FrozenMap({keys.DRAIN_DEADLINE: "1970-01-01T00:10:00Z"})
        world.change(world.cluster.all(NodeClaim)["old"], deleted_at=world.now(), annotations=deadline)
        await asyncio.sleep(HOUR)
        assert world.pod("p").node_name != "old"
        assert max(world.outcome(settled=True).waits) < 5


@virtual
async def test_a_pod_that_stays_until_a_distant_deadline_gets_its_room_only_shortly_before():
    kept = replica("p", "old", 1.5, "web", annotations=PROTECTED)
    async with World(generous(consolidate_after=None), bought("old", "D4"), kept) as world:
        await asyncio.sleep(5)
        world.change(world.cluster.all(NodeClaim)["old"], deleted_at=world.now(), termination_grace=6 * HOUR)
        await asyncio.sleep(5 * HOUR)
        assert world.cloud.launched == 0
        await asyncio.sleep(2 * HOUR)
        assert "old" not in names(world)
        assert world.cloud.launched == 1
        assert max(world.outcome(settled=True).waits) < 5
