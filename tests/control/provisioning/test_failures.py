"""Decisions that fail, and writes that get no answer."""

import itertools
from asyncio import get_running_loop, sleep

import pytest

from tests.build import node, pod, pods, pool
from tests.control.harness import World, virtual
from tests.sim.queueing import budget, job, member, queue, task_groups, tree
from tonnage.control.provisioning import quarantine
from tonnage.control.runtime.journal import Kind
from tonnage.decide.admission.turns import Turns
from tonnage.decide.fit.fit import Fit
from tonnage.kube.client.errors import refusal
from tonnage.model.nodes import NodeClaim
from tonnage.model.plan import Placement
from tonnage.model.pods import Owner, Pod
from tonnage.ports.errors import ConflictError, UnansweredError
from tonnage.sim import simulation

UP = 95


def failures_of(world):
    return [
        each
        for each in world.controller.hub.journal.recent(kinds=[Kind.REFUSED])
        if each.reason == "DecisionFailed"
    ]


def bound(world):
    return sorted(each.name for each in world.cluster.all(Pod).values() if each.node_name)


@virtual
async def test_a_pod_that_breaks_the_planner_waits_alone_says_why_and_runs_once_that_is_mended(monkeypatch):
    def choke(view, *rest):
        if "default/odd" in view.unplaced:
            raise ZeroDivisionError("odd")
        return plan(view, *rest)

    plan = simulation.plan
    monkeypatch.setattr(simulation, "plan", choke)
    others = [pod(f"p{n}", 0.5 + n / 10) for n in range(5)]
    async with World(pool(), others[:3], pod("odd", 7), others[3:], survives=Exception) as world:
        await sleep(UP + 10)
        assert bound(world) == [each.name for each in others]
        assert "ZeroDivisionError: odd" in world.controller.provisioner.waits["default/odd"].message
        await sleep(3600)
        assert 2 <= len(failures_of(world)) < 60
        monkeypatch.undo()
        await sleep(300 + UP)
        assert world.pod("odd").node_name


@virtual
async def test_pods_that_are_set_aside_still_count_against_their_budget(monkeypatch):
    def choke(view, *rest):
        if "default/odd" in view.unplaced:
            raise ZeroDivisionError("odd")
        plans.append(plan(view, *rest))
        return plans[-1]

    plan, plans, web = simulation.plan, [], {"app": "web"}
    monkeypatch.setattr(simulation, "plan", choke)
    guarded = budget("web", max_unavailable=1), job("up", cpu=4, on="n", labels=web), job("odd", labels=web)
    async with World(tree(queue("a")), node("n", 4), *guarded, job("urgent", priority=1), survives=Exception):
        await sleep(60)
        assert {wait.pod for wait in plans[-1].waiting} == {"default/urgent"}
        assert not any(each.evictions for each in plans)


@virtual
async def test_a_planner_that_always_fails_backs_off_and_stops_no_bind(monkeypatch):
    monkeypatch.setattr(simulation, "plan", lambda *arguments: 1 / 0)
    async with World(pool(), node("n"), pod("large", 7), survives=Exception) as world:
        await sleep(3600)
        world.cluster.put(pod("small"))
        await sleep(0.1)
        assert bound(world) == ["small"]
        assert 60 <= len(failures_of(world)) < 150


@virtual
async def test_a_pod_that_breaks_the_scheduler_holds_up_no_other(monkeypatch):
    def choke(view, asked, *rest, **options):
        if any(each.name == "odd" for each in asked):
            raise ZeroDivisionError
        return bind_now(view, asked, *rest, **options)

    bind_now = quarantine.bind_now
    monkeypatch.setattr(quarantine, "bind_now", choke)
    monkeypatch.setattr(simulation, "plan", lambda *arguments: 1 / 0)
    async with World(node("n"), pod("odd", 3), pods("p", 4), survives=Exception) as world:
        await sleep(2)
        assert bound(world) == ["p-0", "p-1", "p-2", "p-3"]


def failing(real, calls):
    """It raises at these calls, counted from 1."""
    counter = itertools.count(1)
    return lambda *arguments: 1 / 0 if next(counter) in calls else real(*arguments)


@virtual
async def test_a_failure_in_the_middle_of_a_gang_leaves_no_room_taken(monkeypatch):
    monkeypatch.setattr(Fit, "ranked", failing(Fit.ranked, {3}))
    driver = member("driver", task_groups(work=(1, 0.5), rest=(3, 1)), cpu=0.5)
    async with World(tree(queue("a")), node("n", 4), driver, survives=Exception) as world:
        await sleep(10)
        assert (bound(world), len(failures_of(world))) == (["driver"], 1)


@virtual
async def test_a_plan_serves_the_pods_when_the_scheduler_fails_for_no_one_of_them(monkeypatch):
    monkeypatch.setattr(Turns, "after", lambda *arguments: 1 / 0)
    async with World(pool(), node("n", 4), survives=Exception) as world:
        await sleep(30)
        for each in (*pods("web", 2, owner=Owner("Job", "web")), pod("large", 7)):
            world.cluster.put(each)
        await sleep(UP + 20)
        assert bound(world) == ["large", "web-0", "web-1"]


@virtual
async def test_no_pod_is_blamed_for_failures_that_have_passed(monkeypatch):
    monkeypatch.setattr(simulation, "plan", failing(simulation.plan, {1, 2}))
    async with World(pool(), pods("web", 3), survives=Exception) as world:
        await sleep(30)
        assert (len(world.claims), len(failures_of(world))) == (1, 2)


@pytest.mark.parametrize(("status", "is_open"), [(500, True), (504, True), (403, False), (429, False)])
def test_only_a_server_error_leaves_a_write_in_doubt(status, is_open):
    assert isinstance(refusal("bind", b"{}", status), UnansweredError) == is_open


@virtual
async def test_a_bind_that_lands_after_its_tries_have_failed_finds_its_room_kept():
    world = World(node("n", 2), pod("slow", 2, priority=9), pod("second", 2))

    async def land_late(bind, subject, placement):
        if subject.name != "slow":
            return await bind(subject, placement)
        if world.now() == 0:
            get_running_loop().call_later(50, lambda: world.change(subject, node_name=placement.node))
        raise UnansweredError("no answer in time")

    world.intercept(world.cluster, "bind", land_late)
    async with world:
        await sleep(600)
        assert bound(world) == ["slow"]


@virtual
async def test_a_bind_that_is_never_answered_gives_up_its_room_in_the_end():
    world, tries = World(node("n", 2), pod("doomed", 2, priority=9), pod("second", 2)), []

    async def ignore(bind, subject, placement):
        if subject.name != "doomed":
            return await bind(subject, placement)
        tries.append(world.now())
        raise UnansweredError("a webhook is down")

    world.intercept(world.cluster, "bind", ignore)
    async with world:
        await sleep(600)
        assert "FailedScheduling" in world.reasons()
        assert world.pod("second").started_at >= max(tries) + 135


@virtual
async def test_a_member_that_inherits_room_while_it_rests_is_bound():
    request = task_groups(work=(2, 1))
    world, tries = World(tree(queue("a")), node("n"), member("a", request), member("b", request)), []

    async def refuse_twice(bind, subject, placement):
        if subject.name == "b" and len(tries) < 2:
            tries.append(world.now())
            world.referee.upset("bind", world.now(), late=False)
            raise ConflictError("changed")
        await bind(subject, placement)

    world.intercept(world.cluster, "bind", refuse_twice)
    async with world:
        await sleep(1.5)
        hub = world.controller.hub
        assert "default/b" in hub.resting
        hub.hold(Placement("default/b", "n"))
        await sleep(60)
        assert bound(world) == ["a", "b"]


@virtual
async def test_a_claim_that_has_come_and_gone_is_not_created_again_by_a_retry():
    world, made = World(pool(), pod("p")), []

    async def time_out(create, claim):
        made.append(await create(claim))
        await sleep(30)
        raise UnansweredError("no answer in time")

    world.intercept(world.cluster, "create_claim", time_out)
    async with world:
        await sleep(5)
        world.cluster.remove(Pod, "default/p")
        await world.cluster.delete(world.claims[0])
        await sleep(60)
        assert (len(made), world.cluster.all(NodeClaim)) == (1, {})
