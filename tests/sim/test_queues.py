"""Queues, gangs and preemption under the real controllers. A test's id holds its seed.

TONNAGE_SEEDS=500 runs more seeds.
"""

import asyncio
import os
from random import Random

import pytest
from msgspec.structs import replace

from tests.build import node, pool
from tests.sim.operators import Ray, Spark
from tests.sim.queueing import grouped, job, queue, tree
from tests.sim.random_queues import random_moment, random_run
from tests.sim.rehearsal import LIVE, Rehearsal, rehearse
from tonnage.decide.provision import plan
from tonnage.decide.settings import Settings
from tonnage.model.groups import NodeGroup
from tonnage.model.nodes import NodeClaim
from tonnage.model.pods import Pod
from tonnage.model.pools import NodeBudget
from tonnage.model.trace import TracedPod
from tonnage.sim.checkers import check_plan
from tonnage.sim.checkers.leftovers import leftovers
from tonnage.sim.checkers.world import World
from tonnage.state.view import View

SEEDS = int(os.environ.get("TONNAGE_SEEDS", "24"))
ONE_QUEUE = tree(queue("a"))


def eights(count):
    return [node(f"n{index}", 8) for index in range(count)]


def unserved(world, setting):
    """Pods and gangs that wait at the end, though they would fit on nodes that could still be bought."""
    bought = sum(claim.capacity["cpu"] for claim in world.cluster.all(NodeClaim).values()) // 1000
    spare = [
        node(f"spare-{index}", 7.8, 31) for index in range(min((setting.cores_on_sale - bought) // 8, 6))
    ]
    for group in (obj for obj in setting.objects if isinstance(obj, NodeGroup)):
        unbought = range(world.groups.azure.group(group.name).capacity, group.max_size)
        spare += [node(f"{group.name}-{index}", group.template.vcpus - 0.2) for index in unbought]
    return list(leftovers(World([*world.cluster.objects(), *spare])))


@pytest.mark.long(quick_cases=6)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_run_keeps_every_quota_gang_and_budget_and_serves_all_that_it_can(seed):
    setting, arguments = random_run(seed)
    world = rehearse(*setting.objects, **arguments)
    assert unserved(world, setting) == [], f"seed {seed}"


@pytest.mark.long(quick_cases=1)
@pytest.mark.parametrize("seed", [*range(SEEDS // 4), 133, 268])  # In the last two, a victim's gang grows.
def test_a_plan_that_took_long_to_make_breaks_no_rule(seed, monkeypatch):
    async def slowly(world, view, market, now):
        result = await at_once(world, view.snapshot(), market, now)
        await asyncio.sleep(rng.choice((0.5, 5, 30, 60)))
        return result

    rng, at_once = Random(seed), Rehearsal._plan
    monkeypatch.setattr(Rehearsal, "_plan", slowly)
    setting, arguments = random_run(seed)
    world = rehearse(*setting.objects, **arguments)
    assert unserved(world, setting) == []


@pytest.mark.long(quick_cases=1)
@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_the_blind_baseline_binds_by_the_same_rules(seed):
    setting, arguments = random_run(seed)
    config = replace(LIVE, settings=replace(LIVE.settings, blind=True))
    assert rehearse(*setting.objects, config=config, seconds=12_000, **arguments).result.violations == (), (
        f"seed {seed}"
    )


@pytest.mark.long(quick_cases=24)
@pytest.mark.parametrize("seed", range(SEEDS * 4))
def test_a_plan_passes_the_checkers(seed):
    objects, market = random_moment(seed)
    assert check_plan(objects, market, plan(View(objects), market, 50, Settings()), now=50) == [], (
        f"seed {seed}"
    )


@pytest.mark.parametrize("operator", [Spark, Ray])
def test_a_job_goes_from_no_nodes_to_finished_after_one_boot(operator):
    work = operator("j", workers=5, cpu=3)
    result = rehearse(ONE_QUEUE, pool(), operators=[work]).result
    assert (result.nodes_at_end, result.gangs, result.gangs_started) == (0, 1, 1)
    assert work.started < 2 * 90
    assert work.finished == pytest.approx(work.started + 600)


@pytest.mark.parametrize("gang", [True, False])
def test_spark_jobs_with_room_for_one_finish_in_turn_and_deadlock_without_gangs(gang):
    jobs = [Spark(name, workers=7, gang=gang) for name in ("first", "second")]
    assert rehearse(ONE_QUEUE, *eights(1), operators=jobs).result.violations == ()
    if gang:
        assert jobs[0].finished <= jobs[1].started < jobs[1].finished
    else:
        assert [each.finished for each in jobs] == [None, None]


@pytest.mark.long
@pytest.mark.parametrize("scarce", ["nodes", "queue", "pool"])
@pytest.mark.parametrize("seed", range(max(SEEDS // 20, 1)))
def test_an_endless_stream_of_small_pods_does_not_starve_a_large_gang(scarce, seed):
    rng, arrives, longest = Random(seed), 600, 400
    stream = [
        TracedPod(job(f"small-{index}", app_id=f"s{index}"), index * 20, None, rng.uniform(100, longest))
        for index in range(120)
    ]
    gang = [TracedPod(grouped(f"big-{index}", cpu=3.5), arrives, None, 300) for index in range(4)]
    objects = {
        "nodes": [ONE_QUEUE, *eights(2)],
        "queue": [tree(queue("a", 16)), *eights(4)],
        "pool": [ONE_QUEUE, pool(limits={"cpu": 16_000}, consolidate_after=30)],
    }
    world = rehearse(*objects[scarce], trace=stream + gang)
    assert world.result.pods_waiting == 0, f"seed {seed}"
    # Five minutes' patience or the end of the older pods, then the longest pod in its way, then a boot.
    older = max(world.bound_at[each.pod.name] + each.runs_for for each in stream if each.arrives <= arrives)
    assert world.bound_at["big-0"] <= max(arrives + 300, older) + longest + 240, f"seed {seed}"


def test_nothing_is_reserved_for_ever_on_a_node_that_may_not_go():
    frozen = pool(limits={"cpu": 8000}, consolidate_after=30, budgets=[NodeBudget(nodes=0)])
    stream = [TracedPod(job(f"small-{index}"), 200 * index, None, 300) for index in range(10)]
    large = TracedPod(job("large", cpu=7), 50, None, 300)
    world = rehearse(ONE_QUEUE, frozen, trace=[*stream, large])
    assert sorted(world.bound_at) == [each.pod.name for each in stream]
    assert world.bound_at["small-9"] > 3600


@pytest.mark.long(quick_cases=1)
@pytest.mark.parametrize("preemption", [True, False])
@pytest.mark.parametrize("seed", range(max(SEEDS // 10, 1)))
def test_shares_converge_on_the_guarantees(seed, preemption):
    """Each queue in turn floods the cluster. With preemption the pods never finish; without, they do."""
    rng = Random(seed)
    low, high = sorted(rng.sample(range(1, 24), 2))
    guarantees = {"a": low, "b": high - low, "c": 24 - high}
    config = tree(
        *(queue(name, guaranteed=cores) for name, cores in guarantees.items()), preemption=preemption
    )
    trace = [
        TracedPod(
            job(f"{name}-{index}", name), turn * 100, None, None if preemption else rng.uniform(400, 800)
        )
        for turn, name in enumerate(rng.sample("abc", 3))
        for index in range(30 if preemption else 30 + 4 * guarantees[name])
    ]
    world = rehearse(config, *eights(3), trace=trace, seconds=1500, graceful=bool(seed % 2))
    running = [pod.name[0] for pod in world.cluster.all(Pod).values() if pod.node_name]
    assert {name: running.count(name) for name in guarantees} == guarantees, f"seed {seed}"
    # The first queue yields to the other two, and the second to the third.
    assert world.result.evictions <= 2 * 24 * preemption
