"""No namespace gets room beyond its quota, keeps room unused, holds up another, or chooses its own user."""

from asyncio import sleep

import pytest
from msgspec import structs

from tests.build import frozen, node, pod, pool
from tests.control.harness import World, virtual
from tests.random_cluster import small_market
from tests.sim.queueing import grouped, job, member, pod_group, queue, task_groups, tree
from tonnage.decide.provision import plan
from tonnage.decide.schedule import bind_now
from tonnage.decide.settings import Settings
from tonnage.kube.decode.decoder import Decoder
from tonnage.kube.wire.kinds import KINDS
from tonnage.kube.writes.fields import shown
from tonnage.model.buffers import Buffer
from tonnage.model.errors import InputError
from tonnage.model.gangs import ProvisioningRequest
from tonnage.model.objects import Event
from tonnage.model.plan import Reason
from tonnage.model.pods import Namespace, Pod, TaskGroup
from tonnage.model.queues import (
    OPT_IN_LABEL,
    OPT_IN_VALUE,
    Acl,
    Filter,
    Limit,
    PlacementRule,
    RuleKind,
    Trust,
)
from tonnage.state.avoidance import Avoid
from tonnage.state.view import View

OPEN = tree(queue("a"))


def decoded(kind, spec, **more):
    return Decoder().decode(KINDS[kind], {"metadata": {"name": "q"}, "spec": spec, **more})


def quota(hard, used=None, **spec):
    return decoded("ResourceQuota", {"hard": hard, **spec}, status={"used": used or {}})


def driver(name="g", members=5, timeout=900, **fields):
    return member(name, task_groups(hard=False, timeout=timeout, work=(members, 1)), app_id=name, **fields)


def booking(size):
    sets = (TaskGroup(name="w", min_member=size, spec=pod("").spec),)
    return ProvisioningRequest(namespace="default", name="r", buys=True, pod_sets=sets)


def planned(*objects, trust=Trust.ALL):
    return plan(View([pool(), *objects], trust=trust), small_market(), 0, Settings())


def of_class(operator, *values):
    return {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": [*values]}]}


@pytest.mark.parametrize(
    ("limit", "admits"),
    [
        (quota({"cpu": 5, "pods": 5, "limits.cpu": 5, "services": 0, "requests.nvidia.com/gpu": 0}), True),
        (quota({"cpu": "4999m"}), False),
        (quota({"requests.cpu": 9, "cpu": 4}), False),
        (quota({"limits.cpu": 4}), False),
        (quota({"count/pods": 4}), False),
        (quota({"pods": 9}, used={"pods": 6}), False),
        (quota({"pods": 0}, scopes=["BestEffort"]), True),
        (quota({"pods": 0}, scopes=["Terminating"]), True),
        (quota({"pods": 0}, scopes=["NotTerminating", "NotBestEffort"]), False),
        (quota({"pods": 0}, scopeSelector=of_class("In", "low")), True),
        (quota({"pods": 0}, scopeSelector=of_class("In", "high")), False),
    ],
)
def test_stand_ins_count_as_their_pods_would(limit, admits):
    result = planned(OPEN, limit, driver(priority_class="high"))
    assert bool(result.launches) == admits
    assert ["ResourceQuota default/q" in wait.message for wait in result.waiting] == (
        [] if admits else [True]
    )


def test_gangs_share_a_quota_by_age_and_with_the_room_that_is_held():
    view = View([OPEN, pool(), node("n", 16), quota({"cpu": 8}), driver("new", created_at=2)])
    view.apply(Event(driver("old", created_at=1)))
    for _ in range(2):
        result = plan(view, small_market(), 0, Settings())
        assert [(wait.pod, wait.reason) for wait in result.waiting] == [
            ("default/new", Reason.RESOURCE_QUOTA)
        ]
        for placement in result.holds:
            view.hold(placement)


def test_pod_groups_and_provisioning_requests_count_too():
    request = booking(5)
    result = planned(
        OPEN, quota({"cpu": 4}), request, pod_group(1, min_resources={"cpu": 8000}), grouped("p")
    )
    assert not result.launches
    assert [wait.reason for wait in result.stand_in_waits] == [Reason.RESOURCE_QUOTA] * 2


def test_a_buffer_keeps_what_real_pods_leave_of_the_quota():
    container = {"name": "c", "resources": {"requests": {"cpu": 1}, "limits": {"cpu": 2}}}
    buffer = Buffer(
        namespace="default", name="b", replicas=9, spec=decoded("Pod", {"containers": [container]}).spec
    )
    (headroom,) = planned(quota({"limits.cpu": 7}), pod("p"), buffer).headroom
    assert (len(headroom.seats), headroom.reason) == (3, "ResourceQuota")


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([driver(members=2**31 - 1)], "limit of 10,000"),
        ([pod_group(10_001), grouped("p")], "limit of 10,000"),
        ([member("p", task_groups(**{f"t{n}": (1, 1) for n in range(101)}))], "limit of 100"),
    ],
)
def test_too_large_a_gang_is_refused_and_others_go_on(objects, words):
    result = planned(OPEN, *objects, job("other", namespace="other"))
    assert [launch.pods for launch in result.launches] == [("other/other",)]
    assert [(wait.reason, words in wait.message) for wait in result.waiting] == [
        (Reason.GANG_TOO_LARGE, True)
    ]


def test_many_gangs_share_their_namespaces_limit():
    gangs = [driver("first", 3, created_at=0), *(driver(f"g{n}", 10_000, created_at=1) for n in range(50))]
    result = planned(OPEN, *gangs)
    assert len(result.stand_ins) == 2
    assert [wait.reason for wait in result.waiting] == [Reason.GANG_TOO_LARGE] * 50


def test_a_pod_with_endless_ports_waits_and_too_large_a_static_pool_is_refused():
    ports = [{"containerPort": n, "hostPort": n} for n in range(1, 1002)]
    (wait,) = planned(decoded("Pod", {"containers": [{"name": "c", "ports": ports}]})).waiting
    assert "1,001 host ports, above the limit of 1,000" in wait.message
    reference = {"group": "karpenter.azure.com", "kind": "AKSNodeClass", "name": "default"}
    with pytest.raises(InputError, match="limit of 5,000"):
        decoded(
            "NodePool",
            {"replicas": 5001, "template": {"spec": {"nodeClassRef": reference, "requirements": []}}},
        )


def held(world):
    return sum(each.is_stand_in for each in world.controller.hub.view.pods.values())


@virtual
async def test_a_large_gang_gets_its_room_from_a_plan_and_not_on_the_event_loop():
    large = member("g", task_groups(work=(600, 0.01)), cpu=0.01)
    objects = [OPEN, large, *(node(f"n{number}") for number in range(6))]
    assert not bind_now(View(objects), [large], [], Settings(), 0).holds
    async with World(objects) as world:
        await sleep(5)
        assert (bool(world.pod("g").node_name), held(world)) == (True, 599)


@virtual
async def test_stand_ins_give_way_to_real_pods_and_come_back():
    async with World(OPEN, node("n", 32), quota({"cpu": 6}), driver()) as world:
        await sleep(5)
        world.cluster.put(job("p", cpu=2.5))
        await sleep(5)
        assert held(world) == 2
        world.cluster.remove(Pod, "default/p")
        await sleep(60)
        assert held(world) == 4


@virtual
async def test_gangs_that_lose_their_nodes_are_not_held_against_their_namespace():
    async with World(pool(), booking(19)) as world:
        await sleep(200)
        assert held(world) == 19
        for each in world.nodes:
            world.cluster.lose_node(each.name)
        await sleep(5)
        assert world.controller.hub.view.avoided.keys(Avoid.UNUSED_ROOM) == []


@virtual
async def test_a_huge_time_out_holds_room_for_an_hour():
    async with World(OPEN, node("n", 32), driver(members=20, timeout=10**9)) as world:
        await sleep(3500)
        assert held(world) == 19
        await sleep(200)
        assert held(world) == 0


@pytest.mark.parametrize(("running", "rests"), [(0, True), (8, False)])
@virtual
async def test_a_namespace_that_runs_little_and_keeps_making_empty_gangs_rests(running, rests):
    async with World(OPEN, node("n", 32), job("busy", cpu=running, on="n")) as world:
        for number in range(5):
            world.cluster.put(driver(f"g{number}", 20))
            await sleep(60)
            assert held(world) == (0 if rests and number == 4 else 19)
            if number < 4:
                world.cluster.remove(Pod, f"default/g{number}")
                await sleep(1)
        assert bool(world.controller.hub.view.avoided.active(Avoid.UNUSED_ROOM, world.now())) == rests
        await sleep(16 * 60)
        assert world.pod("g4").node_name


@virtual
async def test_a_namespaces_count_and_its_rest_outlast_restarts():
    world = World(OPEN, node("n", 32))
    for number in range(4):
        async with world:
            world.cluster.put(driver(f"g{number}", 20))
            await sleep(60)
            world.cluster.remove(Pod, f"default/g{number}")
            await sleep(10)
    async with world:
        world.cluster.put(driver("last", 20))
        await sleep(15 * 60)
        assert held(world) == 0
        await sleep(2 * 60)
        assert held(world) == 19


class Slow(World):
    """A plan takes a minute if it has the gang to see to."""

    async def _plan(self, view, market, now):
        seen = view.snapshot()
        await sleep(60 if "default/g" in seen.unplaced else 0)
        return plan(seen, market, now, Settings())


@virtual
async def test_a_slow_plan_holds_up_no_other_namespace():
    async with Slow(OPEN, pool(), driver(members=30)) as world:
        await sleep(10)
        world.cluster.put(job("p", namespace="other"))
        await sleep(3)
        assert [claim.planned_pods for claim in world.claims] == [("other/p",)]
        await sleep(300)
        assert (bool(world.pod("g").node_name), held(world)) == (True, 29)


ADA = Acl(frozenset({"ada"}))
FOR_ADA = {
    "ACL": tree(queue("a", submit_acl=ADA), acl=Acl()),
    "group": tree(queue("a", submit_acl=Acl(groups=frozenset({"data"}))), acl=Acl()),
    "filter": tree(queue("a"), rules=(PlacementRule(RuleKind.PROVIDED, filter=Filter(users=ADA.users)),)),
    "rule": tree(queue("ada"), rules=(PlacementRule(RuleKind.USER),)),
    "limit": tree(
        queue(
            "a", limits=(Limit(users=("ada",)), Limit(**frozen({"users": ("*",), "resources": {"cpu": 1}})))
        )
    ),
}


@pytest.mark.parametrize("config", FOR_ADA.values(), ids=list(FOR_ADA))
def test_a_user_counts_only_where_something_vouches_for_it(config):
    claim, labelled = job("p", user="ada", groups=("data",)), frozen({"labels": {OPT_IN_LABEL: OPT_IN_VALUE}})
    for objects, trust in (([], Trust.LABELLED), ([Namespace("default", **labelled)], Trust.NONE)):
        (wait,) = planned(config, claim, *objects, trust=trust).waiting
        assert "counts as nobody" in wait.message
        assert "webhook" in wait.fix
    view = View([config, pool(), claim], trust=Trust.LABELLED)
    view.apply(Event(structs.replace(Namespace("default"), **labelled)))
    assert plan(view, small_market(), 0, Settings()).launches
    assert planned(config, claim).launches


def test_a_message_is_escaped_and_bounded_and_keeps_its_fix():
    assert shown("a\n\x1b[2J\u202e") == "a\\n\\x1b[2J\\u202e"
    long = shown("é\n" * 100_000 + "Ask for less")
    assert (len(long.encode()) <= 1024, long.isprintable(), long.endswith("Ask for less")) == (True,) * 3
