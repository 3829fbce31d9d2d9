"""Each hard rule on existing nodes: the nodes that a pod may go to."""

import pytest

from tests.build import daemon_set, need, node, pod, spread, term
from tests.decide.planning import DISKS, disk, open_claim
from tonnage.decide.fit.asks import prefilter
from tonnage.decide.fit.fit import Fit
from tonnage.decide.fit.topology import NOW
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import HOSTNAME, ZONE
from tonnage.model.pods import AffinityTerm, Exclusive, Namespace, Phase, PodQuery
from tonnage.model.selectors import NODE_NAME, equal_to
from tonnage.model.taints import CORDONED, Effect, Taint, Toleration
from tonnage.model.volumes import AZURE_DISK, NO_PROVISIONER, CsiNode, StorageClass, Volume
from tonnage.state.view import View

A, B, C = node("a", zone=1), node("b", zone=2), node("c", zone=2)
WEB = {"app": "web"}
GPU_TAINT = Taint("sku", Effect.NO_SCHEDULE, "gpu")
LOCAL = StorageClass(name="local", provisioner=NO_PROVISIONER, waits_for_consumer=True)


def web_on(name, host, **fields):
    return pod(name, 0.1, labels=WEB, node_name=host, **fields)


def local_volume(name, host):
    reach = ((equal_to({HOSTNAME: host}),),)
    return Volume(name=name, storage_class="local", access_modes=("ReadWriteOnce",), reachable_from=reach)


def limit(host, disks):
    return CsiNode(host, FrozenMap({AZURE_DISK: disks}))


CASES = {
    "the last millicore fits": (
        pod("p", 1),
        [A, B, pod("x", 3, node_name="a"), pod("y", 3.001, node_name="b")],
        "a",
    ),
    "a finished pod holds nothing": (
        pod("p", 4),
        [A, pod("x", 3, node_name="a", phase=Phase.SUCCEEDED)],
        "a",
    ),
    "a terminating pod still does": (pod("p", 4), [A, pod("x", 3, node_name="a", deleted_at=5)], ""),
    "only requested resources count": (pod("p", 0, 1), [A, pod("x", 9, node_name="a")], "a"),
    "a pod slot is needed": (pod("p", 0), [node("a", more={"pods": 1}), B, pod("x", 0, node_name="a")], "b"),
    "extended resources": (pod("p", more={"x.io/y": 2}), [node("a", more={"x.io/y": 2}), B], "a"),
    "a request beyond 64 bits does not wrap": (
        pod("p", more={"x.io/y": 2**64}),
        [node("a", more={"x.io/y": 1})],
        "",
    ),
    "room is kept for a daemon to come": (pod("p", 3.5), [A, daemon_set("d", 1)], ""),
    "node selector": (pod("p", node_selector={ZONE: "eastus-2"}), [A, B], "b"),
    "affinity terms are alternatives": (
        pod("p", node_affinity=((need(HOSTNAME, "In", "a"),), (need(NODE_NAME, "In", "c"),))),
        [A, B, C],
        "ac",
    ),
    "NotIn accepts a missing label": (pod("p", node_affinity=((need("x", "NotIn", "1"),),)), [A], "a"),
    "Gt needs a number": (
        pod("p", node_affinity=((need("n", "Gt", 2),),)),
        [node("a", labels={"n": "3"}), node("b", labels={"n": "2"}), node("c", labels={"n": "many"})],
        "a",
    ),
    "no terms match nothing": (pod("p", node_affinity=()), [A], ""),
    "a taint keeps a pod off": (pod("p"), [node("a", taints=[GPU_TAINT]), B], "b"),
    "unless it is tolerated": (
        pod("p", tolerations=[Toleration("sku")]),
        [node("a", taints=[GPU_TAINT])],
        "a",
    ),
    "a soft taint does not": (pod("p"), [node("a", taints=[Taint("x", Effect.PREFER_NO_SCHEDULE)])], "a"),
    "a cordon": (pod("p"), [node("a", cordoned=True), B], "b"),
    "a cordon can be tolerated": (
        pod("p", tolerations=[Toleration(CORDONED.key)]),
        [node("a", cordoned=True)],
        "a",
    ),
    "a node that is not Ready": (pod("p"), [node("a", ready=False), B], "b"),
    "a node being deleted": (pod("p"), [node("a", deleted_at=1), B], "b"),
    "host ports clash by address": (
        pod("p", exclusives=[Exclusive("port 80/TCP", "10.0.0.1")]),
        [
            *(A, B, pod("x", node_name="a", exclusives=[Exclusive("port 80/TCP")])),
            pod("y", node_name="b", exclusives=[Exclusive("port 80/TCP", "10.0.0.2")]),
        ],
        "b",
    ),
    "affinity by zone": (pod("p", affinity=[term("web", ZONE)]), [A, B, C, web_on("w", "b")], "bc"),
    "the first of its kind goes anywhere": (pod("p", labels=WEB, affinity=[term("web", ZONE)]), [A, B], "ab"),
    "another with no peer goes nowhere": (pod("p", affinity=[term("web", ZONE)]), [A, B], ""),
    "one peer must meet every term": (
        pod("p", affinity=[term("web"), term("db")]),
        [A, web_on("w", "a"), pod("d", labels={"app": "db"}, node_name="a")],
        "",
    ),
    "anti-affinity": (pod("p", anti_affinity=[term("web", ZONE)]), [A, B, C, web_on("w", "b")], "a"),
    "anti-affinity the other way": (
        pod("p", labels=WEB),
        [A, B, pod("x", node_name="a", anti_affinity=[term("web")])],
        "b",
    ),
    "terms keep to their namespace": (
        pod("p", anti_affinity=[term("web")]),
        [A, web_on("w", "a", namespace="x")],
        "a",
    ),
    "or to the namespaces that they select": (
        pod(
            "p", anti_affinity=[AffinityTerm(PodQuery(equal_to(WEB), (), equal_to({"team": "t"})), HOSTNAME)]
        ),
        [A, B, Namespace("x", FrozenMap({"team": "t"})), web_on("w", "a", namespace="x"), web_on("v", "b")],
        "b",
    ),
    "spread": (pod("p", labels=WEB, spread=[spread("web")]), [A, B, C, web_on("w", "b")], "a"),
    "spread skips terminating pods": (
        pod("p", labels=WEB, spread=[spread("web")]),
        [A, B, web_on("w", "b", deleted_at=1)],
        "ab",
    ),
    "spread needs the key": (pod("p", labels=WEB, spread=[spread("web")]), [A, node("b", zone=None)], "a"),
    "too few domains make the minimum zero": (
        pod("p", labels=WEB, spread=[spread("web", min_domains=3)]),
        [A, B, web_on("w", "a"), web_on("v", "b")],
        "",
    ),
    "spread leaves out nodes that the pod does not select": (
        pod("p", labels=WEB, node_selector={HOSTNAME: "a"}, spread=[spread("web")]),
        [A, B, web_on("w", "a")],
        "a",
    ),
    "unless told not to": (
        pod(
            "p", labels=WEB, node_selector={HOSTNAME: "a"}, spread=[spread("web", honor_node_affinity=False)]
        ),
        [A, B, web_on("w", "a")],
        "",
    ),
    "spread counts tainted nodes": (
        pod("p", labels=WEB, spread=[spread("web")]),
        [A, node("b", zone=2, taints=[GPU_TAINT]), web_on("w", "a")],
        "",
    ),
    "unless it honours taints": (
        pod("p", labels=WEB, spread=[spread("web", honor_taints=True)]),
        [A, node("b", zone=2, taints=[GPU_TAINT]), web_on("w", "a")],
        "a",
    ),
    "a disk's zone": (pod("p", volume_claims=["d"]), [A, B, *disk("d", 2)], "b"),
    "the attach limit": (
        pod("p", volume_claims=["d"]),
        [
            A,
            B,
            limit("a", 1),
            limit("b", 1),
            *disk("d"),
            *disk("e"),
            pod("x", node_name="a", volume_claims=["e"]),
        ],
        "b",
    ),
    "a shared volume takes one slot": (
        pod("p", volume_claims=["d"]),
        [A, limit("a", 1), *disk("d"), pod("x", node_name="a", volume_claims=["d"])],
        "a",
    ),
    "a volume to be made counts too": (
        pod("p", volume_claims=["d"]),
        [A, B, limit("a", 0), DISKS, open_claim("d")],
        "b",
    ),
    "ReadWriteOncePod": (
        pod("p", volume_claims=["d"]),
        [A, B, *disk("d", modes=("ReadWriteOncePod",)), pod("x", node_name="a", volume_claims=["d"])],
        "",
    ),
    "two claims need two local volumes": (
        pod("p", volume_claims=["d", "e"]),
        [
            *(A, B, LOCAL, open_claim("d", "local"), open_claim("e", "local")),
            *(local_volume("v1", "a"), local_volume("v2", "b"), local_volume("v3", "b")),
        ],
        "b",
    ),
}


@pytest.mark.parametrize(("subject", "cluster", "expected"), CASES.values(), ids=list(CASES))
def test_the_nodes_that_a_pod_may_go_to(subject, cluster, expected):
    view = View(cluster)
    [ask], _ = prefilter([subject], view.storage)
    mask = Fit(view.fleet, preferences=False).nodes_for(ask, NOW)
    assert "".join(sorted(name for name, row in view.fleet.row_of.items() if mask[row])) == expected
