"""Quota and order: who gets room, and that nothing is bought for the rest."""

import pytest

from tests.build import amounts, node, pod, pool
from tests.decide.planning import binds, planned, sizes, waits
from tests.sim.queueing import job, queue, tree
from tonnage.model.frozen import FrozenMap
from tonnage.model.plan import Reason
from tonnage.model.queues import Acl, Limit, NodeSort, QueueConfig


def jobs(name, count, into="a", **fields):
    return [job(f"{name}{n}", into, **fields) for n in range(count)]


def shares(result):
    return "".join(sorted(name[0] for name in binds(result)))


def test_over_quota_pods_buy_nothing():
    result = planned(
        tree(queue("a", most=5)), pool(), node("n", 1), job("driver", on="n"), jobs("e", 5, cpu=3.5)
    )
    assert sizes(result) == ["D4"]
    assert set(waits(result).values()) == {Reason.QUEUE_QUOTA}
    assert result.waiting[0].message == "root.a uses 4.5 of 5 cores; the pod needs 3.5"
    assert result.waiting[0].fix.endswith("raise resources.max.vcore of root.a to 8")


def test_a_pod_with_no_place_does_not_use_up_the_quota():
    stuck = job("stuck", node_selector={"no": "such"}, created_at=1)
    result = planned(tree(queue("a", most=1)), pool(), stuck, job("fine", created_at=2))
    assert [launch.pods for launch in result.launches] == [("default/fine",)]


def test_a_parents_max_binds_its_children_together():
    config = tree(queue("p", most=3, is_parent=True), queue("p.a"), queue("p.b"))
    assert len(binds(planned(config, node("n", 16), jobs("a", 3, "p.a"), jobs("b", 3, "p.b")))) == 3


def test_other_schedulers_pods_count_on_nodes_and_in_no_queue():
    theirs = job("theirs", cpu=3, on="n", scheduler_name="default-scheduler")
    pending = job("free", cpu=2, scheduler_name="default-scheduler")
    result = planned(tree(queue("a", most=1)), pool(), node("n"), theirs, pending, job("ours"))
    assert (binds(result), sizes(result), waits(result)) == ({"ours": "n"}, ["D4"], {})


def test_max_applications_counts_applications_and_not_pods():
    pods = [*jobs("x", 3, app_id="x", created_at=1), *jobs("y", 1, app_id="y", created_at=2)]
    result = planned(tree(queue("a", max_applications=1)), node("n"), pods)
    assert (shares(result), waits(result)) == ("xxx", {"y0": Reason.MAX_APPLICATIONS})


def test_each_user_has_an_allowance_and_a_group_shares_one():
    each, shared = (
        Limit(users=("*",), resources=amounts(2, 0)),
        Limit(groups=("dev",), resources=amounts(3, 0)),
    )
    users = [
        job(f"{user}{n}", user=user, groups=("dev" if user in "xy" else "ops",))
        for user in "xyz"
        for n in range(3)
    ]
    result = planned(tree(queue("a", limits=(each, shared))), node("n", 16), users)
    assert (len(binds(result)), shares(result).count("z")) == (5, 2)
    assert set(waits(result).values()) == {Reason.USER_QUOTA}


def test_a_borrowed_application_id_opens_no_queue():
    config = tree(queue("a", submit_acl=Acl(frozenset({"ann"}))), acl=Acl())
    owner = job("owner", app_id="x", user="ann", created_at=1)
    pods = [job("kin", app_id="x", created_at=2), job("guest", app_id="x", namespace="other", created_at=2)]
    assert waits(planned(config, node("n"), owner, pods)) == {"other/guest": Reason.REJECTED}


def test_with_no_good_configuration_only_other_schedulers_pods_are_served():
    config = QueueConfig(queues=FrozenMap(), fault="queue etl: bad")
    result = planned(config, node("n"), job("ours"), pod("theirs", scheduler_name="default-scheduler"))
    assert binds(result) == {"theirs": "n"}
    assert "queue etl: bad" in result.waiting[0].message


ORDERS = {
    "equal shares": ([queue("a"), queue("b")], {}, "aaabbb"),
    "by guarantee": ([queue("a", guaranteed=4), queue("b", guaranteed=2)], {}, "aaaabb"),
    "a guarantee before none": ([queue("a"), queue("b", guaranteed=5)], {}, "abbbbb"),
    "priority first": ([queue("a"), queue("b")], {"priority": 1}, "bbbbbb"),
    "an offset outweighs it": ([queue("a", priority_offset=2), queue("b")], {"priority": 1}, "aaaaaa"),
    "a fence hides it": ([queue("a"), queue("b", priority_fence=True)], {"priority": 1}, "aaabbb"),
    "priority never beats a max": ([queue("a"), queue("b", most=1)], {"priority": 1}, "aaaaab"),
}


@pytest.mark.parametrize(("queues", "of_b", "want"), ORDERS.values(), ids=list(ORDERS))
def test_order_between_queues(queues, of_b, want):
    assert shares(planned(tree(*queues), node("n", 6), jobs("a", 6), jobs("b", 6, "b", **of_b))) == want


def test_shares_are_by_dominant_resource():
    """The example of Ghodsi et al., 2011: 9 cores and 18 GiB give three tasks and two."""
    result = planned(
        tree(queue("a"), queue("b")),
        node("n", 9, 18),
        jobs("a", 9, cpu=1, gib=4),
        jobs("b", 9, "b", cpu=3, gib=1),
    )
    assert shares(result) == "aaabb"


@pytest.mark.parametrize(
    ("policy", "priority", "want"),
    [({}, 0, "xxxx"), ({}, 1, "yyyy"), ({"by_priority": False}, 1, "xxxx"), ({"fair": True}, 0, "xxyy")],
)
def test_order_within_a_leaf(policy, priority, want):
    older, newer = (
        jobs("x", 4, app_id="x", created_at=1),
        jobs("y", 4, app_id="y", created_at=2, priority=priority),
    )
    assert shares(planned(tree(queue("a", **policy)), node("n"), older, newer)) == want


def test_a_pod_that_does_not_fit_is_skipped():
    pods = job("big", cpu=5, app_id="x", created_at=1), job("small", app_id="y", created_at=2)
    assert binds(planned(tree(queue("a")), node("n"), *pods)) == {"small": "n"}


def test_a_scarce_budget_goes_by_the_order_and_not_to_the_most_pods():
    first, rest = job("first", cpu=7, app_id="x", created_at=1), jobs("y", 7, app_id="y", created_at=2)
    result = planned(tree(queue("a")), pool(limits=amounts(8, 0)), first, rest)
    assert [launch.pods for launch in result.launches] == [("default/first",)]
    assert set(waits(result).values()) == {Reason.POOL_LIMIT}


@pytest.mark.parametrize(
    ("sort", "want"), [(None, "busy"), (NodeSort(False), "busy"), (NodeSort(True), "idle")]
)
def test_node_sort_policy(sort, want):
    cluster = [node("busy"), node("idle"), job("r", on="busy")]
    assert binds(planned(tree(queue("a"), node_sort=sort), cluster, job("p"))) == {"p": want}
