"""A plan shows the evictions that `run` would make for a pending daemon pod."""

import pytest

from tests.build import daemon_set, node, pod
from tests.decide.planning import planned
from tonnage.model.labels import HOSTNAME
from tonnage.model.pods import Owner


def agent(priority=9, **fields):
    owner = Owner("DaemonSet", "agent")
    return pod("agent-a", 1, owner=owner, node_selector={HOSTNAME: "a"}, priority=priority, **fields)


def evicted(result):
    return [(each.pod, each.beneficiary) for each in result.evictions]


@pytest.mark.parametrize("known", [[], [daemon_set("agent", 1)], [daemon_set("agent", 0.1)]])
def test_it_evicts_a_lesser_pod_whatever_is_known_of_its_daemon_set(known):
    result = planned(node("a"), known, pod("low", 3.5, node_name="a"), agent())
    assert evicted(result) == [("default/low", "default/agent-a")]


@pytest.mark.parametrize(("daemon", "cpu"), [(agent(), 3), (agent(0), 3.5), (agent(preempts=False), 3.5)])
def test_it_evicts_nothing_if_it_fits_or_may_not(daemon, cpu):
    assert evicted(planned(node("a"), daemon_set("agent", 1), pod("low", cpu, node_name="a"), daemon)) == []


def test_a_pod_that_another_preempts_is_not_evicted_twice():
    low, high = pod("low", 3.5, node_name="a"), pod("high", 2, priority=5)
    result = planned(node("a"), daemon_set("agent", 1), low, high, agent())
    assert evicted(result) == [("default/low", "default/high")]
