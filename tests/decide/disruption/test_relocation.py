"""Whether the pods of a node would fit on the others."""

import pytest

from tests.build import node, pod, pods, term
from tonnage.decide.disruption.relocation import Relocation
from tonnage.model.labels import ZONE
from tonnage.state.view import View


@pytest.mark.parametrize(("zone", "can_move"), [(1, True), (2, False)])
def test_pods_that_are_affine_to_their_own_kind_cannot_leave_their_zone(zone, can_move):
    app = pods("db", 2, node_name="old", labels={"app": "db"}, affinity=[term("db", ZONE)])
    view = View([node("old", zone=1), node("other", zone=zone), *app])
    assert (Relocation(view).vacate("old", app) is None) == can_move


def test_the_largest_pod_is_given_room_first():
    tenants = [pod(name, cpu, node_name="old") for name, cpu in (("a", 2), ("b", 2), ("c", 3))]
    view = View([node("old", 8), node("three", 3), node("four", 4), *tenants])
    assert Relocation(view).vacate("old", tenants) is None
