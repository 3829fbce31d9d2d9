"""What the controllers write in the journal."""

import asyncio
from asyncio import sleep

import pytest

from tests.build import daemon_set, node, pod, pods, pool
from tests.control.harness import World, virtual
from tests.nodegroups import GroupWorld, group
from tests.random_cluster import small_market
from tests.sim.queueing import job, queue, tree
from tonnage.control.runtime.background import BackgroundPlanner
from tonnage.control.runtime.journal import KEPT_PER_KIND, Journal, Kind, Purchase
from tonnage.decide.settings import Settings
from tonnage.model.pods import Owner, Pod
from tonnage.model.pools import NodeClass
from tonnage.ports.errors import ConflictError, PortError
from tonnage.state.view import View


def story(world, *kinds):
    decisions = reversed(world.controller.hub.journal.recent(kinds=kinds))
    return [(each.kind, each.reason, pytest.approx(each.usd_per_hour)) for each in decisions]


def test_a_burst_of_binds_pushes_out_no_purchase():
    journal = Journal(lambda: 0)
    journal.record(Kind.BOUGHT, "n", message="x" * 10**6)
    for number in range(10 * KEPT_PER_KIND):
        journal.record(Kind.BOUND, str(number))
    newest, *_, oldest = journal.recent()
    assert (len(journal), newest.number, oldest.subject) == (KEPT_PER_KIND + 1, journal.recorded, "n")
    assert len(oldest.message) <= 1000


@virtual
async def test_a_nodes_life_adds_up_to_nothing():
    async with World(pool(), pod("p", 3), daemon_set("logs", scheduler_name="other")) as world:
        await sleep(200)
        world.cluster.remove(Pod, "default/p")
        await sleep(600)
        assert story(world) == [
            ("bought", "PendingPods", 0.2),
            ("bound", "Scheduled", 0),
            ("removed", "Empty", -0.2),
        ]


@virtual
async def test_so_does_that_of_a_groups_node():
    async with GroupWorld(group("a")) as world:
        world.add(pod("p"))
        await sleep(300)
        world.finish()
        await sleep(3600)
        assert story(world, Kind.BOUGHT, Kind.REMOVED) == [
            ("bought", "PendingPods", 0.2),
            ("removed", "Empty", -0.2),
        ]


@virtual
async def test_a_move_is_followed_by_its_steps():
    async with World(pool(), pod("big", 6), pod("small", 1, owner=Owner("ReplicaSet", "web"))) as world:
        await sleep(200)
        world.cluster.remove(Pod, "default/big")
        await sleep(3600)
        assert story(world)[3:] == [
            ("bought", "Replacement", 0.1),
            ("moved", "Underutilized", -0.3),
            ("evicted", "Underutilized", 0),
            ("bound", "Scheduled", 0),
            ("removed", "Underutilized", -0.4),
        ]


@virtual
async def test_a_preemption_names_both_pods():
    low, high = job("low", cpu=4, on="n", created_at=0), job("high", "b", 4, priority=9, created_at=0)
    async with World(tree(queue("a"), queue("b")), node("n"), low, high) as world:
        await sleep(100)
        (decision,) = world.controller.hub.journal.recent(kinds=[Kind.PREEMPTED])
        assert (decision.subject, decision.node, decision.reason) == ("default/low", "n", "Priority")
        assert "default/high" in decision.message


@virtual
async def test_a_pod_is_refused_once_for_each_reason():
    async with World(node("n"), pod("huge", 100)) as world:
        for number in range(3):
            await sleep(60)
            world.cluster.put(node(f"n{number}"))
        await sleep(60)
        assert [kind for kind, *_ in story(world)] == ["refused"]


@virtual
async def test_a_bind_counts_once_whether_its_answer_is_lost_or_it_is_tried_again():
    faults = iter([ConflictError("no"), PortError("the answer was lost")])

    async def flaky(bind, *args):
        if not isinstance(fault := next(faults), ConflictError):
            await bind(*args)
        raise fault

    world = World(node("n"), pod("p"))
    world.intercept(world.cluster, "bind", flaky)
    async with world:
        await sleep(60)
        assert story(world) == [("refused", "BindFailed", 0), ("bound", "Scheduled", 0)]


@pytest.mark.parametrize(("count", "is_measured"), [(5, True), (501, False)])
def test_a_live_plan_has_a_bound_unless_it_is_large(count, is_measured):
    view = View([NodeClass(name="default"), pool(), *pods("p", count, 0.1)])
    plan = asyncio.run(BackgroundPlanner(Settings())(view, small_market(), 0))
    assert plan.launches
    assert (Purchase(0, 1, 0, plan.listed).gap is not None) == is_measured
