"""Drift, forced removal and static pools, on a view alone."""

import math

import pytest
from msgspec.structs import replace

from tests.build import need, node, pod, pods, pool
from tests.kube.wire import decode, manifest
from tests.random_cluster import small_market
from tonnage.decide.disruption import planner
from tonnage.decide.disruption.drifted import drift_of
from tonnage.decide.disruption.forced import expiry, repair
from tonnage.decide.preview import preview
from tonnage.decide.settings import Settings
from tonnage.model import labels as keys
from tonnage.model.disruption import Caps
from tonnage.model.nodes import PREEMPTION, READY, NodeClaim, NodeCondition, OwnerRef
from tonnage.model.pools import NodeClass
from tonnage.model.protection import protected_until
from tonnage.model.stamps import POOL_HASH, class_hash, pool_hash
from tonnage.model.taints import Effect, Taint
from tonnage.state.view import View

MARKET = small_market()
A, B = Taint("a", Effect.NO_SCHEDULE), Taint("b", Effect.NO_SCHEDULE)
CLAIMED = {"owner": OwnerRef("claim", "uid")}


def ours(name="n", labels=None, of="default", **fields):
    return node(name, labels={keys.NODE_POOL: of, keys.INSTANCE_TYPE: "D4", **(labels or {})}, **fields)


def requiring(*requirement):
    return pool("default", need(*requirement))


POOL, REQUIREMENTS = "NodePoolDrifted", "RequirementsDrifted"
PLAIN_NODES = {
    "a label with another value": (pool(labels={"team": "b"}), ours(labels={"team": "a"}), POOL),
    "a label that a typed node leaves out": (pool(labels={"team": "b"}), ours(), None),
    "a label that a claim's node lacks": (pool(labels={"team": "b"}), ours(**CLAIMED), POOL),
    "a new taint": (pool(taints=[A]), ours(), POOL),
    "someone else's taint": (pool(taints=[A]), ours(taints=[A, B]), None),
    "a size that is ruled out": (requiring(keys.INSTANCE_TYPE, "NotIn", "D4"), ours(), REQUIREMENTS),
    "a label that the size implies": (requiring(keys.SKU_FAMILY, "In", "D"), ours(), None),
    "a label that the size contradicts": (requiring(keys.SKU_FAMILY, "In", "E"), ours(), REQUIREMENTS),
    "an unknown size": (requiring(keys.SKU_FAMILY, "In", "E"), ours(labels={keys.INSTANCE_TYPE: "X"}), None),
    "a capacity type that is left out": (requiring(keys.CAPACITY_TYPE, "In", "spot"), ours(), None),
    "an open label that is left out": (requiring("team", "Exists"), ours(), None),
    "an open label that a claim's node lacks": (requiring("team", "Exists"), ours(**CLAIMED), REQUIREMENTS),
    "an older hash": (pool(), ours(annotations={POOL_HASH: pool_hash(pool(expire_after=1))}), POOL),
    "a hash of another version": (pool(), ours(annotations={POOL_HASH: "v0:abc"}), None),
    "Karpenter's hash": (pool(), ours(annotations={"karpenter.sh/nodepool-hash": "1"}), None),
    "another provider's pool": (pool(node_class="", taints=[A]), ours(), None),
}


@pytest.mark.parametrize(("wanted", "plain", "expected"), PLAIN_NODES.values(), ids=PLAIN_NODES)
def test_a_node_without_a_claim(wanted, plain, expected):
    view = View([wanted, plain])
    found = drift_of(view, MARKET, view.machine("n"))
    assert (found and found.reason) == expected


def test_hashes_are_a_stored_format_and_ignore_order():
    assert pool_hash(pool(taints=[A, B], expire_after=60.0)) == pool_hash(
        pool(taints=[B, A], expire_after=60)
    )
    assert (pool_hash(pool()), class_hash(NodeClass(name="default"))) == (
        "v1:4c7f06d350e9c28d",
        "v1:e8a4c1ccd41a2ca4",
    )


@pytest.mark.parametrize(
    ("value", "started", "until"),
    [
        ("true", 5, math.inf),
        ("false", 5, -math.inf),
        ("1h30m", 5, 5405),
        ("1h", None, math.inf),
        ("1d", 5, math.inf),
        ("-1h", 5, math.inf),
    ],
)
def test_how_long_a_pod_is_protected(value, started, until):
    assert protected_until(pod("p", annotations={keys.DO_NOT_DISRUPT: value}, started_at=started)) == until


def member(name, of="default", *, condition=None, up=True, **fields):
    conditions = [condition] if condition else []
    joined = ours(name, of=of, provider_id=name, ready=not condition, conditions=conditions)
    times = {"created_at": 0, "launched_at": 0, "initialized_at": 0 if up else None}
    return [
        joined,
        NodeClaim(name=name, labels=joined.labels, node_class="default", provider_id=name, **times, **fields),
    ]


DEAD, AILING = NodeCondition(READY, None, 0), NodeCondition(READY, False, 990)
FORCED = {
    "a pool's only node": ([member("a", condition=DEAD)], "a"),
    "no time is known": ([member("a", condition=NodeCondition(READY, None))], ""),
    "one that is not yet due counts": (
        [member("a", condition=DEAD), member("b", condition=AILING), member("c")],
        "",
    ),
    "one that starts does not": ([member("a", condition=DEAD), member("b", condition=AILING, up=False)], "a"),
    "nor does one with a notice": (
        [member("a", condition=DEAD), member("b", condition=NodeCondition(PREEMPTION, True, 0))],
        "a",
    ),
    "most of a cluster of small pools": ([member(name, name, condition=DEAD) for name in "abc"], ""),
    "a node without a claim": ([member("a", condition=DEAD)[:1]], ""),
    "the unhealthy come first": (
        [member("a", expire_after=5), member("b", condition=DEAD), member("c")],
        "ba",
    ),
}


@pytest.mark.parametrize(("members", "expected"), FORCED.values(), ids=FORCED)
def test_which_nodes_are_forced_out(members, expected):
    view = View([pool(), *(obj for each in members for obj in each)])
    found = (planner.plan(view, MARKET, 1000, Settings(), methods=[each]) for each in (repair, expiry))
    assert "".join(command.nodes[0] for each in found for command in each.commands) == expected


def test_a_node_keeps_its_kubelet_version_and_its_troubles():
    listed = [("Ready", "Unknown"), (PREEMPTION, "False"), ("DiskPressure", "True")]
    conditions = [{"type": t, "status": s, "lastTransitionTime": "1970-01-01T00:01:00Z"} for t, s in listed]
    status = {"conditions": conditions, "nodeInfo": {"kubeletVersion": "v1.33.2", "osImage": "Ubuntu"}}
    read = decode(manifest("Node", {"status": status}, "n"))
    assert (read.conditions, read.kubelet_version) == ((NodeCondition(READY, None, 60),), "v1.33.2")


def planned(*objects, market=MARKET, **settings):
    return preview(View(objects), market, 0, Settings(**settings))


def test_waiting_pods_take_a_static_pools_new_room_before_anything_else_is_bought():
    plan = planned(pool("fixed", replicas=2), pool(), *pods("p", 3, 1.5), price_bounds=True)
    assert [(launch.pool, len(launch.pods)) for launch in plan.launches] == [
        ("fixed", 1),
        ("fixed", 1),
        ("default", 1),
    ]
    assert (plan.waiting, plan.warnings, plan.listed.usd_per_hour) == ((), (), pytest.approx(0.3))


def test_static_pools_share_quota_and_caps():
    pools = pool("a", replicas=2), pool("b", replicas=2)
    for plan in (
        planned(*pools, market=small_market(quotas={"cores": 6})),
        planned(*pools, caps=Caps(nodes=3)),
    ):
        assert [launch.pool for launch in plan.launches] == ["a", "a", "b"]
        assert [warning.partition(":")[0] for warning in plan.warnings] == ["NodePool/b"]


def test_a_plan_shows_a_static_pools_surplus_and_replacements():
    nodes, static = [ours("a"), ours("b")], pool(replicas=2)
    plan = planned(replace(static, replicas=1), *nodes, pod("p", node_name="a"))
    assert [(each.node, each.reason) for each in plan.removals] == [("b", "Surplus")]
    plan = planned(replace(static, taints=(A,)), *nodes)
    assert ([each.zone for each in plan.launches], [each.reason for each in plan.removals]) == (
        ["eastus-1"],
        ["Drifted"],
    )
