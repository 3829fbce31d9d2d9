"""Cluster Autoscaler's rules for which nodes may go."""

import pytest
from msgspec import structs

from tests.build import need, pod, query, spread, term
from tests.nodegroups import NOW, K, adopted, group, on, planned, running, surveyed
from tonnage.decide.disruption.commands import apply
from tonnage.model.group_policy import Bounds
from tonnage.model.groups import GroupOptions
from tonnage.model.labels import HOSTNAME
from tonnage.model.plan import Placement
from tonnage.model.pods import GroupRef, Owner, PodDisruptionBudget, Submission
from tonnage.model.resources import NVIDIA_GPU
from tonnage.model.taints import Effect, Taint

WEB = {"app": "web"}
SAFE = f"{K}safe-to-evict"
DAEMON = Owner("DaemonSet", "agent")
KEEPER = on("a1", "keeper", 2)  # Above the threshold, and with room to spare.


def budget(allowed, namespace="default"):
    selector = query("web").selector
    return PodDisruptionBudget(namespace=namespace, name="b", selector=selector, disruptions_allowed=allowed)


def spread_out(**fields):
    rule = spread("web", HOSTNAME, **fields)
    return [on(node, f"w{node}", 0.5, labels=WEB, spread=[rule]) for node in ("a0", "a1")]


def examined(*objects, **policy):
    return surveyed(adopted(*objects, **policy), **policy)


def names(found):
    return sorted(name for name, clock in found.clocks.items() if clock)


# What is on a0, and the policy; then words of why it stays, or None if it may go.
POD_RULES = {
    "empty": ([], {}, None),
    "movable": ([on("a0", "p")], {}, None),
    "at the threshold": ([on("a0", "p", 1.56)], {"scale_down_utilization_threshold": 0.4}, None),
    "above it": ([on("a0", "p", 1.6)], {"scale_down_utilization_threshold": 0.4}, "41% of its cpu"),
    "full of memory": ([on("a0", "p", gib=9)], {}, "56% of its memory"),
    "daemons count": ([on("a0", "d", 2, owner=DAEMON)], {}, "51%"),
    "unless ignored": ([on("a0", "d", 2, owner=DAEMON)], {"ignore_daemonsets_utilization": True}, None),
    "as may mirror pods": (
        [on("a0", "m", 2, owner=Owner("Node", "a0"))],
        {"ignore_mirror_pods_utilization": True},
        None,
    ),
    "no room": ([on("a0", "p", 1.95)], {}, "default/p fits on no other node"),
    "anti-affinity": (
        [on("a0", "p", anti_affinity=[term("web")]), on("a1", "w", 0, labels=WEB)],
        {},
        "fits on no",
    ),
    "pinned": ([on("a0", "p", node_affinity=((need(HOSTNAME, "In", "a0"),),))], {}, "fits on no"),
    "a tainted node is still a spread domain": (spread_out(), {}, "fits on no"),
    "unless the spread honours taints": (spread_out(honor_taints=True), {}, None),
    "bare": ([on("a0", "p", owner=None)], {}, "no controller"),
    "bare and safe": ([on("a0", "p", owner=None, annotations={SAFE: "true"})], {}, None),
    "bare and expendable": ([on("a0", "p", 3, owner=None, priority=-11)], {}, None),
    "bare and terminating": ([on("a0", "p", owner=None, deleted_at=NOW)], {}, None),
    "called a daemon": ([on("a0", "p", owner=None, annotations={f"{K}daemonset-pod": "true"})], {}, None),
    "unsafe": ([on("a0", "p", annotations={SAFE: "false"})], {}, "safe-to-evict=false"),
    "to complete": ([on("a0", "p", annotations={SAFE: "on-completion"})], {}, "on-completion"),
    "protected": ([on("a0", "p", annotations={"karpenter.sh/do-not-disrupt": "true"})], {}, "do-not-disrupt"),
    "custom": ([on("a0", "p", owner=Owner("Spark", "s"))], {}, "has a Spark"),
    "custom, allowed": (
        [on("a0", "p", owner=Owner("Spark", "s"))],
        {"skip_nodes_with_custom_controller_pods": False},
        None,
    ),
    "a job": ([on("a0", "p", owner=Owner("Job", "j"))], {}, "would lose its work"),
    "a job that may go": ([on("a0", "p", owner=Owner("Job", "j"), annotations={SAFE: "true"})], {}, None),
    "a coordinator": ([on("a0", "p", labels={"dask.org/component": "scheduler"})], {}, "a Dask scheduler"),
    "few replicas": ([on("a0", "p")], {"min_replica_count": 3}, "--min-replica-count=3"),
    "new system pod": ([on("a0", "p", namespace="kube-system", created_at=NOW - 3599)], {}, "kube-system"),
    "old system pod": ([on("a0", "p", namespace="kube-system", created_at=NOW - 3600)], {}, None),
    "system pod with a budget": (
        [on("a0", "p", namespace="kube-system", created_at=NOW, labels=WEB), budget(1, "kube-system")],
        *({}, None),
    ),
    "local storage": (
        [on("a0", "p", local_volumes=["x", "y"], annotations={f"{SAFE}-local-volumes": "x"})],
        *({}, "volume y"),
    ),
    "spared storage": (
        [on("a0", "p", local_volumes=["x", "y"], annotations={f"{SAFE}-local-volumes": "x,y"})],
        {},
        None,
    ),
    "budget": ([on("a0", "p", labels=WEB, annotations={SAFE: "true"}), budget(0)], {}, "default/b"),
    "gang": (
        [on("a0", "p", submission=Submission(pod_group=GroupRef("g")), annotations={SAFE: "true"})],
        *({}, "running gang"),
    ),
}


@pytest.mark.parametrize(("objects", "policy", "words"), POD_RULES.values(), ids=list(POD_RULES))
def test_pod_rules(objects, policy, words):
    found = examined(running(group("a"), 2), KEEPER, objects, **policy)
    assert names(found) == ([] if words else ["a0"])
    assert words is None or words in found.stays["a0"].message


def test_node_rules():
    def stay(objects, **policy):
        return examined(objects, **policy).stays["a0"].reason

    assert (
        stay(running(group("a"), 1, annotations={f"{K}scale-down-disabled": "true"}))
        == "ScaleDownDisabledAnnotation"
    )
    assert stay(running(group("a", stale=True), 1)) == "NodeGroupUnknown"
    assert stay(running(group("a"), 1, ready=False, created_at=NOW - 60)) == "NotStarted"
    assert (
        stay(running(group("a"), 1, ready=False), scale_down_unready_enabled=False)
        == "ScaleDownUnreadyDisabled"
    )


def test_held_room_keeps_a_node():
    view = adopted(running(group("a"), 1), pod("p"))
    view.hold(Placement("default/p", "a0"))
    assert surveyed(view).stays["a0"].reason == "RoomHeld"


def test_a_gpu_node_is_judged_by_its_gpus_and_by_its_groups_options():
    objects = [on("a0", "p", 3), on("a1", "q", 0.1, more={NVIDIA_GPU: 1})]
    options = GroupOptions(gpu_utilization_threshold=0.4, unneeded_time=5)
    found = examined(running(group("a", gpus=2, options=options), 2, created_at=NOW - 5), objects)
    assert [each.nodes for each in found.commands] == [("a0",)]
    assert NVIDIA_GPU in found.stays["a1"].message


def test_room_is_promised_only_once():
    found = examined(running(group("a"), 4), [on(f"a{n}", f"p{n}", 1.5) for n in range(4)])
    assert len(names(found)) == 2
    assert {found.stays[name].reason for name in found.stays.keys() - names(found)} == {"NeededForOthers"}


def test_a_failed_try_leaves_the_room_to_the_next_node():
    pinned = on("a0", "pinned", 0.1, node_selector={HOSTNAME: "a0"})
    found = examined(
        running(group("a"), 3),
        KEEPER,
        on("a0", "p", 1.5),
        pinned,
        on("a2", "q", 1.9, gib=1),
        on("a0", "d", 0, gib=8, owner=DAEMON),
    )
    assert names(found) == ["a2"]


def test_a_budget_is_spent_across_nodes():
    objects = [on(node, f"p{node}", 0.5, labels=WEB) for node in ("a0", "a2")]
    assert names(examined(running(group("a"), 3), KEEPER, objects, budget(1))) == ["a0"]


def test_the_pods_of_a_node_that_is_going_get_room_first():
    view = adopted(running(group("a"), 2), on("a0", "p", 1.5), on("a1", "q", 1.6))
    (command,) = surveyed(view).commands
    apply(view, command, NOW)
    assert (command.nodes, surveyed(view).stays["a1"].reason) == (("a0",), "RoomHeld")


@pytest.mark.parametrize(
    ("least", "policy", "count"),
    [
        (0, {}, 4),
        (3, {}, 1),
        (0, {"cores_total": Bounds(7, 99)}, 2),
        (0, {"max_scale_down_parallelism": 3}, 3),
    ],
)
def test_minimums_and_parallelism_bound_what_goes(least, policy, count):
    assert len(examined(running(group("a", min_size=least), 4), **policy).commands) == count


def test_a_plan_on_files_removes_only_what_ages_justify():
    def removed(*objects, **fields):
        result = planned(running(group("a"), 2, **fields), KEEPER, *objects)
        return [each.node for each in result.removals], [each.pod for each in result.evictions]

    assert removed(on("a0", "p")) == (["a0"], ["default/p"])
    assert removed(on("a0", "p", created_at=NOW - 599)) == ([], [])
    assert removed(created_at=None) == removed(created_at=NOW - 599) == ([], [])
    assert removed(pod("pending", 3)) == ([], [])
    marked = Taint("DeletionCandidateOfClusterAutoscaler", Effect.PREFER_NO_SCHEDULE, str(int(NOW - 60)))
    assert removed(taints=(marked,)) == ([], [])


def test_provider_ids_are_compared_without_regard_to_case():
    a, node = running(group("a"), 1)
    node = structs.replace(node, provider_id=node.provider_id.upper())
    assert [(machine.name, machine.group) for machine in adopted(a, node).machines()] == [("a0", "a")]
