"""Which empty nodes go."""

from datetime import UTC, datetime

import pytest

from tests.build import node, pod, pool
from tests.decide.planning import planned
from tonnage.decide.disruption import planner
from tonnage.decide.disruption.emptiness import emptiness
from tonnage.decide.settings import Settings
from tonnage.model.labels import DO_NOT_DISRUPT, INITIALIZED, NODE_POOL
from tonnage.model.market import Market
from tonnage.model.nodes import NodeClaim
from tonnage.model.pods import Owner, Phase
from tonnage.model.pools import NodeBudget
from tonnage.model.taints import DISRUPTED
from tonnage.state.view import View

MONDAY_NOON = datetime(2026, 1, 5, 12, tzinfo=UTC).timestamp()
ALL = [NodeBudget(nodes=100, percent=True)]
OFFICE_HOURS = NodeBudget(nodes=0, schedule="0 9 * * 1-5", duration=8 * 3600)
PROTECTED = {DO_NOT_DISRUPT: "true"}


def ours(name, **fields):
    return node(name, labels={NODE_POOL: "default"}, **{"created_at": MONDAY_NOON - 600, **fields})


def empty_nodes(view, now):
    return planner.plan(view, Market(), now, Settings(), methods=[emptiness])


CASES = {
    "an empty node goes": ([pool(), ours("a")], "a"),
    "daemons and finished pods do not keep it": (
        [
            pool(),
            ours("a"),
            pod("d", node_name="a", owner=Owner("DaemonSet", "d")),
            pod("j", node_name="a", phase=Phase.FAILED),
        ],
        "a",
    ),
    "a pod keeps it": ([pool(), ours("a"), pod("p", node_name="a")], ""),
    "a pod about to be bound keeps it": ([pool(), ours("a"), pod("p")], ""),
    "a node of no pool is not ours": ([pool(), node("a")], ""),
    "nor is one of another provider's pool": ([pool(node_class=""), ours("a")], ""),
    "a static pool keeps its nodes": ([pool(replicas=1), ours("a")], ""),
    "do-not-disrupt": ([pool(), ours("a", annotations=PROTECTED)], ""),
    "a node that is not Ready is in doubt": ([pool(budgets=[]), ours("a", ready=False)], ""),
    "consolidateAfter Never": ([pool(consolidate_after=None), ours("a")], ""),
    "too young": ([pool(consolidate_after=601), ours("a")], ""),
    "just old enough": ([pool(consolidate_after=600), ours("a")], "a"),
    "a percentage rounds up, and the oldest goes first": ([pool(), ours("a"), ours("b", created_at=1)], "b"),
    "nodes already going use the budget up": ([pool(), ours("a"), ours("b", deleted_at=1)], ""),
    "the smallest budget holds": ([pool(budgets=[*ALL, NodeBudget(nodes=2)]), *map(ours, "abc")], "ab"),
    "a budget for other reasons does not": (
        [pool(budgets=[NodeBudget(nodes=0, reasons=("Drifted",))]), ours("a")],
        "a",
    ),
    "a schedule that is active": ([pool(budgets=[OFFICE_HOURS]), ours("a")], ""),
}


@pytest.mark.parametrize(("objects", "removed"), CASES.values(), ids=list(CASES))
def test_which_nodes_go(objects, removed):
    assert "".join(removal.node for removal in planned(objects, now=MONDAY_NOON).removals) == removed


def test_it_says_when_a_schedule_ends():
    view = View([pool(budgets=[OFFICE_HOURS]), ours("a")])
    five_pm = empty_nodes(view, MONDAY_NOON).changes_at
    assert five_pm == MONDAY_NOON + 5 * 3600
    assert len(empty_nodes(view, five_pm).commands) == 1


def test_a_node_that_a_failed_write_left_tainted_uses_the_budget_up():
    view = View([pool(), ours("a"), ours("stuck", taints=[DISRUPTED]), pod("p", node_name="stuck")])
    assert empty_nodes(view, MONDAY_NOON).stays["a"].reason == "Budget"


@pytest.mark.parametrize(("ends_in", "stays"), [(30, ["a"]), (-59, ["a"]), (-60, [])])
def test_a_terminating_pod_keeps_its_node_until_it_is_stuck(ends_in, stays):
    view = View([pool(), ours("a"), pod("p", node_name="a", deleted_at=MONDAY_NOON + ends_in)])
    assert list(empty_nodes(view, MONDAY_NOON).stays) == stays


@pytest.mark.parametrize(("initialized_at", "removals"), [(None, 1), (1, 2)])
def test_a_percentage_is_of_the_nodes_whose_claims_are_initialised(initialized_at, removals):
    new = node("new", labels={NODE_POOL: "default", INITIALIZED: "true"}, provider_id="vm")
    claim = NodeClaim(name="claim", labels=new.labels, provider_id="vm", initialized_at=initialized_at)
    half = pool(budgets=[NodeBudget(nodes=50, percent=True)])
    view = View([half, ours("a"), ours("b"), new, claim])
    assert len(empty_nodes(view, MONDAY_NOON).commands) == removals
