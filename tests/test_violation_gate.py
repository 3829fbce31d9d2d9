"""Runs a small suite under the gate, and looks at the verdict on each of its tests."""

SUITE = """
from asyncio import sleep

import pytest

from tests.build import node, pod
from tests.control.harness import World, virtual
from tests.sim.queueing import grouped, pod_group

@virtual
async def bind_by_hand(*pods):
    world = World(node("n", 4), pod_group(2), *pods)
    await sleep(1)
    world.change(world.pod("p"), node_name="n")

@pytest.fixture(scope="module")
def overfull():
    bind_by_hand(pod("p", 5))

def test_clean():
    bind_by_hand(pod("p"))

def test_unexpected():
    bind_by_hand(pod("p", 5))

def test_in_the_last_instant():
    bind_by_hand(grouped("p"), grouped("q"))

def test_in_a_fixture(overfull):
    pass

def test_expected(expect_violation):
    expect_violation("Resources")
    bind_by_hand(pod("p", 5))

def test_expected_in_vain(expect_violation):
    expect_violation("Resources")
    bind_by_hand(pod("p"))

def test_beside_an_expected_one(expect_violation):
    expect_violation("Resources")
    bind_by_hand(pod("p", 5, node_selector={"a": "b"}))

def test_with_another_failure():
    bind_by_hand(pod("p", 5))
    raise ValueError
"""
FAILURES = {
    "test_unexpected": "violation at 1.0s: bind of default/p to n: Resources",
    "test_in_the_last_instant": "started in part",
    "test_in_a_fixture": "Resources",
    "test_expected_in_vain": "expected a violation that matches 'Resources'",
    "test_beside_an_expected_one": "NodeSelector",
    "test_with_another_failure": "violation at 1.0s",
}


def test_a_test_passes_only_with_just_the_violations_that_it_expects(pytester, any_violations):
    pytester.makepyfile(SUITE)
    passed, _, failed = pytester.inline_run("-p", "tests.violation_gate").listoutcomes()
    assert [each.head_line for each in passed] == ["test_clean", "test_expected"]
    assert [each.head_line for each in failed] == list(FAILURES)
    for each in failed:
        assert FAILURES[each.head_line] in each.longreprtext
