"""What `plan` does with a node that has not come up."""

import pytest

from tests.build import node, pod, pool
from tests.decide.planning import planned
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import DO_NOT_DISRUPT, NODE_POOL, REGISTERED
from tonnage.model.nodes import NodeClaim
from tonnage.model.pods import Owner
from tonnage.model.taints import Effect, Taint

CNI = Taint("cni", Effect.NO_SCHEDULE)
POOL = pool(startup_taints=[CNI], consolidate_after=None)
LABELS = FrozenMap({NODE_POOL: "default", REGISTERED: "true"})
NODE = node("n", labels=LABELS, taints=[CNI], provider_id="vm", created_at=0)
CLAIM = NodeClaim(
    name="c", labels=LABELS, node_class="default", provider_id="vm", startup_taints=(CNI,), registered_at=0
)
WEB = {"node_name": "n", "owner": Owner("ReplicaSet", "web")}


@pytest.mark.parametrize("machine", [[NODE], [NODE, CLAIM]], ids=["alone", "with its claim"])
def test_it_stays_until_its_deadline_and_says_what_it_lacks(machine):
    assert planned(POOL, machine, now=44 * 60).stays["n"].message == (
        "it is starting: startup taint cni:NoSchedule is still there. It has until 00:45:00 UTC to come up"
    )
    assert [each.reason for each in planned(POOL, machine, now=45 * 60).removals] == ["Uninitialized"]


def test_a_pending_pod_waits_for_it_no_longer():
    assert [each.pods for each in planned(POOL, NODE, CLAIM, pod("p"), now=3600).launches] == [("default/p",)]


def test_its_pods_get_a_node_first():
    [move] = planned(POOL, NODE, CLAIM, pod("p", **WEB), now=3600).moves
    assert (move.reason, [each.pods for each in move.launches]) == ("Uninitialized", [("default/p",)])


def test_a_protected_pod_keeps_it():
    result = planned(POOL, NODE, CLAIM, pod("p", annotations={DO_NOT_DISRUPT: "true"}, **WEB), now=3600)
    assert result.stays["n"].message.startswith("it has not come up in time: startup taint cni")
    assert not result.removals
