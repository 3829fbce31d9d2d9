"""YuniKorn's task groups and scheduling policy parameters."""

import re
from collections import Counter
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from tonnage.kube.decode.fields import each
from tonnage.kube.decode.pod_spec import pod_spec
from tonnage.kube.decode.topology import Viewpoint
from tonnage.kube.wire import gangs as wire
from tonnage.kube.wire import schema
from tonnage.kube.wire.pods import Container, PodSpec, PodStatus
from tonnage.model.errors import InputError
from tonnage.model.frozen import FrozenMap
from tonnage.model.gangs import LONGEST_TIMEOUT, MOST_TASKS
from tonnage.model.pods import GangRequest, TaskGroup
from tonnage.model.quantity import parse_resources
from tonnage.model.wording import show_value

TASK_GROUPS = "yunikorn.apache.org/task-groups"
PARAMETERS = "yunikorn.apache.org/schedulingPolicyParameters"

_TIMEOUT, _STYLE = "placeholderTimeoutInSeconds", "gangSchedulingStyle"
# Go reads field names in any case, and writes these ones capitalised.
_SPELLING = {name.lower(): name for name in (*wire.TaskGroup.__struct_encode_fields__, "annotations")}


@lru_cache(maxsize=256)
def gang(text: str, parameters: str, namespace: str) -> tuple[GangRequest | None, tuple[InputError, ...]]:
    """Returns the gang, unless its task groups are malformed, and any faults."""
    notes: list[InputError] = []
    try:
        groups = _groups(text, namespace, notes)
    except InputError as error:
        problem = f"{error.problem}, so the pods are no gang"
        return None, (InputError(problem, error.remedy, field=error.field).within(field=TASK_GROUPS),)
    if not groups:
        return None, ()
    request = _with_policy(GangRequest(groups), parameters, notes)
    return request, tuple(notes)


def _groups(text: str, namespace: str, notes: list[InputError]) -> tuple[TaskGroup, ...]:
    try:
        listed = msgspec.json.decode(text, type=list[dict[str, object]] | None) or []
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        remedy = 'Write it like [{"name": "workers", "minMember": 2, "minResource": {"cpu": "1"}}]'
        raise InputError(f"is not a JSON list of task groups ({error})", remedy) from None

    def read(fields: dict[str, object]) -> TaskGroup:
        spelt = {_SPELLING.get(key.lower(), key): value for key, value in fields.items()}
        unknown: list[InputError] = []
        group = _group(schema.inspect(wire.TaskGroup, spelt, on_unknown=unknown.append), namespace)
        notes.extend(note.within(field=f"{TASK_GROUPS}[{listed.index(fields)}]") for note in unknown[:1])
        return group

    groups = each("", read, listed[: MOST_TASKS + 1])  # One too many is enough to be refused.
    for name, count in Counter(group.name for group in groups).items():
        if count > 1:
            raise InputError(f"{count} groups are named {show_value(name)}", "Give each its own name")
    return groups


def _group(group: wire.TaskGroup, namespace: str) -> TaskGroup:
    if "pods" in group.min_resource:
        raise InputError("cannot be asked for", "Remove it: minMember is the count", field="minResource.pods")
    requests = parse_resources(group.min_resource, "minResource")
    member = PodSpec(
        containers=(Container(),),
        node_selector=group.node_selector,
        tolerations=group.tolerations,
        affinity=group.affinity,
        topology_spread_constraints=group.topology_spread_constraints,
    )
    faults: list[InputError] = []
    spec = pod_spec(member, PodStatus(), Viewpoint(namespace, group.labels), "", faults)
    if faults:
        raise faults[0]
    spec = replace(spec, requests=FrozenMap((name, amount) for name, amount in requests.items() if amount))
    return TaskGroup(name=group.name, min_member=group.min_member, spec=spec, labels=FrozenMap(group.labels))


def _with_policy(request: GangRequest, parameters: str, notes: list[InputError]) -> GangRequest:
    for word in parameters.split():
        key, _, value = word.partition("=")
        if key == _TIMEOUT and re.fullmatch(r"[0-9]{1,12}", value):
            request = replace(request, timeout=int(value) or request.timeout)
            if request.timeout > LONGEST_TIMEOUT:
                problem = f"{_TIMEOUT} counts as {LONGEST_TIMEOUT:.0f}, the longest that room is held unused"
                notes.append(InputError(problem, "Lower it", field=PARAMETERS))
        elif key == _STYLE and value in ("Hard", "Soft"):
            request = replace(request, hard=value == "Hard")
        else:
            remedy = f"Write {_TIMEOUT}=SECONDS and {_STYLE}=Hard or Soft, with a space between them"
            notes.append(InputError(f"{show_value(word)} is ignored", remedy, field=PARAMETERS))
    return request
