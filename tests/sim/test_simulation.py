"""Random clusters under the real controllers, with the referee watching."""

import random

import pytest

from tests.build import daemon_set, node, pods, pool
from tests.random_cluster import Size, random_case, small_market
from tonnage.model.groups import NodeGroup
from tonnage.model.pods import Pod
from tonnage.model.pools import NodeClass
from tonnage.model.trace import TracedPod
from tonnage.sim.simulation import Scenario, simulate


def scenario(seed):
    """The pending pods of a random case arrive in bursts, and most of them leave again."""
    objects, market = random_case(seed, pods=14, nodes=seed % 4)
    rng = random.Random(seed)
    pending = [obj for obj in objects if isinstance(obj, Pod) and obj.pending]
    arrivals = [rng.choice((0, 0.5, 45, 300, 900)) for _ in pending]
    trace = [
        TracedPod(pod, at, rng.choice((None, at + 30, at + 95, at + 600, at + 2000)))
        for pod, at in zip(pending, arrivals, strict=True)
    ]
    return Scenario(objects=[obj for obj in objects if obj not in pending], market=market, trace=trace)


@pytest.mark.long(quick_cases=10)
@pytest.mark.parametrize("seed", range(60))
def test_a_run_breaks_no_rule_and_leaves_nothing_behind(seed):
    assert simulate(scenario(seed)).violations == ()


def test_a_run_replays():
    assert simulate(scenario(3)) == simulate(scenario(3))


def test_a_daemon_set_starts_on_the_nodes_of_the_input():
    objects = [node("n1"), daemon_set("agent", 0.2), *pods("web", 4)]
    outcome = simulate(Scenario(objects=objects, market=small_market()))
    assert (outcome.pods_waiting, outcome.most_nodes) == (1, 1)


def test_a_group_and_a_pool_share_the_bill_and_the_counts():
    market = small_market(Size("D4", 4, 0.2))
    group = NodeGroup(
        name="set", min_size=0, max_size=2, target=0, template=market.instance_types["default"][0]
    )
    objects = [NodeClass(name="default"), pool(limits={"nodes": 1}), group, *pods("web", 4, 3)]
    outcome = simulate(Scenario(objects=objects, market=market, seconds=3600))
    assert outcome.pods_waiting == 1
    assert (outcome.nodes_launched, outcome.most_nodes, outcome.nodes_at_end) == (3, 3, 3)
    assert outcome.usd == pytest.approx(0.6, rel=0.01)
