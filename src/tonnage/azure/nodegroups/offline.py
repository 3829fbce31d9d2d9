"""Node groups from a saved listing of scale sets, with the input's nodes as their instances."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import structs

from tonnage.azure.catalog.sizes import Catalog
from tonnage.azure.instances.names import parse_id
from tonnage.azure.nodegroups import wire
from tonnage.azure.nodegroups.registry import Describer, Registered, as_missing, matching, register
from tonnage.azure.nodegroups.specs import DISCOVERY_FLAG, GroupSpecs
from tonnage.azure.nodegroups.templates import Assumptions
from tonnage.model.groups import GroupInstance
from tonnage.model.labels import REGIONAL_ZONE, ZONE
from tonnage.model.nodes import Node


def groups_of(
    scale_sets: Sequence[wire.ScaleSet],
    specs: GroupSpecs,
    catalog: Catalog,
    region: str,
    nodes: Iterable[Node] = (),
) -> Registered:
    """Returns the groups and warnings, which do not repeat a group's own `missing` and `fault`."""
    describer = Describer(catalog.sizes, Assumptions(region=region.lower()))
    by_name, nodes = {each.name: each for each in scale_sets}, list(nodes)
    registered = register(specs, scale_sets)
    groups = [
        structs.replace(describer.scale_set(group, found), instances=tuple(_instances(found, nodes)))
        if (found := by_name.get(group.name))
        else as_missing(group, by_name)
        for group in registered.groups
    ]
    warnings = [*specs.warnings, *registered.warnings]
    warnings += (f"Node group {group.name}: {warning}" for group in groups for warning in group.warnings)
    warnings += (
        f"Node group {group.name} has the size {group.target}, but none of its nodes is in the input, "
        "so they are taken to be empty and starting. Add the cluster's nodes and pods with -f."
        for group in groups
        if group.target and not group.instances
    )
    if specs.discovery and not matching(specs.discovery, scale_sets):
        warnings.append(f"{DISCOVERY_FLAG} finds no scale set. Tags must match exactly, in case too.")
    return Registered(tuple(groups), tuple(warnings))


def _instances(scale_set: wire.ScaleSet, nodes: Iterable[Node]) -> Iterator[GroupInstance]:
    for node in nodes:
        if _is_member(scale_set, node):
            zone = node.labels.get(ZONE, REGIONAL_ZONE)
            yield GroupInstance(provider_id=node.provider_id, zone=zone, created_at=node.created_at)


def _is_member(scale_set: wire.ScaleSet, node: Node) -> bool:
    vm, own = parse_id(node.provider_id.lower()), parse_id((scale_set.id or "").lower())
    if vm is None or (own and own.group != vm.group):
        return False
    name = scale_set.name.lower()
    if scale_set.flexible:  # Only the name that Azure gives such a VM tells of its set.
        return not vm.in_scale_set and bool(re.fullmatch(rf"{re.escape(name)}_[0-9a-f]{{8}}", vm.name))
    return vm.parent == f"microsoft.compute/virtualmachinescalesets/{name}/virtualmachines"
