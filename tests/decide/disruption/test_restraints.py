"""PDBs as the Eviction API applies them, pools' weights, and which nodes may take moved pods."""

import pytest
from msgspec.structs import replace

from tests.build import pool
from tests.decide.disruption.test_consolidation import NOW, decided, lone, outcome
from tests.decide.running import bought, generous, replica
from tests.sim.queueing import budget
from tonnage.decide.disruption.emptiness import stays_when_empty
from tonnage.decide.preemption.victims import Prices
from tonnage.model import labels as keys
from tonnage.model.nodes import NodeClaim
from tonnage.model.pods import Owner, Phase
from tonnage.model.taints import Toleration
from tonnage.state.view import View


def daemon(on, **fields):
    return replica(f"agent-{on}", on, 0.1, app="agent", owner=Owner("DaemonSet", "agent"), **fields)


def in_pool(node, name):
    return replace(node, labels={**node.labels, keys.NODE_POOL: name})


FELLOW = [in_pool(bought("other", "D2"), "theirs"), replica("q", "other", 1.5, app="p")]
SPENT = budget("p", min_available=1)
EVICTIONS = {
    "unready under a healthy budget": ([*lone(ready=False), *FELLOW, SPENT], True),
    "unready under an unhealthy one": ([*lone(ready=False), SPENT], False),
    "unready, and the status says healthy": ([*lone(ready=False), replace(SPENT, is_healthy=True)], True),
    "unready and always allowed": ([*lone(ready=False), replace(SPENT, always_evict_unready=True)], True),
    "unready under two budgets": ([*lone(ready=False), *FELLOW, SPENT, replace(SPENT, name="2")], False),
    "Pending under two": ([*lone(ready=False, phase=Phase.PENDING), SPENT, replace(SPENT, name="2")], True),
    "a daemon": ([*lone(), daemon("a"), budget("agent", min_available=1)], False),
    "a daemon that the drain leaves alone": (
        [*lone(), daemon("a", tolerations=(Toleration("", None, None),)), budget("agent", min_available=1)],
        True,
    ),
}


@pytest.mark.parametrize(("cluster", "goes"), EVICTIONS.values(), ids=list(EVICTIONS))
def test_a_node_goes_if_the_eviction_api_would_let_its_pods_go(cluster, goes):
    assert outcome(decided(cluster))[0] == ["a"] * goes


@pytest.mark.parametrize("busy", ["", "bc", "abc"])
def test_nodes_that_go_together_share_their_daemons_budget(busy):
    cluster = [each for name in "abc" for each in (bought(name), daemon(name))]
    pods = [replica(f"p{name}", name) for name in busy]
    assert len(decided(generous(), cluster, pods, budget("agent", min_available=2)).removals) == 1


def test_pods_move_to_the_heavier_of_two_nodes():
    nodes = [in_pool(bought("a", "D4"), "heavy"), bought("b", "D4")]
    pools = [generous(limits={"nodes": 1}), pool("heavy", weight=5, limits={"nodes": 1})]
    for first, second in ((1, 2), (2, 1)):
        pods = [replica("p", "a", first), replica("q", "b", second)]
        assert outcome(decided(pools, nodes, pods)) == (["b"], [])


@pytest.mark.parametrize(("weight", "removed"), [(0, ["a"]), (5, [])])
def test_no_node_of_a_lighter_pool_is_bought_to_save_money(weight, removed):
    full = pool("full", weight=weight, limits={"nodes": 1})
    assert outcome(decided(generous(), full, in_pool(bought("a"), "full"), replica("p", "a")))[0] == removed


@pytest.mark.parametrize(
    ("newcomer", "removed"),
    [
        ([], ["a"]),
        ([replica("new", "b", 0.1, owner=Owner("Job", "cron"), started_at=NOW - 5)], ["a"]),
        ([replica("new", "b", 0.1, started_at=NOW - 5)], []),
    ],
)
def test_only_a_pod_that_is_there_to_stay_keeps_others_from_its_node(newcomer, removed):
    target = bought("b", "D4", provider_id="b")
    claim = NodeClaim(
        name="b", provider_id="b", labels=target.labels, initialized_at=0, last_pod_event_at=NOW - 5
    )
    cluster = [bought("a", "D2"), target, claim, replica("p", "a"), replica("q", "b", 2)]
    assert outcome(decided(generous(consolidate_after=600), cluster, newcomer))[0] == removed


@pytest.mark.parametrize(("now", "protected"), [(60, True), (3600, False)])
def test_a_timed_protection_ends_for_headroom_and_preemption_too(now, protected):
    pod = daemon("a", annotations={keys.DO_NOT_DISRUPT: "1h"}, started_at=0)
    view = View([generous(), bought("a"), pod])
    assert stays_when_empty(view, view.machine("a"), now) == protected
    assert Prices(view, now).of([pod]).spared == protected
