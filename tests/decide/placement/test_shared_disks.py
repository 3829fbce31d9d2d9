"""Pods that share a disk which attaches to one node at a time."""

import pytest
from msgspec.structs import replace

from tests.build import node, pod, pool
from tests.decide.planning import DISKS, binds, disk, open_claim, planned, sizes, waits
from tests.decide.running import bought, generous, replica
from tonnage.decide.disruption.relocation import Relocation
from tonnage.decide.schedule import bind_now
from tonnage.decide.settings import Settings
from tonnage.model.plan import Reason
from tonnage.model.volumes import Attachment
from tonnage.state.view import View

DATA = {"volume_claims": ("data",)}
PAIR = [pod("app", 3, **DATA), pod("sync", 2, **DATA)]
CLAIMS = pytest.mark.parametrize(
    "claim", [disk("data", 1), [DISKS, open_claim("data")]], ids=["bound", "open"]
)


@CLAIMS
def test_one_node_is_bought_for_both(claim):
    assert sizes(planned(pool(), claim, PAIR)) == ["D8"]


@CLAIMS
def test_the_first_does_not_take_a_node_that_is_too_small_for_both(claim):
    objects = [node("small", 3), node("large", 8), *claim, *PAIR]
    assert bind_now(View(objects), PAIR, [], Settings(), 0).binds == []
    assert binds(planned(objects)) == {"app": "large", "sync": "large"}


def test_a_pod_joins_the_one_that_runs_or_waits_for_its_node():
    running, tight = replica("app", "a", 3, **DATA), node("b", 2)
    assert binds(planned(node("a", 8), tight, disk("data"), running, PAIR[1])) == {"sync": "a"}
    full = planned(pool(), node("a", 4), tight, disk("data"), running, PAIR[1])
    assert (waits(full), sizes(full)) == ({"sync": Reason.VOLUME_TOPOLOGY}, [])


def test_a_terminating_pod_keeps_nobody_to_its_node():
    leaving = replica("app", "a", 3, deleted_at=30, **DATA)
    assert binds(planned(node("a", 4), node("b", 2), disk("data"), leaving, PAIR[1])) == {"sync": "b"}


@pytest.mark.parametrize(
    "change",
    [
        {"access_modes": ("ReadWriteMany",)},
        {"attachment": Attachment("file.csi.azure.com", "x")},
        {"attachment": None},
    ],
)
def test_a_volume_that_many_nodes_can_mount_ties_nobody(change):
    claim, volume = disk("data")
    result = planned(node("a", 3), node("b", 2), claim, replace(volume, **change), PAIR)
    assert binds(result) == {"app": "a", "sync": "b"}


def test_they_preempt_on_a_node_that_can_hold_both():
    victims = [
        replica("cheap", "small", 3),
        replica("x", "large", 3, priority=1),
        replica("y", "large", 3, priority=1),
    ]
    urgent = [pod("app", 3, priority=9, **DATA), pod("sync", 3, priority=9, **DATA)]
    result = planned(node("small", 3), node("large", 6), disk("data"), victims, urgent)
    assert [hold.node for hold in result.holds] == ["large", "large"]


def test_they_move_to_one_node():
    pods = [replica("app", "old", 3, **DATA), replica("sync", "old", 2, **DATA)]
    relocation = Relocation(View([node("old", 8), node("small", 3), node("large", 8), *disk("data"), *pods]))
    assert relocation.vacate("old", pods) is None
    assert set(relocation.moves.values()) == {"large"}


def test_they_are_not_split_to_save_money():
    pods = [replica("app", "a", 3, **DATA), replica("sync", "a", 1.5, **DATA)]
    assert not planned(generous(), bought("a"), disk("data", 1), pods, now=100_000).moves
