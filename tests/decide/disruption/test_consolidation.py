"""Which nodes give way to which, and why the others stay."""

import pytest

from tests.build import need, pool, spread, term
from tests.decide.running import MARKET, bought, generous, replica
from tests.random_cluster import Size, small_market
from tests.sim.queueing import budget, job, member, queue, task_groups, tree
from tonnage.decide.disruption import planner
from tonnage.decide.disruption.simulation import Simulator
from tonnage.decide.disruption.survey import Memory
from tonnage.decide.preview import preview
from tonnage.decide.settings import Settings
from tonnage.model import labels as keys
from tonnage.model.disruption import Caps, DisruptionPolicy
from tonnage.model.pods import NodePreference, Owner
from tonnage.model.pools import Consolidation, NodeBudget
from tonnage.state.view import View

NOW = 100_000
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def decided(*objects, market=MARKET, **settings):
    view = View(obj for entry in objects for obj in (entry if isinstance(entry, list) else [entry]))
    given = view, market, NOW, Settings(**settings)
    return preview(*given)


def outcome(result):
    return sorted(each.node for each in result.removals), sorted(
        each.instance_type for each in result.launches
    )


SHAPES = {
    "delete": ([bought("a", "D2"), bought("b", "D4"), replica("p", "a"), replica("q", "b", 2.5)], ["a"], []),
    "replace": ([bought("a"), replica("p", "a")], ["a"], ["D2"]),
    "split": ([bought("a"), replica("p", "a", 3), replica("q", "a", 1.5)], ["a"], ["D2", "D4"]),
    "merge": (
        [bought(name, "D4") for name in "abc"] + [replica(f"p{name}", name, 2.5) for name in "abc"],
        ["a", "b", "c"],
        ["D8"],
    ),
    "as cheap as can be": ([bought("a", "D4"), replica("p", "a", 3)], [], []),
}


@pytest.mark.parametrize(("cluster", "removed", "launched"), SHAPES.values(), ids=list(SHAPES))
def test_many_nodes_give_way_to_many(cluster, removed, launched):
    assert outcome(decided(generous(), cluster)) == (removed, launched)


def test_a_node_that_would_be_replaced_by_its_like_is_kept_with_its_pods():
    cluster = [
        bought("full"),
        *(replica(f"p{n}", "full", 1.3) for n in range(6)),
        bought("idle"),
        replica("q", "idle", 1.5),
    ]
    result = decided(generous(), cluster)
    assert (outcome(result), [each.pod for each in result.evictions]) == ((["idle"], ["D2"]), ["default/q"])


def lone(pool_fields=None, node_fields=None, **pod_fields):
    return [generous(**pool_fields or {}), bought("a", **node_fields or {}), replica("p", "a", **pod_fields)]


STAYS = {
    "WhenEmpty": (lone({"consolidation": Consolidation.WHEN_EMPTY}), "Policy"),
    "consolidateAfter Never": (lone({"consolidate_after": None}), "Policy"),
    "consolidateAfter": (lone({"consolidate_after": 600}, started_at=NOW - 60), "NotQuiet"),
    "a young node": (lone(None, {"created_at": NOW - 60}), "TooYoung"),
    "a static pool": (lone({"replicas": 1}), "StaticPool"),
    "not Ready": (lone(None, {"ready": False}), "NotReady"),
    "a protected node": (lone(None, {"annotations": {keys.DO_NOT_DISRUPT: "true"}}), "Protected"),
    "a protected pod": (lone(annotations={keys.DO_NOT_DISRUPT: "true"}), "Protected"),
    "protected for a while": (
        lone(annotations={keys.DO_NOT_DISRUPT: "1h"}, started_at=NOW - 60),
        "Protected",
    ),
    "not safe to evict": (lone(annotations={SAFE_TO_EVICT: "false"}), "Protected"),
    "no controller": (lone(owner=None), "NoController"),
    "a PDB": ([*lone(), budget("p", min_available=1)], "DisruptionBudget"),
    "a budget of none": (lone({"budgets": [NodeBudget(nodes=0, reasons=("Underutilized",))]}), "Budget"),
    "a scheduled budget": (
        lone({"budgets": [NodeBudget(nodes=0, schedule="0 * * * *", duration=3600)]}),
        "Budget",
    ),
    "a job": (lone(owner=Owner("Job", "j"), started_at=NOW - 1), "RunningWork"),
    "any pod that runs to completion": (
        lone(owner=Owner("Pod", "d"), runs_to_completion=True),
        "RunningWork",
    ),
    "a Spark driver": (lone(labels={"spark-role": "driver"}), "RunningWork"),
    "a Ray head": (lone(labels={"ray.io/node-type": "head"}), "RunningWork"),
    "a Flink JobManager": (lone(labels={"component": "jobmanager"}), "RunningWork"),
    "a job that may go, but has run long": (
        lone(owner=Owner("Job", "j"), started_at=0, annotations={SAFE_TO_EVICT: "true"}),
        "NoPayback",
    ),
    "a gang": ([generous(), bought("a"), member("p", task_groups(work=(1, 1)), on="a")], "RunningGang"),
    "a full queue": (
        [
            generous(),
            tree(queue("a", most=1)),
            bought("a"),
            job("p", on="a", owner=Owner("Job", "j")),
            job("next"),
        ],
        "QueueFull",
    ),
    "a pool at its limit": (lone({"limits": {"nodes": 1}}), "NoSaving"),
}


@pytest.mark.parametrize(("cluster", "reason"), STAYS.values(), ids=list(STAYS))
def test_why_a_node_stays(cluster, reason):
    result = decided(cluster)
    assert (outcome(result), result.stays["a"].reason) == (([], []), reason)


@pytest.mark.parametrize(
    "cluster",
    [
        lone({"budgets": [NodeBudget(nodes=0, reasons=("Drifted",))]}),
        lone(annotations={keys.DO_NOT_DISRUPT: "1h"}, started_at=0),
        lone(owner=None, annotations={SAFE_TO_EVICT: "true"}),
        lone(owner=Owner("Job", "j"), started_at=NOW - 600, annotations={SAFE_TO_EVICT: "true"}),
    ],
)
def test_what_does_not_keep_it(cluster):
    assert outcome(decided(cluster)) == (["a"], ["D2"])


@pytest.mark.parametrize(
    ("policy", "goes"),
    [({"payback": 60}, False), ({"eviction_usd": 0.35}, False), ({"eviction_usd": 0.25}, True)],
)
def test_a_move_must_pay_back(policy, goes):
    assert bool(decided(lone(), disruption=DisruptionPolicy(**policy)).removals) == goes


def wasteful(count, **fields):
    return [each for n in range(count) for each in (bought(f"n{n}"), replica(f"p{n}", f"n{n}", **fields))]


def test_budgets_and_the_cap_on_deletions_bound_the_whole_plan():
    assert len(decided(pool(), wasteful(20)).removals) == 2
    assert len(decided(generous(), wasteful(20), caps=Caps(deletions_per_hour=3)).removals) == 3


def test_evictions_are_capped_for_each_workload():
    result = decided(generous(), wasteful(8, app="web"), disruption=DisruptionPolicy(workload_evictions=0.25))
    assert len(result.evictions) == 2


def test_one_budget_is_not_counted_on_by_two_nodes():
    assert len(decided(generous(), wasteful(4, app="web"), budget("web", max_unavailable=1)).evictions) == 1


def test_balanced_wants_a_saving_in_proportion():
    def cluster(policy):
        busy = [replica(f"p{n}", "a", 0.2) for n in range(28)]
        return [generous(consolidation=policy), bought("a"), *busy, bought("b"), replica("q", "b", 7.8)]

    assert outcome(decided(cluster(Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED))) == (["a"], ["D2", "D4"])
    assert outcome(decided(cluster(Consolidation.BALANCED))) == ([], [])


@pytest.mark.parametrize(
    "rule", [{"anti_affinity": [term("web")]}, {"preferred_anti_affinity": [term("web", weight=1)]}]
)
def test_replicas_that_are_apart_stay_apart(rule):
    cluster = [each for n in "ab" for each in (bought(n, "D2"), replica(f"p{n}", n, 0.1, "web", **rule))]
    assert outcome(decided(generous(), cluster)) == ([], [])


def test_a_preferred_node_is_not_given_up():
    wish = NodePreference((need(keys.INSTANCE_TYPE, "In", "D8"),), 1)
    assert outcome(decided(lone(preferred_nodes=[wish]))) == ([], [])


def test_pods_that_spread_keep_their_zones():
    cluster = [
        e
        for z in (1, 2, 3)
        for e in (bought(f"n{z}", zone=z), replica(f"p{z}", f"n{z}", app="web", spread=[spread("web")]))
    ]
    result = decided(generous(), cluster)
    assert sorted((launch.pods[0][-1], launch.zone[-1]) for launch in result.launches) == [
        (z, z) for z in "123"
    ]


def test_under_a_tight_budget_nodes_of_one_zone_are_merged():
    nodes = [bought(f"n{n}", "D4", zone=n % 3 + 1) for n in range(9)]
    pods = [replica(f"p{n}", f"n{n}", 2.5, "web", spread=[spread("web")]) for n in range(9)]
    result = decided(pool(budgets=[NodeBudget(nodes=3)]), nodes, pods)
    assert outcome(result) == (["n0", "n3", "n6"], ["D8"])


def test_an_empty_node_is_no_free_room():
    result = decided(generous(), bought("empty"), bought("a", "D2"), replica("p", "a"))
    assert (outcome(result), result.evictions) == ((["empty"], []), ())


def test_a_tenth_of_a_pool_goes_back_to_spot_at_a_time():
    market = small_market(Size("D2", 2, 0.1, spot_usd_per_hour=0.02))
    cluster = [
        e for n in range(20) for e in (bought(f"n{n}", "D2", market=market), replica(f"p{n}", f"n{n}", 1.5))
    ]
    result = decided(generous(), cluster, market=market)
    assert [launch.capacity_type for launch in result.launches] == ["spot", "spot"]


def test_a_changed_pool_shows_what_is_replaced_and_what_would_not_fit():
    cluster = [bought("a"), replica("small", "a"), bought("b"), replica("large", "b", 6)]
    result = decided(generous(need(keys.INSTANCE_TYPE, "In", "D2", "D4")), cluster)
    assert (outcome(result), result.removals[0].reason) == ((["a"], ["D2"]), "Drifted")
    assert [(wait.pod, wait.reason) for wait in result.homeless] == [("default/large", "Resources")]
    assert "Node/b: it has drifted" in result.warnings[0]


def test_the_pods_of_a_node_that_is_being_deleted_get_room():
    result = decided(lone(None, {"deleted_at": NOW}))
    assert (outcome(result), result.evictions[0].reason) == (([], ["D2"]), "Deleted")


def test_a_fruitless_search_is_not_repeated(monkeypatch):
    trials, real = [], Simulator.without
    monkeypatch.setattr(Simulator, "without", lambda *args, **more: trials.append(1) or real(*args, **more))
    view, memory = View([generous(), bought("a", "D4"), replica("p", "a", 2)]), Memory()
    for _ in range(3):
        assert planner.plan(view, MARKET, NOW, Settings(), memory).commands == []
    assert len(trials) == 1


def test_the_baseline_replaces_with_one_node_at_most():
    cluster = SHAPES["split"][0]
    assert outcome(decided(generous(), cluster, first_fit=True)) == ([], [])
    assert outcome(decided(generous(), wasteful(3), first_fit=True)) == (["n0", "n1", "n2"], ["D4"])


def test_the_last_node_of_a_zone_is_still_a_domain_while_it_drains():
    rules = {"app": "web", "spread": [spread("web")]}
    cluster = [
        bought("a", "D2"),
        replica("p", "a", **rules),
        bought("b", "D4", zone=2),
        replica("q", "b", 2, **rules),
    ]
    assert outcome(decided(generous(), cluster)) == ([], [])
