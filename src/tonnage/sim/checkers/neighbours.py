"""The rules that look at pods on other nodes: affinity, anti-affinity and topology spread."""

from collections import Counter
from collections.abc import Iterable, Iterator

from tonnage.model.nodes import Node
from tonnage.model.pods import Pod
from tonnage.sim.checkers.world import World


def _nodes_in_domain(world: World, names: Iterable[str], key: str, value: str) -> list[str]:
    nodes = world.nodes
    return [name for name in names if name in nodes and nodes[name].labels.get(key) == value]


def affinity_faults(world: World, pod: Pod, node: Node) -> Iterator[str]:
    terms = pod.spec.affinity
    if not terms:
        return
    keys = [term.topology_key for term in terms]
    if lacking := [key for key in keys if key not in node.labels]:
        yield f"the node has no label {lacking[0]}"
        return
    # A companion must match every term, not just the one whose domain it supplies.
    companions = world.census(*(term.pods for term in terms), terminating=True)
    lonely = [key for key in keys if not _nodes_in_domain(world, companions, key, node.labels[key])]
    if not lonely:
        return
    has_company_elsewhere = any(
        key in world.nodes[name].labels for name in companions if name in world.nodes for key in keys
    )
    starts_its_group = not has_company_elsewhere and all(world.is_found(term.pods, pod) for term in terms)
    if not starts_its_group:
        yield f"no pod that it needs is in {lonely[0]}={node.labels[lonely[0]]}"


def anti_affinity_faults(world: World, pod: Pod, node: Node) -> Iterator[str]:
    for term in pod.spec.anti_affinity:
        key = term.topology_key
        avoided = world.census(term.pods, terminating=True)
        if key in node.labels and (near := _nodes_in_domain(world, avoided, key, node.labels[key])):
            yield f"it avoids a pod on {min(near)}, in {key}={node.labels[key]}"
    for term, carriers in world.repellers(pod):
        key = term.topology_key
        if key in node.labels and (near := _nodes_in_domain(world, carriers, key, node.labels[key])):
            yield f"a pod on {min(near)} avoids it, in {key}={node.labels[key]}"


def spread_faults(world: World, pod: Pod, node: Node) -> Iterator[str]:
    for spread in pod.spec.spread:
        key = spread.topology_key
        if key not in node.labels:
            yield f"the node has no label {key}"
            continue
        domain_of, domains = world.spread_domains(pod.spec, spread)
        counts: Counter[str] = Counter()
        if spread.pods.selector:  # In kube-scheduler, the empty selector counts no pod but the incoming one.
            for name, found in world.census(spread.pods, terminating=False).items():
                if name in domain_of:
                    counts[domain_of[name]] += found
        all_have_some = len(counts) == len(domains) >= spread.min_domains
        fewest = min(counts.values(), default=0) if all_have_some else 0
        here = counts.get(node.labels[key], 0) + world.is_found(spread.pods, pod)
        if here - fewest > spread.max_skew:
            yield (
                f"{key}={node.labels[key]} would hold {here} against a minimum of {fewest}, "
                f"with maxSkew {spread.max_skew}"
            )
