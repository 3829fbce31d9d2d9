"""The scheduler works in slices: what that must not change, and what it must spare."""

import random
from asyncio import sleep

import pytest

from tests.build import node, pod, pods, pool, spread, term
from tests.control.harness import World, virtual
from tests.sim.queueing import grouped, job, pod_group, queue, tree
from tonnage.control.provisioning import quarantine
from tonnage.control.scheduling import scheduler
from tonnage.control.scheduling.binder import BindQueue
from tonnage.decide import schedule
from tonnage.decide.settings import Settings
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import ZONE
from tonnage.model.plan import Placement
from tonnage.model.pods import Owner, Pod
from tonnage.state.view import View

NEVER_PLANS = {"batch_idle": 1e6, "batch_max": 1e6}
BURST = {"owner": Owner("Job", "burst")}


@pytest.fixture(autouse=True)
def _small_slices(monkeypatch):
    monkeypatch.setattr(scheduler, "SLICE", 4)


@pytest.fixture
def looked_at(monkeypatch):
    """For each decision, the keys of the pods and holds that it was given."""
    calls = []

    def bind_now(view, given, holds, *args, **options):
        calls.append([*(each.key for each in given), *holds])
        return schedule.bind_now(view, given, holds, *args, **options)

    monkeypatch.setattr(quarantine, "bind_now", bind_now)
    return calls


def bound(world):
    return {each.key for each in world.cluster.all(Pod).values() if each.node_name}


def nodes(count, cpu=4):
    return [node(f"n{index}", cpu, zone=1 + index % 3) for index in range(count)]


def sent(world, seconds=0):
    """The names of pods, in the order of their binds, each of which takes so long."""
    order = []

    async def note(bind, subject, placement):
        order.append(subject.name)
        await sleep(seconds)
        await bind(subject, placement)

    world.intercept(world.cluster, "bind", note)
    return order


def contested(seed):
    """More is asked than there is room or quota for."""
    draw = random.Random(seed)
    leaves = [
        queue(name, draw.choice([6, 15, 500]), draw.choice([0, 4]), fair=draw.random() < 0.5)
        for name in "abc"
    ]
    ages, jobs = iter(draw.sample(range(1000), 200)), []
    for number in range(7):
        into, cpu, priority = draw.choice("abc"), draw.choice([1, 1, 2, 3, 9]), draw.choice([0, 0, 0, 5])
        alike = {"app_id": f"app{number}", "priority": priority}
        for index in range(draw.randint(8, 25)):
            name, at = f"j{number}-{index}", next(ages)
            jobs.append(job(name, into, cpu, created_at=at, **alike))
    return [tree(*leaves), *nodes(8), *jobs]


@pytest.mark.parametrize("seed", range(12))
@virtual
async def test_slices_give_room_to_the_same_pods_as_one_decision(seed, monkeypatch):
    monkeypatch.setattr(scheduler, "SLICE", 16)
    objects = contested(seed)
    view = View(objects)
    whole = schedule.bind_now(view, list(view.unplaced.values()), [], Settings(), 0)
    world = World(objects, **NEVER_PLANS)
    world.intercept(world.cluster, "bind", lambda *args: sleep(1000))
    async with world:
        await sleep(1)
        assert world.controller.hub.view.assumed.keys() == {each.pod for each in whole.binds}


SERVICES = {
    "no queues": ([], pod("web", created_at=9)),
    "the same queue": ([tree(queue("a", 800))], job("web", created_at=9)),
    "a queue that has more": ([tree(queue("a"), queue("b")), job("old", "b", 199, on="n0")], job("web", "b")),
}


@pytest.mark.parametrize(("setting", "service"), SERVICES.values(), ids=SERVICES)
@virtual
async def test_a_service_pod_does_not_wait_for_a_burst_that_has_room(setting, service):
    burst = [job(f"b-{index}", created_at=1, **BURST) for index in range(500)]
    world = World(setting, nodes(6, 200), writes_in_flight=2, **NEVER_PLANS)
    order = sent(world, 0.1)
    async with world:
        await sleep(1)
        for each in burst:
            world.cluster.put(each)
        await sleep(0.02)
        world.cluster.put(service)
        await sleep(0.011)
        assert service.key in world.controller.hub.view.assumed
        assert len(world.controller.hub.view.unplaced) > 150
        await sleep(60)
    assert (order.index("web") < 6, len(order)) == (True, 501)


@pytest.mark.parametrize(("cores", "most"), [(40, 0), (100, 40)], ids=["room", "quota"])
@virtual
async def test_a_young_pod_does_not_overtake_a_burst_that_needs_all_there_is(cores, most):
    burst = [job(f"b-{index}", created_at=1, **BURST) for index in range(60)]
    async with World(tree(queue("a", most)), node("n", cores), burst, job("web", created_at=9)) as world:
        await sleep(1)
    assert len(bound(world)) == 40
    assert "default/web" not in bound(world)


BLOCKED = {
    "by quota": [job("full", on="n0"), *(job(f"b-{n}", app_id=f"app{n}") for n in range(50))],
    "for room": [job(f"b-{n}", "b", 10 + n) for n in range(50)],
    "as a gang": [pod_group(50), *(grouped(f"b-{n}") for n in range(50))],
}


@pytest.mark.parametrize("backlog", BLOCKED.values(), ids=BLOCKED)
@virtual
async def test_a_blocked_backlog_is_not_tried_again_as_other_pods_come_and_go(backlog, looked_at):
    async with World(tree(queue("a", 1), queue("b")), nodes(2), backlog, **NEVER_PLANS) as world:
        await sleep(1)
        looked_at.clear()
        for _ in range(3):
            world.cluster.put(job("web", "b"))
            await sleep(0.01)
            assert world.pod("web").node_name
            world.cluster.remove(Pod, "default/web")
            await sleep(0.01)
    assert {key for call in looked_at for key in call} == {"default/web"}


@pytest.mark.parametrize(("most", "is_bound"), [(300, False), (301, True)])
@virtual
async def test_pods_that_wait_for_a_node_keep_their_quota_from_younger_ones(most, is_bound):
    older = [job(f"b-{index}", cpu=10, created_at=1, **BURST) for index in range(30)]
    async with World(tree(queue("a", most)), node("n"), older, **NEVER_PLANS) as world:
        await sleep(1)
        world.cluster.put(job("web", created_at=9))
        await sleep(0.02)
        assert bool(world.pod("web").node_name) == is_bound


OPENINGS = {
    "a pod ends": lambda world: world.cluster.remove(Pod, "default/old"),
    "a node joins": lambda world: world.cluster.put(node("new", labels={"disk": "ssd"})),
    "a node is labelled": lambda world: world.cluster.put(node("other", labels={"disk": "ssd"})),
    "a node is uncordoned": lambda world: world.cluster.put(node("shut", labels={"disk": "ssd"})),
}


@pytest.mark.parametrize("opening", OPENINGS.values(), ids=OPENINGS)
@virtual
async def test_a_parked_pod_is_bound_as_soon_as_there_is_room(opening):
    ssd = {"disk": "ssd"}
    cluster = node("n", labels=ssd), node("other"), node("shut", labels=ssd, cordoned=True)
    async with World(
        *cluster, pod("old", 4, node_name="n"), pod("p", node_selector=ssd), **NEVER_PLANS
    ) as world:
        await sleep(1)
        assert not world.pod("p").node_name
        opening(world)
        await sleep(0.01)
        assert world.pod("p").node_name


@virtual
async def test_pods_over_quota_are_bound_as_soon_as_it_is_raised():
    async with World(tree(queue("a", 1)), node("n"), job("p"), job("q"), job("r"), **NEVER_PLANS) as world:
        await sleep(1)
        world.cluster.put(tree(queue("a", 2)))
        await sleep(0.01)
    assert len(bound(world)) == 2


@virtual
async def test_pods_that_keep_failing_do_not_starve_those_behind_them():
    shy = [pod(f"shy-{n}", 1 + n / 100, priority=9, spread=[spread("x", "no-such-key")]) for n in range(30)]
    async with World(tree(queue("default")), node("n", 8), shy, pod("last"), **NEVER_PLANS) as world:
        for _ in range(100):
            world.controller.hub.nudge()
            await sleep(0.002)
        assert world.pod("last").node_name


@virtual
async def test_many_holds_are_bound_in_slices_and_a_gang_in_one(looked_at):
    members = [grouped(f"g-{n}") for n in range(9)]
    async with World(
        node("n", 100, cordoned=True), pods("p", 30), pod_group(9), members, **NEVER_PLANS
    ) as world:
        await sleep(1)
        world.cluster.put(node("n", 100))
        hub = world.controller.hub
        for key in list(hub.view.unplaced):
            hub.hold(Placement(key, "n"))
        looked_at.clear()
        await sleep(1)
    assert len(bound(world)) == 39
    assert {sum("/g-" in key for key in call) for call in looked_at} == {0, 9}
    assert max(sum("/p-" in key for key in call) for call in looked_at) <= 4


@virtual
async def test_room_held_for_another_scheduler_is_checked_only_when_its_node_changes(looked_at):
    theirs = pod("theirs", 3, scheduler_name="default-scheduler")
    async with World(nodes(2), theirs, **NEVER_PLANS) as world:
        await sleep(1)
        world.controller.hub.hold(Placement(theirs.key, "n0"))
        await sleep(1)
        looked_at.clear()
        world.cluster.put(pod("elsewhere", node_name="n1", scheduler_name="default-scheduler"))
        await sleep(1)
        assert not any(looked_at)
        world.cluster.put(pod("intruder", 2, node_name="n0", scheduler_name="default-scheduler"))
        await sleep(0.01)
        assert not world.controller.hub.view.holds


def drained(*waiting):
    line = BindQueue(View(waiting))
    for each in waiting:
        line.put_nowait(each.key)
    return [line.get_nowait().removeprefix("default/") for _ in waiting]


WEB = {"labels": {"app": "web"}}
ORDERS = {
    "priority first": ([*pods("b", 2), pod("vip", priority=1)], ["vip", "b-0", "b-1"]),
    "workloads in turn": ([*pods("b", 3, **BURST), *pods("w", 2)], ["b-0", "w-0", "b-1", "w-1", "b-2"]),
    "after those that it counts": (
        [*pods("b", 3, **WEB), pod("near", priority=1, affinity=[term("web", ZONE)])],
        ["b-0", "b-1", "b-2", "near"],
    ),
    "after those that count it": (
        [*pods("b", 3, spread=[spread("web")], **WEB), pod("new", **WEB), pod("other", 2)],
        ["b-0", "other", "b-1", "b-2", "new"],
    ),
}


@pytest.mark.parametrize(("waiting", "order"), ORDERS.values(), ids=ORDERS)
def test_the_order_of_binds(waiting, order):
    assert drained(*waiting) == order


@virtual
async def test_a_gang_that_filled_a_slice_in_vain_is_tried_again_when_room_opens():
    gang, others = [grouped(f"g-{n}") for n in range(7)], pods("other", 2, node_name="n")
    async with World(node("n", 7), others, pod("last", 1, node_name="n"), pod_group(6), gang) as world:
        for other in others:
            await sleep(60)
            world.cluster.remove(Pod, other.key)
        await sleep(1)
        assert len(bound(world)) == 1 + 6


@virtual
async def test_daemon_pods_that_are_always_due_do_not_keep_a_node_from_being_bought():
    async with World(pool(), node("n"), pods("agent", 40, 50, owner=Owner("DaemonSet", "agent"))) as world:
        await sleep(30)
        for step in range(300):
            world.cluster.put(pod("churn", 0.1, node_name="n", scheduler_name="other"))
            if step == 1:
                world.cluster.put(pod("large", 7))
            await sleep(0.005)
            world.cluster.remove(Pod, "default/churn")
            await sleep(0.005)
        assert len(world.claims) == 1


@virtual
async def test_a_preemptor_that_is_looked_at_alone_keeps_its_room_beside_another():
    victims, preemptors = pods("victim", 2, 2, node_name="n"), pods("urgent", 2, 2)
    async with World(node("n", 4), victims, preemptors, **NEVER_PLANS) as world:
        await sleep(1)
        hub, released = world.controller.hub, []
        hub.release_listeners.append(lambda pod, placement: released.append(pod.key))
        for count, each in enumerate(preemptors, 1):
            hub.hold(Placement(each.key, "n", after=tuple(hub.view.pods[v.key] for v in victims[:count])))
        await sleep(0.1)
        world.change(world.pod("urgent-0"), annotations=FrozenMap({"touched": "yes"}))
        await sleep(0.1)
        assert (len(hub.view.holds), released) == (2, [])


@virtual
async def test_holds_whose_peers_will_not_come_are_released_however_many_slices_they_fill():
    async with World(node("n", 16), pods("p", 9, affinity=[term("gone", ZONE)]), **NEVER_PLANS) as world:
        await sleep(1)
        hub = world.controller.hub
        for key in list(hub.view.unplaced):
            hub.hold(Placement(key, "n"))
        await sleep(1)
        assert hub.view.holds == {}
