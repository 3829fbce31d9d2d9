"""A gang is admitted, bought for and bound whole or not at all."""

import pytest

from tests.build import amounts, node, pod, pool
from tests.decide.planning import binds, planned, sizes, waits
from tests.random_cluster import Size, small_market
from tests.sim.queueing import grouped, job, member, pod_group, queue, task_groups, tree
from tonnage.model.gangs import ProvisioningRequest
from tonnage.model.plan import Reason
from tonnage.model.pods import Phase, TaskGroup

OPEN = tree(queue("a"))
ONLY_D4 = Size("D4", 4, 0.2)


def gang(name, size, cpu=3.5, minimum=None, **fields):
    request = task_groups(work=(minimum or size, cpu))
    return [member(f"{name}{n}", request, cpu=cpu, app_id=name, **fields) for n in range(size)]


def test_no_member_binds_before_the_rest_can():
    result = planned(OPEN, pool(), node("n"), gang("g", 4), market=small_market(ONLY_D4))
    assert (binds(result), len(result.launches)) == ({}, 3)
    assert [(wait.reason, wait.node) for wait in result.waiting] == [(Reason.GANG_STARTING, "n")]


def test_a_gang_that_fits_now_is_bound_now():
    assert len(binds(planned(OPEN, node("n"), node("m"), gang("g", 2)))) == 2


@pytest.mark.parametrize(
    ("config", "limits", "quotas", "words"),
    [
        (tree(queue("a", most=10)), {}, None, "root.a may use 10 cores in all, and gang g needs 10.5"),
        (
            OPEN,
            {"nodes": 2},
            None,
            "3 pods at once, and 2 fit. For the next, pool default is limited to 2 nodes",
        ),
        (OPEN, {}, {"cores": 11}, "Azure quota cores allows 11 vCPUs"),
    ],
)
def test_a_gang_beyond_any_limit_buys_nothing(config, limits, quotas, words):
    result = planned(config, pool(limits=limits), gang("g", 3), market=small_market(ONLY_D4, quotas=quotas))
    assert not result.launches
    assert [words in wait.message for wait in result.waiting] == [True] * 3


def test_of_two_gangs_that_cannot_both_fit_the_older_gets_all():
    gangs = gang("new", 3, created_at=2), gang("old", 3, created_at=1)
    result = planned(
        OPEN, pool(limits={"nodes": 4}), *gangs, job("small", created_at=3), market=small_market(ONLY_D4)
    )
    assert sorted(waits(result)) == ["new0", "new1", "new2"]
    assert len(result.launches) == 4


def test_room_is_bought_for_executors_that_do_not_exist_yet():
    driver = member("driver", task_groups(driver=(1, 1), work=(3, 2)), "driver")
    result = planned(OPEN, pool(), driver)
    assert sizes(result) == ["D8"]
    assert (result.launches[0].pods, len(result.launches[0].stand_ins)) == (("default/driver",), 3)
    assert waits(planned(OPEN, node("n"), driver)) == {"driver": Reason.GANG_NO_ROOM}


def test_members_beyond_the_minimum_are_ordinary_once_the_gang_has_room():
    assert len(binds(planned(OPEN, node("n"), gang("g", 6, cpu=1, minimum=3)))) == 4
    assert binds(planned(OPEN, node("n", 2), gang("g", 6, cpu=1, minimum=3))) == {}


def test_one_gated_member_holds_back_all():
    members = [*gang("g", 1, 1, minimum=2), member("gated", None, gates=("hold",))]
    result = planned(OPEN, pool(), members)
    assert waits(result) == {"g0": Reason.GANG_INCOMPLETE, "gated": Reason.SCHEDULING_GATE}


def test_a_half_bound_gang_comes_before_older_and_more_urgent_work():
    request = task_groups(work=(2, 2))
    half = member("g0", request, cpu=2, on="n", created_at=5), member("g1", request, cpu=2, created_at=5)
    second = job("second", cpu=2, priority=9, preempts=False, created_at=1)
    assert binds(planned(OPEN, node("n"), *half, second)) == {"g1": "n"}


@pytest.mark.parametrize(("now", "launches"), [(100, 1), (1000, 0)])
def test_executors_that_never_came_are_waited_for_only_so_long(now, launches):
    driver = member("driver", task_groups(driver=(1, 1), work=(2, 3)), "driver", on="n", started_at=50)
    assert len(planned(OPEN, pool(), node("n", 1), driver, now=now).launches) == launches


def test_a_pod_group_waits_for_its_members_and_for_itself():
    members = [grouped(f"m{n}") for n in range(2)]
    assert "PodGroup g does not exist" in planned(OPEN, pool(), members).waiting[0].message
    assert (
        "needs 3 pods, and 1 of them are missing"
        in planned(OPEN, pool(), pod_group(3), members).waiting[0].message
    )
    done = grouped("done", on="n", phase=Phase.SUCCEEDED)
    assert len(binds(planned(OPEN, node("n"), pod_group(3), members, done))) == 2


def test_a_pod_group_needs_each_of_its_tasks():
    group = pod_group(2, min_task_members={"ps": 1})
    workers = [grouped(f"w{n}", task="worker") for n in range(2)]
    assert binds(planned(OPEN, node("n"), group, workers)) == {}
    assert sorted(binds(planned(OPEN, node("n", 2), group, workers, grouped("ps", task="ps")))) == [
        "ps",
        "w0",
    ]


def test_min_resources_hold_room_beyond_the_members():
    group = pod_group(1, min_resources=amounts(6, 0))
    assert sizes(planned(OPEN, pool(), group, grouped("driver"))) == ["D8"]
    assert binds(planned(OPEN, node("n"), group, grouped("driver"))) == {}


def provisioning_request(buys, count):
    pods = TaskGroup(name="t", min_member=count, spec=pod("", 3).spec)
    return ProvisioningRequest(namespace="default", name="b", buys=buys, pod_sets=(pods,))


@pytest.mark.parametrize(
    ("buys", "count", "held", "bought"),
    [(True, 2, 2, 1), (True, 4, 0, 0), (False, 1, 1, 0), (False, 2, 0, 0)],
)
def test_a_provisioning_request_gets_all_of_its_room_or_none(buys, count, held, bought):
    result = planned(
        pool(limits={"nodes": 2}), node("n"), provisioning_request(buys, count), market=small_market(ONLY_D4)
    )
    assert (len(result.holds), len(result.launches), result.waiting) == (held, bought, ())
    assert bool(result.stand_in_waits) == (not held)
