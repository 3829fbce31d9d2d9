"""Writers for the fields that many kinds have. Those that change a list keep what the model does not hold."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from tonnage.kube.wire.annotation_keys import HASHES
from tonnage.model.nodes import Condition, OwnerRef
from tonnage.model.resources import CPU, GIB, KIB, MIB, show_amount
from tonnage.model.selectors import Requirement
from tonnage.model.taints import Taint
from tonnage.model.wording import printable

Json = dict[str, Any]

_LONGEST_MESSAGE = 1024  # In bytes, as for an Event's note.


def shown(message: str) -> str:
    """Escapes and bounds a message for an Event or a status, as it may quote what any tenant wrote."""
    data = printable(message[: 2 * _LONGEST_MESSAGE]).encode()
    if len(data) > _LONGEST_MESSAGE:  # The end is kept, as it has the fix.
        end = printable(message[-_LONGEST_MESSAGE:]).encode()[-_LONGEST_MESSAGE // 3 :]
        data = data[: _LONGEST_MESSAGE - len(end) - 3] + b"..." + end
    return data.decode(errors="ignore")


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def duration(seconds: float) -> str:
    """Formats a duration as Go does, so that a Go client which writes the spec back changes nothing."""
    minutes, second = divmod(math.ceil(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return (f"{hours}h" if hours else "") + (f"{minute}m" if minutes else "") + f"{second}s"


def quantities(resources: Mapping[str, int]) -> dict[str, str]:
    return {name: _quantity(name, amount) for name, amount in sorted(resources.items())}


def _quantity(name: str, amount: int) -> str:
    if name == CPU:
        return show_amount(name, amount)
    for unit, suffix in ((GIB, "Gi"), (MIB, "Mi"), (KIB, "Ki")):
        if amount and amount % unit == 0:
            return f"{amount // unit}{suffix}"
    return str(amount)


def requirement(need: Requirement) -> Json:
    return {"key": need.key, "operator": need.operator.value} | (
        {"values": list(need.values)} if need.values else {}
    )


def taint(held: Taint) -> Json:
    return {"key": held.key, "effect": held.effect.value} | ({"value": held.value} if held.value else {})


def without_hashes(annotations: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in annotations.items() if key not in HASHES}


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Json:
    """Returns the merge patch from one flat mapping to another."""
    return {key: new.get(key) for key in {**old, **new} if old.get(key) != new.get(key)}


def replacing(stored: Json, wanted: Json) -> Json:
    """Returns the merge patch that sets each field exactly as in `wanted`. None removes a field."""
    patch = {}
    for name, value in wanted.items():
        before = stored.get(name)
        if before != value and (before or value or value == 0):
            patch[name] = changes(before or {}, value) if isinstance(value, dict) else value
    return patch


def finalizers(metadata: Json, name: str, held: bool) -> list[str]:
    listed: list[str] = metadata.get("finalizers") or []
    return list(dict.fromkeys([*listed, name])) if held else [other for other in listed if other != name]


def owners(metadata: Json, kind: str, owner: OwnerRef | None) -> list[Json]:
    def is_ours(reference: Json) -> bool:
        return bool(reference["kind"] == kind and reference["apiVersion"].startswith("karpenter.sh/"))

    others = [reference for reference in metadata.get("ownerReferences") or () if not is_ours(reference)]
    return [*others, reference_to(kind, owner) | {"blockOwnerDeletion": True}] if owner else others


def reference_to(kind: str, owner: OwnerRef) -> Json:
    return {"apiVersion": "karpenter.sh/v1", "kind": kind, "name": owner.name, "uid": owner.uid}


def conditions(
    wanted: Iterable[Condition], stored: Sequence[Json], generation: int, now: float
) -> list[Json]:
    """Writes conditions. Each keeps its transition time for as long as it keeps its status."""
    since = {(found["type"], found["status"]): found["lastTransitionTime"] for found in stored}
    written = {}
    for condition in wanted:
        status = {True: "True", False: "False", None: "Unknown"}[condition.status]
        written[condition.type] = {
            "type": condition.type,
            "status": status,
            "reason": _reason(condition.reason) or _reason(condition.type),
            "message": shown(condition.message),
            "lastTransitionTime": since.get((condition.type, status)) or timestamp(now),
            "observedGeneration": generation,
        }
    return list(written.values())


def _reason(text: str) -> str:
    """Makes a cloud's error code a legal reason, or the CRD would refuse the whole status."""
    return re.sub(r"^[^A-Za-z]+|[^A-Za-z0-9_]", "", text)[:1024]


def ready(parts: Sequence[Condition]) -> Condition:
    """Sums conditions up as Karpenter does: False if any is, else Unknown if any is."""
    unmet = [part for part in parts if part.status is not True]
    if not unmet:
        return Condition("Ready", True)
    message = ", ".join(f"{part.type}={'Unknown' if part.status is None else 'False'}" for part in unmet)
    if any(part.status is False for part in unmet):
        return Condition("Ready", False, "UnhealthyDependents", message)
    return Condition("Ready", None, "ReconcilingDependents", message)
