"""The checks for drift that need the cloud's word, and the first hashes of a claim that has none."""

import re

from tonnage.decide.disruption import drifted
from tonnage.decide.disruption.drifted import Drift, noted_drift, template_changes
from tonnage.model import stamps
from tonnage.model.labels import CAPACITY_TYPE, INSTANCE_TYPE, ZONE
from tonnage.model.market import Market
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.stamps import ADOPTED, CLASS_HASH, POOL_HASH, STATUS_HASH, stamp
from tonnage.model.status import ClassStatus
from tonnage.state.machines import Machine
from tonnage.state.view import View

_VERSION = re.compile(r"v?([0-9]+(?:\.[0-9]+){1,2})")


def first_stamps(view: View, market: Market, machine: Machine) -> dict[str, str]:
    """Returns the hashes that a claim lacks: current ones, unless it or its last controller shows drift."""
    claim, pool = machine.claim, view.pools[machine.pool]
    if claim is None or (node_class := view.node_classes.get(claim.node_class)) is None:
        return {}
    marks, found = claim.annotations, {}
    earlier = None
    if stamp(marks, CLASS_HASH) is None:  # It is seen for the first time, so its condition is not ours.
        earlier = noted.reason if (noted := noted_drift(claim)) else None
        found[CLASS_HASH] = (
            stamps.OUTDATED if earlier == drifted.NODE_CLASS else stamps.class_hash(node_class)
        )
        if not (claim.planned_pods or POOL_HASH in marks):
            found[ADOPTED] = "true"
    if stamp(marks, POOL_HASH) is None and not any(template_changes(pool, market, machine)):
        found[POOL_HASH] = stamps.OUTDATED if earlier == drifted.POOL else stamps.pool_hash(pool)
    return found


def is_listed(claim: NodeClaim, market: Market) -> bool | None:
    """Whether the claim's offering is in the catalogue, even if sold out. None if unknown."""
    sizes = market.instance_types.get(claim.node_class)
    name, zone, capacity_type = map(claim.labels.get, (INSTANCE_TYPE, ZONE, CAPACITY_TYPE))
    if not (sizes and name and zone and capacity_type):
        return None
    offerings = (each for size in sizes if size.name == name for each in size.offerings)
    if any((each.zone, each.capacity_type) == (zone, capacity_type) for each in offerings):
        return True
    return None if market.price_note else False  # Prices that are not live may lack a size.


def status_drift(claim: NodeClaim, node: Node | None, status: ClassStatus) -> Drift | None:
    if claim.annotations.get(STATUS_HASH) == stamps.status_hash(status):
        return None  # A replacement would be ordered just as this one was, and so come out the same.
    has, wanted = _numbers(node.kubelet_version if node else ""), _numbers(status.kubernetes_version)
    if any(mine != theirs for mine, theirs in zip(has, wanted, strict=False)):
        return Drift(drifted.VERSION, f"its kubelet is {'.'.join(has)}, and the cluster {'.'.join(wanted)}")
    images = {image.id.lower() for image in status.images}
    if (
        images
        and claim.image_id
        and ADOPTED not in claim.annotations
        and claim.image_id.lower() not in images
    ):
        return Drift(drifted.IMAGE, f"AKSNodeClass {claim.node_class} no longer has image {claim.image_id}")
    return None


def _numbers(version: str) -> list[str]:
    return found[1].split(".") if (found := _VERSION.match(version)) else []
