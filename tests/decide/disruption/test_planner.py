"""What holds for every plan of the disruption planner."""

import pytest
from msgspec import structs

from tests.build import node, pod, pool
from tests.decide.running import MARKET, bought, generous, replica
from tests.nodegroups import NOW, adopted, group, on, running
from tests.random_cluster import random_case
from tonnage.decide.disruption import planner
from tonnage.decide.disruption.commands import apply
from tonnage.decide.preview import preview
from tonnage.decide.settings import Settings
from tonnage.model.labels import DO_NOT_DISRUPT, NODE_POOL
from tonnage.model.nodes import NodeClaim
from tonnage.state.view import View


def mixed():
    return adopted(
        *(generous(), pool("fixed", replicas=1), running(group("g", min_size=1), 1), on("g0", "small")),
        *(node("foreign"), node("static", labels={NODE_POOL: "fixed"})),
        NodeClaim(name="coming", labels=bought("any").labels, node_class="default"),
        *(bought("full", "D2"), replica("f", "full", 1.8)),
        *(bought("kept"), replica("k", "kept", 7, annotations={DO_NOT_DISRUPT: "true"})),
        *(bought("ending"), pod("e", node_name="ending", deleted_at=NOW + 10)),
        *(bought("ill", ready=False), bought("going", deleted_at=NOW)),
        *(bought("young", created_at=NOW - 1), replica("y", "young", 7)),
    )


def test_each_node_that_stays_has_a_reason_of_its_own():
    stays = preview(mixed(), MARKET, NOW, Settings()).stays
    assert {name: stay.reason for name, stay in stays.items() if name != "full"} == {
        "g0": "NodeGroupMinSizeReached",
        "foreign": "NotOurs",
        "static": "StaticPool",
        "coming": "Starting",
        "kept": "Protected",
        "ending": "PodTerminating",
        "ill": "NotReady",
        "going": "Deleting",
        "young": "TooYoung",
    }


@pytest.mark.parametrize("seed", range(12))
def test_every_node_goes_or_has_a_reason_and_the_view_is_left_as_it_was(seed):
    case = random_case(seed, pods=30, nodes=10)
    view = View(structs.replace(each) for each in case.objects)
    for _ in range(30):
        before = dict(view.holds), dict(view.disrupting), dict(view.claims)
        found = planner.plan(view, case.market, NOW, Settings())
        going = [name for command in found.commands for name in command.nodes]
        assert sorted([*going, *found.stays]) == [machine.name for machine in view.machines()]
        assert before == (view.holds, view.disrupting, view.claims)
        if not going:
            break
        for command in found.commands:
            apply(view, command, NOW)
    assert not going
    assert planner.AWAITING_TURN not in found.stays.values()
