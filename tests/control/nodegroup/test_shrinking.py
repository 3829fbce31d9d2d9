"""The controllers shrinking groups, on virtual time."""

from asyncio import sleep

import pytest
from msgspec import structs

from tests.build import pod, query
from tests.control.harness import virtual
from tests.nodegroups import GroupWorld, K, group, on, running
from tonnage.model.autoscaler_marks import CANDIDATE, TO_BE_DELETED
from tonnage.model.frozen import FrozenMap
from tonnage.model.pods import Owner, PodDisruptionBudget
from tonnage.model.taints import Effect, Taint
from tonnage.ports.errors import EvictionRefusedError, PortError

TWO = running(group("a"), 2)
KEEPER, MOVER = on("a1", "keeper", 2), on("a0", "mover", labels={"app": "web"})


def marks(world, name):
    node = world.node(name)
    return {taint.key: taint.value for taint in node.taints}, node.cordoned


@virtual
async def test_a_node_is_marked_closed_drained_and_deleted():
    async with GroupWorld(TWO, KEEPER, MOVER) as world:
        world.cluster.graceful = True
        await sleep(595)
        assert marks(world, "a0") == ({CANDIDATE: "0"}, False)
        assert world.status("a")["scaleDown"]["candidates"] == 1
        assert world.metric("cluster_autoscaler_unremovable_nodes_count", reason="NotUnderutilized") == 1
        await sleep(8)
        assert marks(world, "a0") == ({CANDIDATE: "0", TO_BE_DELETED: "600"}, True)
        assert world.cluster.evictions == 0
        await sleep(27)
        assert (world.cluster.evictions, world.sizes()) == (1, {"a": 2})
        await sleep(10)
        assert ([node.name for node in world.nodes], world.pending(), world.grows) == (["a1"], [], [])
        labels = {"reason": "underutilized", "gpu_resource_name": "", "gpu_name": ""}
        assert world.metric("cluster_autoscaler_scaled_down_nodes_total", **labels) == 1


@virtual
async def test_empty_nodes_go_in_one_write_down_to_the_minimum():
    writes = []

    async def record(remove, group, provider_ids, *, floor):
        writes.append((len(provider_ids), floor))
        await remove(group, provider_ids, floor=floor)

    async with GroupWorld(running(group("a", min_size=2), 5)) as world:
        world.intercept(world.groups, "remove", record)
        await sleep(3000)
        assert (writes, world.sizes()) == ([(3, 2)], {"a": 2})
        assert not any(node.taints for node in world.nodes)


@virtual
async def test_nodes_are_drained_one_at_a_time():
    movers = [on(f"a{n}", f"p{n}", 0.5) for n in (0, 2, 3)]
    async with GroupWorld(running(group("a"), 4), KEEPER, movers) as world:
        world.cluster.graceful = True
        for _ in range(200):
            await sleep(4)
            assert sum(node.cordoned for node in world.nodes) <= 1
        assert (world.sizes(), world.pending(), world.cluster.evictions) == ({"a": 1}, [], 3)


@virtual
async def test_use_resets_the_clock():
    async with GroupWorld(running(group("a"), 1)) as world:
        await sleep(500)
        world.add(pod("p", 3))
        await sleep(20)
        assert marks(world, "a0") == ({}, False)
        world.finish()
        await sleep(590)
        assert world.sizes() == {"a": 1}
        await sleep(40)
        assert world.sizes() == {"a": 0}


@pytest.mark.parametrize(("local", "size"), [(False, 1), (True, 0)])
@virtual
async def test_growth_delays_removals(local, size):
    async with GroupWorld(running(group("a"), 1), group("b", 8), scale_down_delay_type_local=local) as world:
        await sleep(500)
        world.add(pod("p", 7))
        await sleep(590)
        assert world.sizes() == {"a": size, "b": 1}
        await sleep(40)
        assert world.sizes() == {"a": 0, "b": 1}


@virtual
async def test_a_pod_that_arrives_as_the_node_closes_keeps_it():
    async with GroupWorld(running(group("a"), 1)) as world:
        await sleep(602)
        world.cluster.put(on("a0", "late", 3))
        await sleep(30)
        assert (marks(world, "a0"), world.cluster.evictions) == (({}, False), 0)


@pytest.mark.parametrize("cordoned", [False, True])
@virtual
async def test_a_refused_eviction_is_undone_and_not_tried_again_at_once(cordoned):
    async def refuse(evict, pod, **options):
        raise EvictionRefusedError("a webhook says no")

    async with GroupWorld(TWO, KEEPER, MOVER) as world:
        world.change(world.node("a0"), cordoned=cordoned)
        world.intercept(world.cluster, "evict", refuse)
        for seconds in (745, 550):
            await sleep(seconds)
            assert marks(world, "a0") == ({}, cordoned)
        await sleep(100)
        assert list(marks(world, "a0")[0]) == [CANDIDATE]
        assert world.reasons().count("ScaleDownFailed") == 2
        assert world.node("a0").annotations == {}


@virtual
async def test_a_budget_is_respected_pod_by_pod():
    budget = PodDisruptionBudget(
        namespace="default", name="b", selector=query("web").selector, max_unavailable=1
    )
    movers = [on("a0", name, 0.5, labels={"app": "web"}) for name in "pq"]
    async with GroupWorld(TWO, KEEPER, movers, budget) as world:
        await sleep(700)
        assert (world.sizes(), world.pending()) == ({"a": 1}, [])


@pytest.mark.parametrize("lands", [True, False])
@virtual
async def test_a_deletion_whose_outcome_is_unknown_is_looked_into(lands):
    failures = [PortError("timed out")]

    async def flaky(remove, *args, **options):
        if lands or not failures:
            await remove(*args, **options)
        if failures:
            raise failures.pop()

    async with GroupWorld(TWO, KEEPER) as world:
        world.intercept(world.groups, "remove", flaky)
        await sleep(620)
        assert (world.sizes(), "ScaleDownFailed" in world.reasons()) == ({"a": 1}, False)


@virtual
async def test_a_deletion_that_azure_keeps_refusing_is_undone():
    async def refuse(remove, *args, **options):
        raise PortError("HTTP 409: ScopeLocked")

    async with GroupWorld(TWO, KEEPER) as world:
        world.intercept(world.groups, "remove", refuse)
        await sleep(800)
        assert TO_BE_DELETED not in marks(world, "a0")[0]
        assert any(
            "ScopeLocked" in words
            for _, reason, words in world.cluster.announced
            if reason == "ScaleDownFailed"
        )


@virtual
async def test_no_pod_is_evicted_once_someone_else_has_shrunk_the_group():
    keeper = on("b0", "keeper", 2)
    async with GroupWorld(
        running(group("a", min_size=1), 2),
        running(group("b"), 1),
        keeper,
        MOVER,
        on("a1", "x", 3, owner=None),
    ) as world:
        await sleep(602)
        world.azure.resize("a", 1)
        await sleep(60)
        assert (world.cluster.evictions, marks(world, "a0")) == (0, ({}, False))


@virtual
async def test_nothing_goes_while_the_view_may_be_stale():
    async with GroupWorld(TWO) as world:
        await sleep(602)
        world.cluster.current = False
        await sleep(3000)
        assert world.sizes() == {"a": 2}
        world.cluster.current = True
        await sleep(100)
        assert (world.sizes(), marks(world, "a0")[1]) == ({"a": 2}, False)


@pytest.mark.parametrize("at", [300, 602, 606, 635.5, 640])
@virtual
async def test_a_restart_at_any_step_ends_the_same(at):
    async with GroupWorld(TWO, KEEPER, MOVER) as world:
        world.cluster.graceful = True
        await sleep(at)
        await world.restart()
        await sleep(20)
        assert not any(node.cordoned for node in world.nodes)
        await sleep(700)
        assert (world.sizes(), world.pending(), world.grows) == ({"a": 1}, [], [])


@virtual
async def test_taints_that_an_earlier_autoscaler_left_are_lifted():
    left = (Taint(TO_BE_DELETED, Effect.NO_SCHEDULE, "1"), Taint(CANDIDATE, Effect.PREFER_NO_SCHEDULE, "1"))
    async with GroupWorld(running(group("a"), 1, taints=left, cordoned=True), on("a0", "p", 3)) as world:
        await sleep(1)
        assert marks(world, "a0") == ({}, False)


@virtual
async def test_a_deallocated_instance_goes_after_the_unready_time():
    async with GroupWorld(TWO, KEEPER) as world:
        await sleep(100)
        world.azure.deallocate(world.azure.group("a").living[0].name)
        await sleep(1190)
        assert world.status("a")["health"]["nodeCounts"]["registered"]["suspended"] == 1
        await sleep(40)
        assert world.sizes() == {"a": 1}


@virtual
async def test_deletion_waits_a_while_for_an_annotation_to_go():
    delay = {f"delay-deletion.{K}logs": "x"}
    async with GroupWorld(running(group("a"), 2, annotations=delay), max_scale_down_parallelism=1) as world:
        await sleep(650)
        assert world.sizes() == {"a": 2}
        world.change(world.node("a0"), annotations=FrozenMap())
        await sleep(100)
        assert world.sizes() == {"a": 1}
        await sleep(50)
        assert world.sizes() == {"a": 0}


@pytest.mark.parametrize(
    ("others", "annotation", "evicted"),
    [
        ([], None, []),
        ([], "true", ["agent"]),
        ([MOVER], None, ["mover", "agent"]),
        ([MOVER], "false", ["mover"]),
    ],
)
@virtual
async def test_daemons_are_evicted_as_flags_and_annotations_say(others, annotation, evicted):
    asked = []

    async def record(evict, pod, *, grace_seconds):
        asked.append((pod.name, grace_seconds))
        await evict(pod, grace_seconds=grace_seconds)

    annotations = {f"{K}enable-ds-eviction": annotation} if annotation else {}
    agent = on("a0", "agent", 0.1, owner=Owner("DaemonSet", "agent"), annotations=annotations)
    async with GroupWorld(TWO, KEEPER, agent, others, max_graceful_termination_sec=20) as world:
        world.intercept(world.cluster, "evict", record)
        await sleep(700)
        assert (asked, world.sizes()) == ([(name, 20) for name in evicted], {"a": 1})


@virtual
async def test_the_status_is_rewritten_only_when_it_changes_or_grows_old():
    written = []

    async def record(publish, status):
        written.append(status)
        await publish(status)

    async with GroupWorld(running(structs.replace(group("a"), min_size=1), 1)) as world:
        world.intercept(world.cluster, "publish_status", record)
        await sleep(890)
        assert len(written) == 3
        assert world.status("a")["health"]["lastTransitionTime"] == "1970-01-01T00:00:00Z"


@virtual
async def test_a_group_whose_reads_fail_does_not_keep_its_turn_from_the_others():
    async def broken(read, name):
        if name == "a":
            raise PortError("HTTP 500")
        return await read(name)

    groups = running(group("a"), 1), running(group("b"), 1)
    async with GroupWorld(*groups, max_scale_down_parallelism=1) as world:
        world.intercept(world.groups, "group", broken)
        await sleep(1100)
        assert (world.sizes(), world.node("a0").cordoned) == ({"a": 1, "b": 0}, False)
