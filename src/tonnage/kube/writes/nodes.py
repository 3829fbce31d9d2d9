"""Nodes and claims: a new claim, and the merge patches from one state to the next."""

from collections.abc import Mapping

from tonnage.kube.decode.fields import TERMINATION_FINALIZER
from tonnage.kube.decode.karpenter import MILESTONES
from tonnage.kube.wire import annotation_keys
from tonnage.kube.writes import fields
from tonnage.kube.writes.fields import Json
from tonnage.model.nodes import Condition, Node, NodeClaim
from tonnage.model.selectors import Operator
from tonnage.model.taints import Effect, Taint
from tonnage.ports.cluster import Written


def new_claim(claim: NodeClaim) -> Json:
    spec = {
        "nodeClassRef": {"group": "karpenter.azure.com", "kind": "AKSNodeClass", "name": claim.node_class},
        "requirements": _requirements(claim),
        "resources": {"requests": fields.quantities(claim.requests)},
        "expireAfter": "Never" if claim.expire_after is None else fields.duration(claim.expire_after),
    }
    if claim.taints:
        spec["taints"] = list(map(fields.taint, claim.taints))
    if claim.startup_taints:
        spec["startupTaints"] = list(map(fields.taint, claim.startup_taints))
    if claim.termination_grace is not None:
        spec["terminationGracePeriod"] = fields.duration(claim.termination_grace)
    metadata = {"name": claim.name} | _metadata_patch({}, NodeClaim(name=claim.name), claim)
    return {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": spec}


def patch(stored: Json, old: Written, new: Written) -> Json:
    """Returns the patch without a claim's spec, which is immutable, or a node's status, the kubelet's."""
    parts = {"metadata": _metadata_patch(stored["metadata"], old, new)}
    if isinstance(old, Node) and isinstance(new, Node):
        parts["spec"] = _node_spec_patch(stored.get("spec") or {}, old, new)
    return {name: part for name, part in parts.items() if part}


def status_patch(stored: Json, old: NodeClaim, new: NodeClaim, now: float) -> Json:
    status = stored.get("status") or {}
    wanted = fields.changes(_plain_status(old), _plain_status(new))
    for name, amounts in (("capacity", new.capacity), ("allocatable", new.allocatable)):
        # Until the launch they are estimates, which the annotations carry.
        if amounts != getattr(old, name) if status.get(name) else new.launched_at is not None:
            wanted[name] = fields.quantities(amounts)
    if (_milestones(old), old.conditions) != (_milestones(new), new.conditions):
        wanted["conditions"] = _conditions(new, stored, now)
    changed = fields.replacing(status, wanted)
    return {"status": changed} if changed else {}


def _metadata_patch(stored: Json, old: Written, new: Written) -> Json:
    maps = {
        "labels": fields.changes(old.labels, new.labels),
        "annotations": fields.changes(_annotations(old), _annotations(new)),
    }
    changed: Json = {name: part for name, part in maps.items() if part}
    if old.finalized != new.finalized:
        changed["finalizers"] = fields.finalizers(stored, TERMINATION_FINALIZER, new.finalized)
    if old.owner != new.owner:
        kind = "NodeClaim" if isinstance(new, Node) else "NodePool"
        changed["ownerReferences"] = fields.owners(stored, kind, new.owner)
    return changed


def _annotations(obj: Node | NodeClaim) -> dict[str, str]:
    written = fields.without_hashes(obj.annotations)
    if isinstance(obj, NodeClaim):
        carried = {
            annotation_keys.PLANNED_PODS: ",".join(obj.planned_pods),
            annotation_keys.CAPACITY: _listed(obj.capacity),
            annotation_keys.ALLOCATABLE: _listed(obj.allocatable),
            annotation_keys.ATTACH_LIMITS: _listed(obj.attach_limits),
        }
        written |= {key: text for key, text in carried.items() if text}
    return written


def _listed(amounts: Mapping[str, int]) -> str:
    return ",".join(f"{name}={quantity}" for name, quantity in fields.quantities(amounts).items())


def _node_spec_patch(stored: Json, old: Node, new: Node) -> Json:
    changed: Json = {}
    if old.taints != new.taints:
        # One that stays keeps its timeAdded, from which tolerationSeconds count.
        kept = {
            Taint(t["key"], Effect(t["effect"]), t.get("value", "")): t for t in stored.get("taints") or ()
        }
        # The server allows one for each key and effect.
        distinct = {(taint.key, taint.effect): taint for taint in new.taints}
        changed["taints"] = [kept.get(taint) or fields.taint(taint) for taint in distinct.values()]
    if old.cordoned != new.cordoned:
        changed["unschedulable"] = new.cordoned
    if old.provider_id != new.provider_id:
        changed["providerID"] = new.provider_id
    return changed


def _requirements(claim: NodeClaim) -> list[Json]:
    listed = list(map(fields.requirement, claim.requirements))
    for key, least in claim.min_values.items():
        able = (
            need
            for need in listed
            if need["key"] == key and (need["operator"] != Operator.IN or len(need["values"]) >= least)
        )
        if bearer := next(able, None):
            bearer["minValues"] = least
        else:  # The CRD refuses it on a shorter list.
            listed.append({"key": key, "operator": "Exists", "minValues": least})
    return listed


def _plain_status(claim: NodeClaim) -> Json:
    last_event = claim.last_pod_event_at
    return {
        "providerID": claim.provider_id or None,
        "nodeName": claim.node_name or None,
        "imageID": claim.image_id or None,
        "lastPodEventTime": None if last_event is None else fields.timestamp(last_event),
    }


def _milestones(claim: NodeClaim) -> dict[str, float]:
    times = (claim.launched_at, claim.registered_at, claim.initialized_at)
    return {name: time for name, time in zip(MILESTONES, times, strict=True) if time is not None}


def _conditions(claim: NodeClaim, stored: Json, now: float) -> list[Json]:
    reached = _milestones(claim)
    wanted = {name: Condition(name, True) for name in reached}
    wanted |= {other.type: other for other in claim.conditions if other.type not in (*reached, "Ready")}
    summary = fields.ready([wanted.get(name, Condition(name, None)) for name in MILESTONES])
    before = (stored.get("status") or {}).get("conditions") or ()
    listed = fields.conditions([*wanted.values(), summary], before, stored["metadata"]["generation"], now)
    for condition in listed:
        if condition["type"] in reached:
            condition["lastTransitionTime"] = fields.timestamp(reached[condition["type"]])
    return listed
