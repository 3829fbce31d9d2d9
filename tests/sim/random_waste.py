"""Seeded clusters that were bought for more work than is left, and what may befall them."""

from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from tests.build import need, pool
from tests.random_cluster import ALL, SKU_CPU, random_case
from tests.sim.queueing import budget, pod_group, queue, tree
from tonnage.model.frozen import EMPTY, FrozenMap
from tonnage.model.groups import NodeGroup
from tonnage.model.labels import CAPACITY_TYPE, DO_NOT_DISRUPT, ON_DEMAND
from tonnage.model.market import Market
from tonnage.model.pods import GroupRef, Owner, Pod, Submission
from tonnage.model.pools import Consolidation, NodeBudget, NodeOverlay, NodePool
from tonnage.sim.checkers.restraints import SAFE_TO_EVICT

_FEATURES = ALL - {"gates", "in_flight", "priorities"}
_BUDGETS = (
    (NodeBudget(nodes=10, percent=True),),
    (NodeBudget(nodes=100, percent=True),),
    (NodeBudget(nodes=50, percent=True),),
    (NodeBudget(nodes=3), NodeBudget(nodes=1, reasons=("Drifted",))),
    (NodeBudget(nodes=4), NodeBudget(nodes=2, reasons=("Underutilized",))),
    (NodeBudget(nodes=2), NodeBudget(nodes=0, schedule="*/20 * * * *", duration=600)),
)


class Waste(NamedTuple):
    objects: list  # The pods are pending, and the pools consolidate nothing.
    market: Market
    pools: list[NodePool]  # As they are to be once the pods run.


def random_waste(seed):
    rng = Random(seed)
    case = random_case(seed, pods=rng.choice((16, 40, 60)), nodes=0, features=_FEATURES)
    objects = [obj for obj in case.objects if not isinstance(obj, Pod | NodePool)]
    apps = {}
    for obj in case.objects:
        if isinstance(obj, Pod):
            apps.setdefault(obj.labels["app"], []).append(obj)
    if has_queues := rng.random() < 0.4:
        objects.append(tree(queue("a"), queue("b", rng.choice((0, 12, 24)))))
    for name, pods in apps.items():
        objects += _workload(rng, name, pods, rng.choice(("root.a", "root.b")) if has_queues else "")
    pools = [_with_policy(rng, obj) for obj in case.objects if isinstance(obj, NodePool)]
    if rng.random() < 0.25:
        sizes = [size for size in case.market.instance_types["default"] if size.name in ("D4", "D8")]
        # No node of a group comes with what an overlay promises.
        objects = [obj for obj in objects if not (isinstance(obj, NodeOverlay) and obj.capacity)]
        objects += [group for size in sizes for group in _groups(size)]
        pools = rng.choice(([], [pool(limits={"cpu": 8000})], pools))
    first = [replace(each, consolidate_after=None) for each in pools]
    if rng.random() < 0.6:  # Dearer than it need be. Widening a pool afterwards drifts nothing.
        narrow = rng.choice((need(SKU_CPU, "Gt", 4), need(CAPACITY_TYPE, "In", ON_DEMAND)))
        first = [replace(each, requirements=(*each.requirements, narrow), min_values=EMPTY) for each in first]
    return Waste([*objects, *first], case.market, pools)


def _groups(size):
    """One for each zone, as Azure chooses the zone within a group."""
    for each in size.offerings:
        if each.capacity_type == ON_DEMAND:
            template = replace(size, offerings=(each,))
            yield NodeGroup(
                name=f"{size.name}{each.zone}", min_size=0, max_size=20, target=0, template=template
            )


def _with_policy(rng, plain):
    policies = [*[Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED] * 6, *Consolidation]
    return replace(
        plain,
        budgets=rng.choice(_BUDGETS),
        consolidation=rng.choice(policies),
        consolidate_after=rng.choice((0, 0, 30, 300)),
    )


def _workload(rng, name, pods, into):
    kind = (
        "StatefulSet"
        if pods[0].volume_claims
        else rng.choice(("ReplicaSet", "ReplicaSet", "StatefulSet", "Job"))
    )
    fields, more = {"owner": Owner(kind, name), "submission": Submission(queue=into)}, []
    match rng.randrange(14):
        case 0:
            fields["annotations"] = FrozenMap({DO_NOT_DISRUPT: rng.choice(("true", "90m"))})
        case 1:
            fields["annotations"] = FrozenMap({SAFE_TO_EVICT: "false"})
        case 2:
            fields["submission"] = Submission(queue=into, pod_group=GroupRef(name))
            more.append(pod_group(min(len(pods), 2), name))
        case 3 | 4 | 5:
            more.append(budget(name, max_unavailable=1))
        case 6:
            more.append(budget(name, min_available=rng.choice((1, "50%", "100%"))))
    return [*more, *(replace(pod, **fields) for pod in pods)]
