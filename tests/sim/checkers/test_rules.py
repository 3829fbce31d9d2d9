"""Each hard rule, with a case that breaks it beside the nearest one that does not."""

import pytest
from msgspec.structs import replace

from tests.build import need, node, pod, pods, query, spread, term
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import HOSTNAME, NAMESPACE_NAME, ZONE
from tonnage.model.plan import Reason
from tonnage.model.pods import AffinityTerm, Exclusive, Namespace, Phase, PodQuery, Spread
from tonnage.model.selectors import NODE_NAME
from tonnage.model.taints import CORDONED, NOT_READY, STEERING, Effect, Taint, Toleration
from tonnage.model.volumes import (
    AZURE_DISK,
    NO_PROVISIONER,
    READ_WRITE_ONCE_POD,
    Attachment,
    CsiNode,
    StorageClass,
    Volume,
    VolumeClaim,
)
from tonnage.sim.checkers.rules import bind, breaches
from tonnage.sim.checkers.world import World


def web(on="", name=None, **fields):
    return pod(name or f"web-{on}", 0, node_name=on, **{"labels": {"app": "web"}, **fields})


def db(on="", **fields):
    return pod(f"db-{on}", 0, node_name=on, labels={"app": "db"}, **fields)


def case(incoming, *objects, volumes=None):
    """The pod is tried on node `a`. Nodes `a` and `b` are in zone 1 and `c` in zone 2, unless replaced."""
    return incoming, [node("a"), node("b"), node("c", zone=2), *objects], volumes


def sized(operator, bound, value):
    incoming = web(node_affinity=[(need("size", operator, bound),)])
    return case(incoming, node("a", labels={"size": value}))


def tainted(toleration, effect=Effect.NO_SCHEDULE):
    return case(web(tolerations=[toleration]), node("a", taints=[Taint("team", effect, "red")]))


def sharing(wanted, held):
    return case(web(exclusives=[wanted]), db("a", exclusives=[held]))


def avoiding_in(*namespace_selector):
    return web(anti_affinity=[AffinityTerm(PodQuery(query("db").selector, (), namespace_selector), HOSTNAME)])


def spreading(*args, **fields):
    return web(spread=[spread("web", *args, **fields)])


def in_zone(zone):
    return ((need(ZONE, "In", f"eastus-{zone}"),),)


def claim(name="data", **fields):
    return VolumeClaim(
        namespace="default", name=name, **{"storage_class": "disk", "size_bytes": 10, **fields}
    )


def bound(name="data", zone=1, **fields):
    volume = Volume(
        name=f"pv-{name}", reachable_from=(in_zone(zone),), attachment=Attachment(AZURE_DISK, name)
    )
    return claim(name, volume=volume.name, bound=True, **fields), volume


def static(given="pv", wanted=None, **fields):
    volume = Volume(name="pv", **{"storage_class": "disk", "size_bytes": 10, **fields})
    chosen = {"default/data": given} if given else given
    return case(USER, STATIC, claim(**(wanted or {})), volume, volumes=chosen)


def limit(count):
    return CsiNode("a", FrozenMap({AZURE_DISK: count}))


USER = web(volume_claims=["data"])
DISK = StorageClass(name="disk", provisioner=AZURE_DISK, waits_for_consumer=True)
STATIC = replace(DISK, provisioner=NO_PROVISIONER)
PORT = Exclusive("port 80/TCP")
RED = [Taint("team", Effect.NO_SCHEDULE, "red")]
NEEDS_TWO = web(affinity=[term("db"), AffinityTerm(PodQuery((need("tier", "Exists"),), ("default",)), ZONE)])
RACKED = [spread("web"), spread("web", "rack", 9)]
SOLO = bound(access_modes=(READ_WRITE_ONCE_POD,))

# Rule -> what it forbids -> (the case that breaks it, the nearest legal case).
RULES = {
    Reason.SCHEDULING_GATE: {"a gated pod": (case(web(gates=["hold"])), case(web()))},
    Reason.UNSUPPORTED: {"a resource claim": (case(web(unsupported=["spec.resourceClaims"])), case(web()))},
    Reason.RESOURCES: {
        "one millicore too many": (case(pod("p", 4.001)), case(pod("p", 4))),
        "a resource that the node lacks": (
            case(pod("p", more={"gpu": 1})),
            case(pod("p", more={"gpu": 1}), node("a", more={"gpu": 1})),
        ),
        "an overcommitted resource, if the pod asks for it": (
            case(pod("p", 1, 1), pod("big", 0, 99, node_name="a")),
            case(pod("p", 1, 0), pod("big", 0, 99, node_name="a")),
        ),
        "a pod beyond the last slot": (
            case(web(), *pods("q", 110, 0, node_name="a")),
            case(web(), *pods("q", 109, 0, node_name="a")),
        ),
        "the room of a terminating pod, unlike that of a finished one": (
            case(pod("p"), pod("old", 4, node_name="a", deleted_at=1)),
            case(pod("p"), pod("old", 4, node_name="a", phase=Phase.FAILED)),
        ),
    },
    Reason.NODE_SELECTOR: {
        "another label value": (
            case(web(node_selector={HOSTNAME: "b"})),
            case(web(node_selector={HOSTNAME: "a"})),
        ),
        "a node that meets no term": (
            case(web(node_affinity=[*in_zone(2), *in_zone(3)])),
            case(web(node_affinity=[*in_zone(2), *in_zone(1)])),
        ),
        "an affinity without terms": (case(web(node_affinity=[])), case(web(node_affinity=None))),
        "another node's name": (
            case(web(node_affinity=[(need(NODE_NAME, "In", "b"),)])),
            case(web(node_affinity=[(need(NODE_NAME, "In", "a"),)])),
        ),
        "a listed value under NotIn, unlike an absent one": (
            sized("NotIn", 4, "4"),
            case(web(node_affinity=[(need("size", "NotIn", 4),)])),
        ),
        "an absent label under Exists": (
            case(web(node_affinity=[(need("size", "Exists"),)])),
            case(web(node_affinity=[(need("size", "DoesNotExist"),)])),
        ),
        "a present label under DoesNotExist": (
            case(web(node_affinity=[(need(ZONE, "DoesNotExist"),)])),
            case(web(node_affinity=[(need(ZONE, "Exists"),)])),
        ),
        "the bound itself under Gt": (sized("Gt", 9, "9"), sized("Gt", 9, "10")),
        "the bound itself under Lt": (sized("Lt", 10, "10"), sized("Lt", 10, "9")),
        "one below the bound under Gte": (sized("Gte", 9, "8"), sized("Gte", 9, "9")),
        "one above the bound under Lte": (sized("Lte", 9, "10"), sized("Lte", 9, "9")),
        "a number that only Python would read": (sized("Gt", 9, "1_0"), sized("Gt", 9, "+10")),
    },
    Reason.TAINT: {
        "steered to another node": tuple(
            case(web(steered_to=[value]), node("a", taints=[replace(STEERING, value="a")])) for value in "ba"
        ),
        "a toleration of another key": (tainted(Toleration("other")), tainted(Toleration())),
        "a toleration of another value": (
            tainted(Toleration("team", "")),
            tainted(Toleration("team", "red")),
        ),
        "a toleration of another effect": (
            tainted(Toleration("team", effect=Effect.NO_EXECUTE)),
            tainted(Toleration("team", effect=Effect.NO_SCHEDULE)),
        ),
        "NoExecute, unlike PreferNoSchedule": (
            tainted(Toleration("other"), Effect.NO_EXECUTE),
            tainted(Toleration("other"), Effect.PREFER_NO_SCHEDULE),
        ),
        "a node that is not ready": (
            case(web(), node("a", ready=False)),
            case(web(tolerations=[Toleration(NOT_READY.key)]), node("a", ready=False)),
        ),
    },
    Reason.CORDONED: {
        "a cordoned node": (
            case(web(), node("a", cordoned=True)),
            case(web(tolerations=[Toleration(CORDONED.key)]), node("a", cordoned=True)),
        )
    },
    Reason.HOST_PORT: {
        "the same port": (sharing(PORT, PORT), sharing(PORT, Exclusive("port 80/UDP"))),
        "one address against all": (
            sharing(replace(PORT, address="10.0.0.1"), PORT),
            sharing(replace(PORT, address="10.0.0.1"), replace(PORT, address="10.0.0.2")),
        ),
        "a reader beside a writer": (
            sharing(Exclusive("disk", shareable=True), Exclusive("disk")),
            sharing(Exclusive("disk", shareable=True), Exclusive("disk", shareable=True)),
        ),
    },
    Reason.POD_AFFINITY: {
        "a companion in another zone": (
            case(web(affinity=[term("db", ZONE)]), db("c")),
            case(web(affinity=[term("db", ZONE)]), db("b", deleted_at=1)),
        ),
        "a first pod that does not match itself": (
            case(web(affinity=[term("db")])),
            case(web(affinity=[term("web")])),
        ),
        "a second start of a group, unless the first is outside every domain": (
            case(web(affinity=[term("web", ZONE)]), web("c")),
            case(web(affinity=[term("web", ZONE)]), web("c"), node("c", zone=None)),
        ),
        "a first pod on a node without the key": (
            case(web(affinity=[term("web", ZONE)]), node("a", zone=None)),
            case(web(affinity=[term("web", ZONE)])),
        ),
        "two terms met by two different pods": (
            case(NEEDS_TWO, db("a"), web("a", labels={"tier": "x"})),
            case(NEEDS_TWO, web("a", labels={"app": "db", "tier": "x"})),
        ),
    },
    Reason.POD_ANTI_AFFINITY: {
        "an avoided pod in the zone": (
            case(web(anti_affinity=[term("db", ZONE)]), db("b", deleted_at=1)),
            case(web(anti_affinity=[term("db", ZONE)]), db("c")),
        ),
        "a pod in the zone that avoids this one": (
            case(web(), db("b", anti_affinity=[term("web", ZONE)])),
            case(web(), db("b", anti_affinity=[term("web", HOSTNAME)])),
        ),
        "an avoided pod on the node, unless the node lacks the key": (
            case(web(anti_affinity=[term("db", ZONE)]), db("a")),
            case(web(anti_affinity=[term("db", ZONE)]), db("a"), node("a", zone=None)),
        ),
        "an avoided pod in a selected namespace": (
            case(
                avoiding_in(need("env", "In", "prod")),
                db("a", namespace="shop"),
                Namespace("shop", FrozenMap({"env": "prod"})),
            ),
            case(avoiding_in(need("env", "In", "prod")), db("a", namespace="shop")),
        ),
        "an avoided pod in a namespace that is known only by name": (
            case(avoiding_in(need(NAMESPACE_NAME, "In", "shop")), db("a", namespace="shop")),
            case(avoiding_in(need(NAMESPACE_NAME, "In", "shop")), db("a")),
        ),
        "any namespace under the empty selector, unlike under none": (
            case(avoiding_in(), db("a", namespace="shop")),
            case(web(anti_affinity=[term("db")]), db("a", namespace="shop")),
        ),
        "any pod under the empty selector, unlike under none": (
            case(web(anti_affinity=[AffinityTerm(PodQuery((), ("default",)), ZONE)]), db("a")),
            case(web(anti_affinity=[AffinityTerm(PodQuery(None, ("default",)), ZONE)]), db("a")),
        ),
    },
    Reason.TOPOLOGY_SPREAD: {
        "the fuller zone": (case(spreading(), web("b")), case(spreading(), web("b"), web("c"))),
        "a skew above the maximum": (case(spreading(), web("b")), case(spreading(max_skew=2), web("b"))),
        "a skew that the pod itself adds": (
            case(web(spread=[spread("web")]), web("b")),
            case(db(spread=[spread("web")]), web("b")),
        ),
        "too few domains": (
            case(spreading(min_domains=3), web("b"), web("c")),
            case(spreading(min_domains=2), web("b"), web("c")),
        ),
        "a node without the key": (case(spreading(), node("a", zone=None)), case(spreading())),
        "a running peer, unlike a terminating one": (
            case(spreading(), web("b")),
            case(spreading(), web("b", deleted_at=1)),
        ),
        "an empty zone that the pod does not select, if affinity is ignored": (
            case(web(spread=[spread("web", honor_node_affinity=False)], node_affinity=in_zone(1)), web("b")),
            case(web(spread=[spread("web")], node_affinity=in_zone(1)), web("b")),
        ),
        "an empty zone that is tainted, unless taints are honoured": (
            case(spreading(), web("b"), node("c", zone=2, taints=RED)),
            case(spreading(honor_taints=True), web("b"), node("c", zone=2, taints=RED)),
        ),
        "an empty zone, unless its nodes lack another of the pod's keys": (
            case(
                web(spread=RACKED), web("a"), *(node(n, zone=z, labels={"rack": n}) for n, z in ("a1", "c2"))
            ),
            case(web(spread=RACKED), web("a"), node("a", labels={"rack": "a"})),
        ),
        "peers under a selector, unlike under the empty one": (
            case(web(spread=[Spread(PodQuery((need("app", "Exists"),), ("default",)), ZONE, 1)]), db("b")),
            case(web(spread=[Spread(PodQuery((), ("default",)), ZONE, 1)]), db("b")),
        ),
    },
    Reason.VOLUME_NOT_READY: {
        "a missing claim": (case(USER), case(USER, *bound())),
        "a lost claim": (case(USER, *bound(lost=True)), case(USER, *bound())),
        "a claim that is being deleted": (case(USER, *bound(deleting=True)), case(USER, *bound())),
        "a missing volume": (case(USER, bound()[0]), case(USER, *bound())),
        "an unbound Immediate claim": (
            case(USER, claim(), replace(DISK, waits_for_consumer=False)),
            case(USER, claim(), DISK),
        ),
        "an unbound claim without its class": (case(USER, claim()), case(USER, claim(), DISK)),
        "a half-finished binding": (
            case(USER, DISK, claim(volume="pv"), Volume(name="pv")),
            case(USER, DISK, claim(volume="pv", bound=True), Volume(name="pv")),
        ),
    },
    Reason.VOLUME_TOPOLOGY: {
        "a disk in another zone": (case(USER, *bound(zone=2)), case(USER, *bound(zone=1))),
        "provisioning outside the allowed topologies": (
            case(USER, claim(), replace(DISK, allowed_topologies=in_zone(2))),
            case(USER, claim(), replace(DISK, allowed_topologies=in_zone(1))),
        ),
        "a claim that another node has selected": (
            case(USER, DISK, claim(selected_node="b")),
            case(USER, DISK, claim(selected_node="a")),
        ),
        "a static claim that is given no volume, unless the choice is left open": (static({}), static(None)),
        "a volume that does not exist": (static("other"), static()),
        "a volume out of reach": (static(reachable_from=(in_zone(2),)), static(reachable_from=(in_zone(1),))),
        "a volume that is too small": (static(size_bytes=9), static(size_bytes=11)),
        "a volume of another class": (static(storage_class="other"), static()),
        "a volume of another mode": (static(mode="Block"), static(wanted={"mode": "Block"}, mode="Block")),
        "a volume without the access mode": (
            static(wanted={"access_modes": ("ReadWriteMany",)}),
            static(access_modes=("ReadWriteMany",)),
        ),
        "a volume outside the claim's selector": (
            static(wanted={"selector": (need("fast", "Exists"),)}),
            static(wanted={"selector": (need("fast", "Exists"),)}, labels=FrozenMap({"fast": ""})),
        ),
        "a volume that is reserved for another claim": (static(claim="x/y"), static(claim="default/data")),
        "a released volume": (static(available=False), static(available=False, claim="default/data")),
        "one volume for two claims": (
            case(
                web(volume_claims=["data", "logs"]),
                *static()[1],
                claim("logs"),
                volumes={"default/data": "pv", "default/logs": "pv"},
            ),
            static(),
        ),
        "a volume for a claim that the pod does not have": (
            case(web(), *static()[1], volumes={"default/data": "pv"}),
            static(),
        ),
        "a second volume for a bound claim": (
            case(USER, *bound(), volumes={"default/data": "other"}),
            case(USER, *bound(), volumes={}),
        ),
    },
    Reason.VOLUME_IN_USE: {
        "a second user of a ReadWriteOncePod claim": (
            case(USER, *SOLO, db("b", volume_claims=["data"])),
            case(USER, *SOLO, db("b", volume_claims=["data"], namespace="shop")),
        )
    },
    Reason.ATTACH_LIMIT: {
        "one more disk, unlike one that is attached already": (
            case(USER, *bound(), *bound("logs"), db("a", volume_claims=["logs"]), limit(1)),
            case(USER, *bound(), *bound("logs"), db("a", volume_claims=["logs", "data"]), limit(1)),
        ),
        "a disk that is yet to be made": (
            case(USER, claim(), DISK, limit(0)),
            case(USER, claim(), replace(DISK, provisioner="file.csi.azure.com"), limit(0)),
        ),
        "an inline disk": (
            case(web(inline_attachments=[Attachment(AZURE_DISK, "x")]), limit(0)),
            case(web(inline_attachments=[Attachment(AZURE_DISK, "x")]), limit(1)),
        ),
    },
}
CASES = {
    f"{rule} forbids {name}": (rule, *pair) for rule, table in RULES.items() for name, pair in table.items()
}


def broken_on_a(world, incoming, volumes=None):
    return {breach.rule for breach in breaches(world, incoming, world.nodes["a"], volumes)}


@pytest.mark.parametrize(("rule", "faulty", "legal"), CASES.values(), ids=list(CASES))
def test_a_rule_fires_on_its_fault_and_not_beside_it(rule, faulty, legal):
    for (incoming, objects, volumes), want in ((faulty, {rule}), (legal, set())):
        assert broken_on_a(World(objects), incoming, volumes) == want


def test_verdicts_follow_pods_nodes_and_namespaces_as_they_change():
    world = World(case(None)[1])
    incoming = replace(avoiding_in(need("env", "Exists")).spec, spread=(spread("web"),))
    incoming = replace(web(), spec=incoming)
    for change, obj, want in (
        (world.put, db("a"), set()),
        (world.put, Namespace("default", FrozenMap({"env": "prod"})), {Reason.POD_ANTI_AFFINITY}),
        (world.put, db("a", phase=Phase.SUCCEEDED), set()),
        (world.put, web("b"), {Reason.TOPOLOGY_SPREAD}),
        (world.remove, node("c"), set()),
        (world.put, node("d", zone=3), {Reason.TOPOLOGY_SPREAD}),
        (world.remove, web("b"), set()),
    ):
        change(obj)
        assert broken_on_a(world, incoming) == want


def test_binding_uses_up_a_static_volume_and_pins_a_provisioned_claim():
    world = World([*static()[1], claim("logs")])
    before = bind(world, USER, world.nodes["b"], {"default/data": "pv"})
    assert broken_on_a(world, db(volume_claims=["logs"])) == {Reason.VOLUME_TOPOLOGY}
    assert broken_on_a(world, db(volume_claims=["data"])) == set()

    for obj in (*before, DISK):
        world.put(obj)
    bind(world, USER, world.nodes["b"], {})
    assert broken_on_a(world, db(volume_claims=["data"])) == {Reason.VOLUME_TOPOLOGY}
