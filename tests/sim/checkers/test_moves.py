"""Each check on moves and drains fires on a planted fault, and on nothing else."""

import pytest
from msgspec.structs import replace

from tests.build import need, pod, pool, term
from tests.random_cluster import small_market
from tests.sim.queueing import budget, grouped, pod_group
from tonnage.decide.preview import preview
from tonnage.decide.settings import Settings
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import DO_NOT_DISRUPT, HOSTNAME, NODE_POOL, ZONE
from tonnage.model.nodes import DRIFTED, Condition, Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.pods import Owner, Phase
from tonnage.model.pools import Consolidation, NodeBudget, NodeClass, NodeOverlay
from tonnage.model.taints import DISRUPTED, UNREGISTERED
from tonnage.sim.checkers import Referee, check_plan
from tonnage.sim.checkers.restraints import SAFE_TO_EVICT
from tonnage.sim.checkers.supply import fixed_labels
from tonnage.state.view import View

MARKET, NOON = small_market(zones=1), 12 * 3600
POOL = pool(budgets=[NodeBudget(nodes=2)])
RUNNING = {"owner": Owner("ReplicaSet", "web"), "phase": Phase.RUNNING, "ready": True, "started_at": 0}


def large(name):
    size = MARKET.instance_types["default"][-1]
    labels = FrozenMap({**fixed_labels(POOL, size, size.offerings[0]), HOSTNAME: name})
    room = {"capacity": size.capacity, "allocatable": size.allocatable}
    return Node(name=name, labels=labels, provider_id=f"sim://{name}", created_at=0, **room)


def claim(name, **fields):
    known = {"provider_id": f"sim://{name}", "node_name": name, "initialized_at": 0}
    return NodeClaim(name=name, labels=large(name).labels, node_class="default", **{**known, **fields})


def web(name, node, cpu=1.5, **fields):
    return pod(name, cpu, **{**RUNNING, "node_name": node, "labels": {"app": "web"}, **fields})


def limited(**fields):
    return pool(budgets=[NodeBudget(**fields)])


def changed(objects, changes):
    return list({(type(obj), obj.key): obj for obj in (*objects, *changes)}.values())


CLUSTER = [NodeClass(name="default"), POOL, large("a"), large("b"), web("one", "a"), web("two", "b")]
GANG = [pod_group(1), grouped("one", on="a", cpu=1.5, owner=RUNNING["owner"])]
KEEPERS = {
    "do-not-disrupt": ([web("one", "a", annotations={DO_NOT_DISRUPT: "true"})], "do-not-disrupt"),
    "for a time": ([web("one", "a", annotations={DO_NOT_DISRUPT: "13h"})], "do-not-disrupt"),
    "safe-to-evict": ([web("one", "a", annotations={SAFE_TO_EVICT: "false"})], "safe-to-evict"),
    "a bare pod": ([web("one", "a", owner=None)], "nothing would replace it"),
    "a gang": (GANG, "a member of gang"),
    "a PDB with nothing left": ([budget("web", min_available=2)], "budget default/web allows 0"),
    "a count": ([limited(nodes=1)], "2 nodes of pool default are out at once"),
    "a share": ([limited(nodes=50, percent=True)], "allows 1"),
    "a reason": ([limited(nodes=1, reasons=("Underutilized",))], "allows 1"),
    "a schedule": ([limited(nodes=0, schedule="0 12 * * *", duration=60)], "allows 0"),
    "a node that is not Ready": ([replace(large("c"), ready=False)], "3 nodes of pool default"),
}
HARMLESS = {
    "nothing": [],
    "a protection that has run out": [web("one", "a", annotations={DO_NOT_DISRUPT: "11h"})],
    "a PDB that lets one go at a time": [budget("web", min_available=1)],
    "a budget for another reason": [limited(nodes=0, reasons=("Drifted", "Empty"))],
    "a schedule that has just ended": [limited(nodes=0, schedule="0 11 * * *", duration=3600)],
    "a share that rounds up": [limited(nodes=70, percent=True)],
    "a node that has yet to register": [replace(large("c"), ready=False, taints=(UNREGISTERED,))],
}


@pytest.fixture(scope="module")
def merger():
    plan = preview(View(CLUSTER), MARKET, NOON, Settings())
    [move] = plan.moves
    assert (move.nodes, [launch.instance_type for launch in move.launches]) == (("a", "b"), ["D4"])
    return plan


def judged(plan, *changes):
    return "\n".join(check_plan(changed(CLUSTER, changes), MARKET, plan, now=NOON))


def with_move(plan, **changes):
    return replace(plan, moves=(replace(plan.moves[0], **changes),))


@pytest.mark.parametrize("changes", HARMLESS.values(), ids=list(HARMLESS))
def test_a_lawful_move_passes(merger, changes):
    assert judged(merger, *changes) == ""


MISFITS = {
    "a pod that is overlooked": ([web("three", "a")], "default/three is left on a"),
    "a protected node": (
        [replace(large("a"), annotations=FrozenMap({DO_NOT_DISRUPT: "true"}))],
        "a is protected",
    ),
    "WhenEmpty": ([replace(POOL, consolidation=Consolidation.WHEN_EMPTY)], "does not let a be consolidated"),
    "Never": ([replace(POOL, consolidate_after=None)], "does not let a be consolidated"),
    "a heavier pool": (
        [
            pool("paid", weight=9),
            replace(large("a"), labels=FrozenMap({**large("a").labels, NODE_POOL: "paid"})),
        ],
        "from pool paid to the lighter default",
    ),
    "a stranger's node": ([replace(large("a"), labels=FrozenMap())], "a is not a node of one of our pools"),
    "an overlay that makes the old nodes cheap": (
        [
            NodeOverlay(
                name="paid", requirements=(need("karpenter.azure.com/sku-cpu", "In", 8),), usd_per_hour=0.1
            )
        ],
        "it saves nothing",
    ),
}


@pytest.mark.parametrize(("changes", "fault"), (KEEPERS | MISFITS).values(), ids=list(KEEPERS | MISFITS))
def test_a_move_that_the_cluster_forbids_is_caught(merger, changes, fault):
    assert fault in judged(merger, *changes)


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"cpu": 3}, "Resources"),
        ({"anti_affinity": [term("web")]}, "PodAntiAffinity"),
        ({"affinity": [term("db", ZONE)]}, "PodAffinity"),
        ({"node_selector": {HOSTNAME: "a"}}, "NodeSelector"),
    ],
)
def test_a_successor_that_could_not_run_in_its_place_is_caught(merger, fields, fault):
    first, second = merger.moves[0].holds
    other = web(first.after[0].name, first.after[0].node_name, **fields)
    assert fault in judged(with_move(merger, holds=(replace(first, after=(other,)), second)), other)


def test_a_move_that_is_at_odds_with_its_plan_is_caught(merger):
    [move] = merger.moves
    assert "is not evicted" in judged(replace(merger, evictions=()))
    assert "not among the removals" in judged(replace(merger, removals=()))
    assert "not among the launches" in judged(replace(merger, launches=()))
    assert "a goes twice" in judged(replace(merger, moves=(move, move)))
    assert "there is no node c" in judged(with_move(merger, nodes=("a", "b", "c")))
    assert "not what it says" in judged(with_move(merger, old_usd_per_hour=1))
    astray = judged(with_move(merger, holds=tuple(replace(hold, node="b") for hold in move.holds)))
    assert "is sent to b, which will not be there" in astray
    assert "does not list the pods" in astray


def test_only_a_deadline_lets_drift_override_a_protected_pod(merger):
    drifted = with_move(merger, reason="Drifted")
    drifted = replace(
        drifted,
        evictions=tuple(replace(each, reason="Drifted") for each in merger.evictions),
        removals=tuple(replace(each, reason="Drifted") for each in merger.removals),
    )
    protected, _ = KEEPERS["do-not-disrupt"]
    assert "do-not-disrupt" in judged(drifted, *protected, claim("a"))
    assert judged(drifted, *protected, claim("a", termination_grace=600)) == ""


def tainted(name):
    return replace(large(name), taints=(DISRUPTED,))


BOTH_TAINTED = tainted("b"), tainted("a")


def drained(*changes, steps=BOTH_TAINTED, evicts=True):
    """The violations once the steps are taken and pod `one` is evicted from node a."""
    referee, spare = Referee(MARKET), replace(large("spare"), labels=FrozenMap({HOSTNAME: "spare"}))
    objects = changed([*CLUSTER, claim("a"), claim("b"), spare], changes)
    referee.seed(objects)
    for step in steps:
        referee.observe(Event(step), NOON)
    if evicts:
        referee.evicting(next(obj for obj in objects if obj.key == "default/one"), NOON)
    return "\n".join(referee.violations)


@pytest.mark.parametrize("changes", HARMLESS.values(), ids=list(HARMLESS))
def test_a_lawful_drain_passes(changes):
    assert drained(*changes) == ""


@pytest.mark.parametrize(("changes", "fault"), KEEPERS.values(), ids=list(KEEPERS))
def test_a_drain_that_the_cluster_forbids_is_caught(changes, fault):
    assert fault in drained(*changes)


def test_a_drifted_node_is_held_to_the_budget_for_drift():
    drifted = claim("a", conditions=(Condition(DRIFTED, True),))
    assert "for Drifted allows 1" in drained(drifted, limited(nodes=1, reasons=("Drifted",)))
    assert drained(drifted, limited(nodes=1, reasons=("Underutilized",))) == ""


def test_an_empty_node_is_held_to_the_budget_once_its_claim_is_deleted():
    cluster = large("c"), claim("c"), limited(nodes=0, reasons=("Empty",))
    assert drained(*cluster, steps=[tainted("c"), large("c")], evicts=False) == ""
    deleted = [tainted("c"), claim("c", deleted_at=NOON)]
    assert "for Empty allows 0" in drained(*cluster, steps=deleted, evicts=False)


def test_an_eviction_before_the_replacement_is_ready_is_caught():
    ordered = claim("new", initialized_at=None, planned_pods=("default/stand-in:heir:one",))
    booting = [ordered, replace(large("new"), ready=False)]
    assert "its replacement new is not Ready" in drained(steps=[*booting, tainted("a")])
    assert drained(steps=[*booting, large("new"), tainted("a")]) == ""


def test_an_eviction_with_no_room_for_the_successor_is_caught():
    assert "no Ready node has room" in drained(web("hog", "spare", cpu=7))


def test_a_replacement_goes_outside_the_budget_only_if_no_pod_has_reached_it():
    ordered, frozen = claim("new", planned_pods=("default/stand-in:heir:one",)), limited(nodes=0)
    bought, deleted = [ordered, large("new")], [tainted("new"), replace(ordered, deleted_at=NOON)]
    visit = web("guest", "new"), web("guest", "new", phase=Phase.SUCCEEDED)
    assert drained(frozen, steps=[*bought, *deleted], evicts=False) == ""
    assert "for Empty allows 0" in drained(frozen, steps=[*bought, *visit, *deleted], evicts=False)
