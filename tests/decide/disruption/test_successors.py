"""A move plans for the pod that the controller will make, which may differ from the one that runs."""

import pytest
from msgspec.structs import replace

from tests.build import amounts, node, pod
from tests.decide.planning import DISKS, disk, planned, sizes
from tests.decide.running import bought, generous, replica
from tonnage.model.frozen import FrozenMap
from tonnage.model.objects import Event
from tonnage.model.plan import Placement
from tonnage.model.pods import Controller, Owner
from tonnage.state.replacement_holds import replacement_key
from tonnage.state.view import View

NOW = 100_000


def containers(**cpus):
    return FrozenMap({name: amounts(cpu, 0, None) for name, cpu in cpus.items()})


def template(cpu):
    asked = containers(app=cpu)
    return Controller(
        namespace="default", kind="ReplicaSet", name="web", requests=asked["app"], containers=asked
    )


def resized(**cpus):
    return replica("web", "a", sum(cpus.values()), resized=containers(**cpus))


@pytest.mark.parametrize(
    ("running", "wanted", "bought_instead"),
    [
        (resized(app=0.5), 6, []),
        (resized(app=0.5), 3, ["D4"]),
        (resized(app=6), 1, ["D2"]),
        (resized(app=4, injected=2), 1, ["D4"]),
        (replica("web", "a", 3), 1, ["D4"]),  # Admission made it larger, and will do so again.
    ],
)
def test_a_move_buys_for_the_size_of_the_successor(running, wanted, bought_instead):
    assert sizes(planned(generous(), bought("a"), running, template(wanted), now=NOW)) == bought_instead


def test_a_larger_successor_has_room_held_and_inherits_it():
    old = resized(app=0.5)
    view = View([node("a"), node("b"), old, template(3)])
    view.hold(Placement(replacement_key(old), "b", after=(old,)))
    assert view.fleet.table.free("cpu")[view.fleet.row_of["b"]] == 1000
    view.apply(Event(replace(old, deleted_at=30)))
    view.apply(Event(pod("new", 3, owner=Owner("ReplicaSet", "web"))))
    assert {key: hold.node for key, hold in view.holds.items()} == {"default/new": "b"}


@pytest.mark.parametrize(("ephemeral", "changes_zone"), [(("tmp",), True), ((), False)])
def test_only_a_volume_that_outlives_the_pod_ties_the_successor_to_its_zone(ephemeral, changes_zone):
    claim, volume = disk("web-tmp", 1)
    running = replica("web", "a", volume_claims=("web-tmp",), ephemeral_volumes=ephemeral)
    storage = [DISKS, replace(claim, storage_class=DISKS.name), volume]
    result = planned(
        generous(), bought("a"), bought("b", "D2", zone=2), replica("q", "b", 0.5), storage, running, now=NOW
    )
    assert any(hold.node == "b" for move in result.moves for hold in move.holds) == changes_zone
