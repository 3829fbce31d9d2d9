"""A workload is spread over nodes and zones wherever that costs nothing."""

from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from tests.build import need, node, pod, pods, pool, spread
from tests.decide.planning import binds, planned, sizes
from tests.decide.running import bought, generous, replica
from tonnage.decide.disruption.relocation import Relocation
from tonnage.decide.schedule import bind_now
from tonnage.decide.settings import Settings
from tonnage.model.labels import HOSTNAME, INSTANCE_TYPE
from tonnage.model.pods import Owner
from tonnage.model.pools import Consolidation
from tonnage.state.view import View

NOW = 100_000
SMALL_ONLY = pool("default", need(INSTANCE_TYPE, "In", "D4"))


def app(name, count, cpu=0.1, kind="ReplicaSet", **fields):
    return pods(name, count, cpu, owner=Owner(kind, name), labels={"app": name}, **fields)


def bound_at_once(*objects):
    view = View(obj for entry in objects for obj in (entry if isinstance(entry, list) else [entry]))
    return [bind.node for bind in bind_now(view, list(view.unplaced.values()), [], Settings(), 0).binds]


def bound_by_plan(*objects):
    return list(binds(planned(*objects, now=NOW)).values())


BOTH = pytest.mark.parametrize("bound", [bound_at_once, bound_by_plan])


def counts(names):
    return sorted(Counter(names).values())


@BOTH
@pytest.mark.parametrize("replicas", [2, 3, 4, 10])
def test_no_node_gets_more_than_half(bound, replicas):
    assert max(counts(bound([node(name) for name in "abcdef"], app("web", replicas)))) <= replicas // 2


@BOTH
def test_zones_get_even_numbers(bound):
    nodes = [node(f"{zone}{name}", zone=zone) for zone in (1, 2, 3) for name in "ab"]
    assert counts(name[0] for name in bound(nodes, app("web", 9))) == [3, 3, 3]


@BOTH
def test_replicas_that_run_count(bound):
    assert bound(node("a"), node("b"), replica("old", "a", app="web"), app("web", 1)) == ["b"]


@BOTH
@pytest.mark.parametrize("fields", [{"kind": "Job"}, {"spread": (spread("web", HOSTNAME, 9),)}])
def test_jobs_and_pods_with_a_rule_of_their_own_are_packed(bound, fields):
    assert counts(bound(node("a"), node("b"), app("web", 4, **fields))) == [4]


@BOTH
@pytest.mark.parametrize(
    ("policy", "wanted"),
    [
        ({"consolidate_after": 0}, [4]),
        ({"consolidate_after": 3600, "consolidation": Consolidation.WHEN_EMPTY}, [4]),
        ({"consolidate_after": 3600}, [2, 2]),
        ({"consolidate_after": None}, [2, 2]),
    ],
)
def test_an_empty_node_that_is_about_to_go_is_left_empty(bound, policy, wanted):
    assert counts(bound(generous(**policy), bought("a"), bought("b"), app("web", 4))) == wanted


@BOTH
def test_idle_gpus_are_spared(bound):
    assert bound(node("a"), node("b", more={"nvidia.com/gpu": 1}), app("web", 2)) == ["a", "a"]


def test_a_node_that_a_move_has_chosen_is_spared():
    view = View([node("a"), node("b"), replica("old", "a", app="web"), *(new := app("web", 1))])
    view.disrupting["b"] = "Drifted"
    assert [bind.node for bind in bind_now(view, new, [], Settings(), 0).binds] == ["a"]


def test_nothing_is_bought_for_it():
    assert sizes(planned(pool(), app("web", 4))) == ["D2"]


def test_full_new_nodes_swap_pods():
    result = planned(SMALL_ONLY, app("web", 4, 0.9), app("api", 8, 0.45))
    assert [sum("web" in key for key in launch.pods) for launch in result.launches] == [2, 2]


def test_a_new_node_goes_to_the_zone_that_lacks_the_workload():
    full = [node("a", 1, zone=1), node("b", 1, zone=2), node("c", 0.1, zone=3), node("d", 0.1, zone=3)]
    result = planned(pool(), full, [replica(name, name, app="web") for name in "ab"], app("web", 1, 1))
    assert [launch.zone for launch in result.launches] == ["eastus-3"]


def test_a_move_spreads_over_the_nodes_that_stay():
    moving = [replica(f"web-{n}", "old", 0.1, app="web") for n in range(4)]
    relocation = Relocation(View([node("old"), node("a"), node("b"), *moving]))
    assert relocation.vacate("old", moving) is None
    assert counts(relocation.moves.values()) == [2, 2]


def test_a_move_spreads_over_the_nodes_that_it_buys():
    running = [
        replace(each, node_name="old", ready=True) for each in (*app("web", 4, 0.6), *app("api", 4, 0.8))
    ]
    only = generous(need(INSTANCE_TYPE, "In", "D4"))
    old = replace(bought("old"), deleted_at=NOW)
    (move,) = planned(only, old, running, now=NOW).moves
    assert counts((hold.node, hold.after[0].owner) for hold in move.holds) == [2, 2, 2, 2]


@pytest.mark.parametrize("seed", range(12))
def test_it_changes_neither_the_price_nor_what_is_placed(seed):
    rng = Random(seed)
    nodes = [node(f"n{n}", rng.choice([1, 2, 4]), zone=rng.randint(1, 3)) for n in range(rng.randint(0, 5))]
    rules = [(), (), (spread("w0"),)]
    owned = [
        each
        for n in range(5)
        for each in app(f"w{n}", rng.randint(1, 7), rng.choice([0.1, 0.4, 1.1]), spread=rng.choice(rules))
    ]
    plans = [
        planned(SMALL_ONLY, nodes, each, pod("lone"))
        for each in (owned, [replace(p, owner=None) for p in owned])
    ]
    assert len({(len(each.launches), len(each.binds)) for each in plans}) == 1
