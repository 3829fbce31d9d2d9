"""The view is a function of what is true, not of the order in which it was heard."""

import random

import pytest
from msgspec import structs

from tests.build import daemon_set, node, pod, term
from tests.random_cluster import random_case
from tonnage.model.labels import HOSTNAME
from tonnage.model.nodes import NodeClaim
from tonnage.model.objects import Event
from tonnage.model.plan import Placement
from tonnage.model.pods import Owner
from tonnage.model.taints import UNREGISTERED, Effect, Taint
from tonnage.state.census import Match
from tonnage.state.fleet import Stage
from tonnage.state.replacement_holds import replacement_key
from tonnage.state.view import View

ROOM = node("x", more={"nvidia.com/gpu": 1}).allocatable
CLAIM = NodeClaim(
    name="c", node_class="default", provider_id="vm", allocatable=ROOM, planned_pods=("default/p",)
)


def free(view, name, resource="cpu"):
    return view.fleet.table.free(resource)[view.fleet.row_of[name]]


def contents(view):
    fleet = view.fleet
    counts = {}
    for app in ("app0", "app1"):
        found = fleet.census.counts(Match((term(app).pods,))).rows(bound_only=False)
        counts[app] = {fleet.table[row].name: n for row, n in found.items()}
    rooms = {
        name: [free(view, name, r) for r in ("cpu", "pods", "attachable-volumes-disk.csi.azure.com")]
        for name in fleet.row_of
    }
    return (
        rooms,
        counts,
        {name: sorted(fleet.pods_on[row]) for name, row in fleet.row_of.items()},
        sorted(view.unplaced),
    )


@pytest.mark.parametrize("seed", range(25))
def test_any_order_of_events_gives_the_same_view(seed):
    rng = random.Random(seed)
    objects, _ = random_case(seed, pods=6, nodes=4)
    objects = [structs.replace(o, planned_pods=()) if isinstance(o, NodeClaim) else o for o in objects]
    view = View()
    contents(view)  # From here on, the counts and columns that it reads are kept incrementally.
    for obj in rng.sample(objects, len(objects)):
        view.apply(Event(obj))
        contents(view)
    gone = rng.sample(objects, len(objects) // 3)
    for obj in gone:
        view.apply(Event(obj, gone=True))
    assert contents(view) == contents(View([obj for obj in objects if obj not in gone]))


def test_held_room_follows_a_claim_to_its_node_whatever_that_is_named():
    view = View([CLAIM, pod("p")])
    assert view.holds["default/p"].node == "c"
    view.apply(Event(node("aks-c", provider_id="vm", taints=[UNREGISTERED])))
    assert (view.holds["default/p"].node, list(view.fleet.row_of), free(view, "aks-c")) == (
        "aks-c",
        ["aks-c"],
        3000,
    )


def test_a_claim_that_shows_late_leaves_a_successor_the_room_that_it_has_elsewhere():
    owner = Owner("ReplicaSet", "web")
    old = pod("old", node_name="from", owner=owner)
    view = View([node("from"), node("to"), old])
    view.hold(Placement(replacement_key(old), "to", after=(old,)))
    view.apply(Event(structs.replace(CLAIM, planned_pods=(replacement_key(old),))))
    view.apply(Event(old, gone=True))
    view.apply(Event(pod("new", owner=owner)))
    assert {key: hold.node for key, hold in view.holds.items()} == {"default/new": "to"}


def test_a_starting_node_is_seen_as_it_will_be():
    startup = Taint("cni", Effect.NO_EXECUTE)
    claim = structs.replace(CLAIM, startup_taints=(startup,))
    view = View([claim, node("n", provider_id="vm", ready=False, taints=[UNREGISTERED, startup])])
    row = view.fleet.row_of["n"]
    assert (view.fleet.stage[row], view.fleet.table[row].taints, free(view, "n", "nvidia.com/gpu")) == (
        Stage.STARTING,
        (),
        1,
    )


def test_a_claim_that_is_deleted_gives_its_pods_back():
    view = View([CLAIM, pod("p")])
    view.apply(Event(structs.replace(CLAIM, deleted_at=1)))
    assert (list(view.unplaced), view.holds, view.fleet.row_of) == (["default/p"], {}, {})


def test_an_assumed_pod_is_counted_once_before_and_after_the_cluster_confirms():
    view = View([node("n"), pod("p")])
    view.assume(Placement("default/p", "n"))
    view.apply(Event(pod("p", labels={"late": "update"})))
    assert (free(view, "n"), view.unplaced) == (3000, {})
    view.apply(Event(pod("p", node_name="n")))
    assert (free(view, "n"), view.assumed) == (3000, {})


def test_a_new_pod_under_an_old_name_inherits_no_bind():
    view = View([node("n"), pod("p", uid="1")])
    view.assume(Placement("default/p", "n"))
    view.apply(Event(pod("p", uid="2")))
    assert (free(view, "n"), list(view.unplaced)) == (4000, ["default/p"])


def test_a_daemon_is_counted_once_before_and_after_its_pod_arrives():
    view = View([node("n"), daemon_set("d", 1)])
    assert free(view, "n") == 3000
    view.apply(Event(pod("d-x", 1, node_name="n", owner=Owner("DaemonSet", "d"))))
    assert free(view, "n") == 3000


def test_a_snapshot_does_not_see_later_events():
    view = View([node("n"), pod("p", node_name="n")])
    before, snapshot = contents(view), view.snapshot()
    view.apply(Event(pod("q", node_name="n", labels={"app": "app0"})))
    view.apply(Event(node("n"), gone=True))
    assert contents(snapshot) == before


def test_node_churn_leaves_no_trace():
    view = View()
    for number in range(500):
        objects = [
            node(f"n{number}"),
            pod(f"p{number}", node_name=f"n{number}", anti_affinity=[term(f"app{number}")]),
        ]
        for gone in (False, True):
            for obj in objects:
                view.apply(Event(obj, gone))
            view.fleet.table.column(HOSTNAME)
    assert len(view.fleet.table) <= 16
    assert len(view.fleet.table.column(HOSTNAME).values) < 100
    assert (view.vacated, view.fleet.census.terms_against(pod("x", labels={"app": "app7"}))) == ({}, ())


def test_a_snapshot_and_its_view_do_not_share_who_is_where():
    view = View([node("n"), pod("p", node_name="n", labels={"app": "app0"})])
    snapshot = view.snapshot()
    snapshot.apply(Event(pod("q", node_name="n", labels={"app": "app0"})))
    view.apply(Event(view.pods["default/p"], gone=True))
    assert (contents(view)[1]["app0"], view.pods_on("n")) == ({}, [])
    assert (contents(snapshot)[1]["app0"], len(snapshot.pods_on("n"))) == ({"n": 2}, 2)


def test_a_new_count_looks_only_at_the_pods_that_it_may_find(monkeypatch):
    apps = (pod(f"p{n}", node_name="n", labels={"app": f"app{n // 2}"}) for n in range(200))
    census, looked_at = View([node("n"), *apps]).fleet.census, set()
    monkeypatch.setattr(census, "finds", lambda query, each: looked_at.add(each.name) or True)
    assert [each.pod.name for each in census.found_by(term("app7").pods)] == ["p14", "p15"]
    assert looked_at == {"p14", "p15"}


def test_the_room_for_a_daemon_follows_its_daemon_set_and_the_nodes_labels():
    view, on_gpus = View([node("n")]), daemon_set("d", 1, node_selector={"gpu": "yes"})
    steps = [
        (Event(daemon_set("d", 2)), 2000),
        (Event(on_gpus), 4000),
        (Event(node("n", labels={"gpu": "yes"})), 3000),
        (Event(on_gpus, gone=True), 4000),
    ]
    for event, left in steps:
        view.apply(event)
        assert free(view, "n") == left
