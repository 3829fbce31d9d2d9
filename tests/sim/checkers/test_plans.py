"""Each check of a plan, with a planted fault beside the nearest sound plan."""

import pytest
from msgspec.structs import replace

from tests.build import amounts, daemon_set, frozen, need, node, pod, pool, spread, term
from tests.random_cluster import Size, small_market
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import ARCH, DO_NOT_DISRUPT, HOSTNAME, INSTANCE_TYPE, NODE_POOL, SPOT, ZONE
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.plan import Launch, Placement, Plan, PriceBounds, Reason, Removal, Wait
from tonnage.model.pods import Exclusive, Phase
from tonnage.model.pools import NodeOverlay
from tonnage.model.taints import Effect, Taint, Toleration
from tonnage.model.volumes import AZURE_DISK, Attachment
from tonnage.sim.checkers import check_plan

SIZES = (
    Size("D2", 2, 0.1, disks=1),
    Size("D4", 4, 0.2, spot_usd_per_hour=0.05),
    Size("P4", 4, 0.15, arch="arm64"),
)
MARKET = small_market(*SIZES)
TYPES = {size.name: size for size in MARKET.instance_types["default"]}
RED = Taint("team", Effect.NO_SCHEDULE, "red")
P, Q, PQ = "default/p", "default/q", [pod("p"), pod("q")]
OURS = {NODE_POOL: "default"}


def launch(
    *pods, name="new", size="D4", also=(), capacity_type="on-demand", labels=None, taints=(), **fields
):
    offering = next(each for each in TYPES[size].offerings if each.capacity_type == capacity_type)
    labels = {**TYPES[size].labels, **offering.labels, **OURS, HOSTNAME: name, **(labels or {})}
    room = {"capacity": TYPES[size].capacity, "allocatable": TYPES[size].allocatable}
    sizes = need(INSTANCE_TYPE, "In", size, *also)
    made = Launch(
        claim=NodeClaim(name=name, labels=FrozenMap(OURS), requirements=(sizes,), taints=taints),
        node=Node(name=name, labels=FrozenMap(labels), taints=taints, **room),
        attach_limits=TYPES[size].attach_limits,
        instance_type=size,
        zone=offering.zone,
        capacity_type=capacity_type,
        usd_per_hour=offering.usd_per_hour,
        effective_usd_per_hour=offering.usd_per_hour,
        pods=pods,
    )
    return replace(made, **frozen(fields))


def case(objects, *launches, binds=(), holds=(), market=MARKET, **fields):
    """`binds` and `holds` are (pod, node). The holds of launches and the waits of holds are filled in."""
    fields = {
        "binds": [Placement(*each) for each in binds],
        "launches": launches,
        "holds": [Placement(key, each.name) for each in launches for key in each.pods]
        + [Placement(*each) for each in holds],
        "waiting": [Wait(key, Reason.NODE_STARTING, "soon", node=name) for key, name in holds],
        **fields,
    }
    return [pool(), *objects], market, Plan(**frozen(fields))


def buying(*objects, market=MARKET, **fields):
    """Buys one node for pod p."""
    return case([pod("p"), *objects], launch(P, **fields), market=market)


def without_holds(made):
    return *made[:2], replace(made[2], holds=())


def with_claim(**fields):
    return buying(claim=replace(launch().claim, **frozen(fields)))


def with_node(*objects, **fields):
    return buying(*objects, node=replace(launch().node, **fields))


def in_flight(name="soon", **fields):
    room = amounts(2, 8, {"pods": 110})
    labels = {**OURS, ZONE: "eastus-2", INSTANCE_TYPE: "D2"}
    return NodeClaim(name=name, **frozen({"labels": labels, "capacity": room, "allocatable": room, **fields}))


def removing(*objects, **fields):
    return case([node("n", labels=OURS), *objects], removals=[Removal("n", "Empty")], **fields)


def measured(which, **fields):
    bounds = PriceBounds(**{"usd_per_hour": 0.2, "lower_bound": 0.2, "baseline": 0.2, **fields})
    return case([pod("p")], launch(P), **{which: bounds})


def quota(read_at=None, **free):
    return replace(small_market(*SIZES, quotas=free), quotas_read_at=read_at)


def disks(count):
    return pod("p", inline_attachments=[Attachment(AZURE_DISK, str(index)) for index in range(count)])


def overlay(name, weight, **fields):
    return NodeOverlay(name=name, weight=weight, **frozen(fields))


SOLD_OUT = replace(TYPES["D4"], offerings=tuple(replace(o, available=False) for o in TYPES["D4"].offerings))
MODES = replace(MARKET, choices=(need("mode", "In", "user", "system"),))
FOLLOWER = [pod("p", affinity=[term("q")]), pod("q", labels={"app": "q"}), node("n")]
SPREAD = [pod(name, labels={"app": "web"}, spread=[spread("web")]) for name in "pq"]
STARTING = [
    in_flight(provider_id="id"),
    node("n", 2, provider_id="id", ready=False, labels=OURS, taints=[RED]),
]
LOGS = daemon_set("logs", 1)
PORT = [Exclusive("port 80/TCP")]
DONGLES = {"dongle": 2}
WITH_DONGLES = {
    key: FrozenMap({**getattr(TYPES["D4"], key), **DONGLES}) for key in ("capacity", "allocatable")
}

# What is wrong -> (a part of the first violation, the faulty plan, the nearest sound plan).
CASES = {
    "a pod is forgotten": ("appears 0 times", case([pod("p")]), case([pod("p", deleted_at=1)])),
    "a pod is both bought for and waiting": (
        "appears 2 times",
        case([pod("p")], launch(P), waiting=[Wait(P, Reason.TAINT, "no")]),
        buying(),
    ),
    "a running pod is bound again": (
        "not a pending pod",
        case([pod("p", node_name="n"), node("n")], binds=[(P, "n")]),
        case([pod("p"), node("n")], binds=[(P, "n")]),
    ),
    "a wait has no message": (
        "without a message",
        case([pod("p")], waiting=[Wait(P, Reason.TAINT, "")]),
        case([pod("p")], waiting=[Wait(P, Reason.TAINT, "no")]),
    ),
    "a launch's pod has no hold": ("has no hold", without_holds(buying()), buying()),
    "a hold is missing from its wait": (
        "no launch or wait shows",
        case([pod("p"), node("n")], holds=[(P, "n")], waiting=[Wait(P, Reason.TAINT, "no")]),
        case([pod("p"), node("n")], holds=[(P, "n")]),
    ),
    "binds overfill a node": (
        "bind of default/q to n: Resources",
        case([*PQ, node("n", 1)], binds=[(P, "n"), (Q, "n")]),
        case([*PQ, node("n", 2)], binds=[(P, "n"), (Q, "n")]),
    ),
    "a pod is bound before its companion": (
        "PodAffinity",
        case(FOLLOWER, binds=[(P, "n"), (Q, "n")]),
        case(FOLLOWER, binds=[(Q, "n"), (P, "n")]),
    ),
    "a pod is bound while its companion only holds": (
        "PodAffinity",
        case(FOLLOWER, binds=[(P, "n")], holds=[(Q, "n")]),
        case(FOLLOWER, holds=[(Q, "n"), (P, "n")]),
    ),
    "a pod is bound to a node that is not Ready": (
        "not Ready",
        case([pod("p", tolerations=[Toleration()]), *STARTING], binds=[(P, "n")]),
        case([pod("p"), *STARTING], holds=[(P, "n")]),
    ),
    "a pod is bound to a claim in flight": (
        "no such node",
        case([pod("p"), in_flight()], binds=[(P, "soon")]),
        case([pod("p", node_selector={HOSTNAME: "soon"}), in_flight()], holds=[(P, "soon")]),
    ),
    "a hold names a claim that has a Node": (
        "no such node",
        case([pod("p"), *STARTING], holds=[(P, "soon")]),
        case([pod("p"), *STARTING], holds=[(P, "n")]),
    ),
    "a hold names a deleted claim": (
        "no such node",
        case([pod("p"), in_flight(deleted_at=1)], holds=[(P, "soon")]),
        case([pod("p"), in_flight()], holds=[(P, "soon")]),
    ),
    "a hold ignores the zone that a claim in flight opens": (
        "TopologySpread",
        case([*SPREAD, node("n"), in_flight()], binds=[(P, "n")], holds=[(Q, "n")]),
        case([*SPREAD, node("n"), in_flight()], binds=[(P, "n"), (Q, "n")]),
    ),
    "a hold ignores a daemon to come, which counts once": (
        "Resources",
        case([pod("p", 1.5), *STARTING, LOGS], holds=[(P, "n")]),
        case([pod("p"), *STARTING, LOGS, replace(LOGS.pod_on("x"), node_name="n")], holds=[(P, "n")]),
    ),
    "a hold ignores a claim's attach limit": (
        "AttachLimit",
        case([disks(2), in_flight(attach_limits={AZURE_DISK: 1})], holds=[(P, "soon")]),
        case([disks(1), in_flight(attach_limits={AZURE_DISK: 1})], holds=[(P, "soon")]),
    ),
    "a launch is empty": ("has no pods", case([], launch()), buying()),
    "a launch has a node's name": ("name is taken", buying(node("new")), buying(node("old"))),
    "a launch's pool is static": ("not a pool that buys", buying(pool(replicas=1)), buying()),
    "a launch's pool is being deleted": ("not a pool that buys", buying(pool(deleting=True)), buying()),
    "a launch's zone does not exist": ("not on sale", buying(zone="eastus-9"), buying()),
    "a launch's offering is sold out": (
        "not on sale",
        buying(market=replace(MARKET, instance_types=FrozenMap({"default": (SOLD_OUT,)}))),
        buying(),
    ),
    "a launch has another price": ("the catalogue's is 0.2", buying(usd_per_hour=0.1), buying()),
    "a launch takes the discount of a lighter overlay": (
        "effective price",
        buying(
            overlay("a", 2, add_usd_per_hour=0.1),
            overlay("b", 1, add_percent=-50),
            effective_usd_per_hour=0.1,
        ),
        buying(
            overlay("a", 1, add_usd_per_hour=0.1),
            overlay("b", 2, add_percent=-50),
            effective_usd_per_hour=0.1,
        ),
    ),
    "a launch has invented room": (
        "allocatable should be",
        with_node(allocatable=WITH_DONGLES["allocatable"]),
        with_node(overlay("a", 1, capacity=DONGLES), **WITH_DONGLES),
    ),
    "a launch has the capacity of an overlay that lost a conflict": (
        "capacity should be",
        with_node(
            overlay("a", 1, capacity=DONGLES, usd_per_hour=0),
            overlay("b", 1, usd_per_hour=0),
            capacity=WITH_DONGLES["capacity"],
        ),
        with_node(
            overlay("a", 1, capacity=DONGLES, usd_per_hour=0), overlay("b", 2, usd_per_hour=0), **WITH_DONGLES
        ),
    ),
    "a launch has no attach limit": ("attach limits should be", buying(attach_limits={}), buying()),
    "a launch's claim has a taint of its own": ("claim's taints", with_claim(taints=[RED]), with_claim()),
    "a launch lacks its pool's startup taint": (
        "startup taints",
        buying(pool(startup_taints=[RED])),
        buying(),
    ),
    "a launch's node drops its pool's taint": (
        "its taints should be",
        buying(pool(taints=[RED]), claim=launch(taints=(RED,)).claim),
        buying(pool(taints=[RED]), pod("p", tolerations=[Toleration()]), taints=(RED,)),
    ),
    "a launch forgets a daemon": (
        "daemons should be ['default/logs']",
        buying(LOGS),
        buying(LOGS, daemon_set("arm", node_selector={ARCH: "arm64"}), daemons=["default/logs"]),
    ),
    "a launch lies about its zone": ("should be 'eastus-1'", buying(labels={ZONE: "eastus-2"}), buying()),
    "a launch has a label that its pool does not mention": (
        "nothing would give it the label team",
        buying(labels={"team": "a"}),
        buying(pool("default", need("team", "Exists")), labels={"team": "a"}),
    ),
    "a launch has a label that only the cloud could set": (
        "nothing would give it the label gpu",
        buying(pool(labels={"gpu": "a"}), labels={"gpu": "a"}, market=replace(MARKET, cloud_keys={"gpu"})),
        buying(pool(labels={"gpu": "a"}), labels={"gpu": "a"}),
    ),
    "a launch has a choice that the cloud does not offer": (
        "offers no mode=admin",
        buying(labels={"mode": "admin"}, market=MODES),
        buying(labels={"mode": "system"}, market=MODES),
    ),
    "a launch is outside its pool's requirements": (
        "of pool default",
        buying(pool("default", need(ZONE, "NotIn", "eastus-1"))),
        buying(pool("default", need(ZONE, "NotIn", "eastus-2"))),
    ),
    "a launch is outside its claim's requirements": (
        "of its own claim",
        with_claim(requirements=[need(INSTANCE_TYPE, "In", "D4"), need(ZONE, "In", "eastus-2")]),
        with_claim(requirements=[need(INSTANCE_TYPE, "In", "D4"), need(ZONE, "In", "eastus-1")]),
    ),
    "a claim lists no sizes": ("does not list D4", with_claim(requirements=[]), with_claim()),
    "a claim lists an unknown size": ("unknown size D3", buying(also=["D3"]), buying(also=["D2"])),
    "a fallback is outside the pool's requirements": (
        "P4, which its pool and claim cannot buy",
        buying(pool("default", need(ARCH, "In", "amd64")), also=["P4"]),
        buying(also=["P4"]),
    ),
    "a fallback is too small for its own daemon": (
        "D2, which could not hold",
        buying(daemon_set("small", 1, node_selector={INSTANCE_TYPE: "D2"}), also=["D2"]),
        buying(daemon_set("small", 0.9, node_selector={INSTANCE_TYPE: "D2"}), also=["D2"]),
    ),
    "a fallback has a daemon on the pod's port": (
        "D2, which could not hold",
        buying(
            pod("p", exclusives=PORT),
            daemon_set("small", node_selector={INSTANCE_TYPE: "D2"}, exclusives=PORT),
            also=["D2"],
        ),
        buying(pod("p", exclusives=PORT), also=["D2"]),
    ),
    "a fallback has another architecture than the pod": (
        "P4, which could not hold",
        buying(pod("p", node_selector={ARCH: "amd64"}), also=["P4"]),
        buying(pod("p", node_selector={ARCH: "amd64"}), also=["D2"]),
    ),
    "a fallback takes too few disks": (
        "D2, which could not hold",
        buying(disks(2), also=["D2"]),
        buying(disks(1), also=["D2"]),
    ),
    "a claim's sizes show too few values": (
        "minValues is 2",
        buying(pool(min_values={ARCH: 2}), also=["D2"]),
        buying(pool(min_values={ARCH: 2}), also=["P4"]),
    ),
    "two launches pass the node limit": (
        "nodes limit of pool default",
        case([*PQ, pool(limits={"nodes": 1})], launch(P), launch(Q, name="next")),
        case([*PQ, pool(limits={"nodes": 2})], launch(P), launch(Q, name="next")),
    ),
    "a launch passes a limit with a node that stays": (
        "cpu limit of pool default has 3999 left",
        buying(pool(limits={"cpu": 7999}), node("n", labels=OURS)),
        buying(pool(limits={"cpu": 7999}), node("n", labels=OURS, deleted_at=1)),
    ),
    "a launch passes a limit with a claim, which counts once with its Node": (
        "cpu limit",
        buying(pool(limits={"cpu": 5999}), in_flight()),
        buying(pool(limits={"cpu": 6000}), *STARTING),
    ),
    "a launch passes its family's quota": (
        "quota dfamily",
        buying(market=quota(DFamily=3)),
        buying(market=quota(DFamily=4, PFamily=-1)),
    ),
    "a launch passes the regional quota, which spot does not draw on": (
        "quota cores",
        buying(market=quota(cores=3)),
        buying(market=quota(cores=3), capacity_type=SPOT),
    ),
    "a launch passes the spot quota": (
        "quota lowprioritycores",
        buying(market=quota(lowPriorityCores=3), capacity_type=SPOT),
        buying(market=quota(lowPriorityCores=3)),
    ),
    "a launch passes a quota with a claim that is not launched": (
        "quota cores",
        buying(in_flight(), market=quota(cores=5)),
        buying(in_flight(launched_at=5), market=quota(cores=5)),
    ),
    "a launch passes a quota with a VM that is newer than the usage": (
        "quota cores",
        buying(in_flight(launched_at=5), market=quota(4, cores=5)),
        buying(in_flight(launched_at=5), market=quota(6, cores=5)),
    ),
    "a removal names a stranger's node": ("not a node of one of our pools", removing(node("n")), removing()),
    "a removal names a node with a pod": (
        "it holds default/p",
        removing(pod("p", node_name="n", deleted_at=1)),
        removing(pod("p", node_name="n", phase=Phase.SUCCEEDED), replace(LOGS.pod_on("n"), node_name="n")),
    ),
    "a removal names a protected node": (
        "do-not-disrupt",
        removing(node("n", labels=OURS, annotations={DO_NOT_DISRUPT: "true"})),
        removing(node("n", labels=OURS, annotations={DO_NOT_DISRUPT: "false"})),
    ),
    "a removal names a node that gets a pod": (
        "also places a pod",
        removing(pod("p"), holds=[(P, "n")]),
        removing(pod("p"), node("m"), holds=[(P, "m")]),
    ),
    "the stated price is not the launches'": (
        "add up to",
        measured("listed", usd_per_hour=1),
        measured("listed"),
    ),
    "the bound is above the price": (
        "lower bound",
        measured("listed", lower_bound=0.21),
        measured("listed", baseline=0.1),
    ),
    "the effective price is above the baseline": (
        "above the baseline",
        measured("effective", baseline=0.19),
        measured("effective", baseline=0.19, baseline_comparable=False),
    ),
}


@pytest.mark.parametrize(("wording", "faulty", "sound"), CASES.values(), ids=list(CASES))
def test_a_check_fires_on_its_fault_and_not_beside_it(wording, faulty, sound):
    violations = check_plan(*faulty)
    assert violations
    assert wording in violations[0]
    assert check_plan(*sound) == []
