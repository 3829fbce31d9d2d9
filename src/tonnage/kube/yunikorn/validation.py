"""The checks that YuniKorn runs on a configuration, in its order. The first failure is raised."""

from collections import ChainMap
from collections.abc import Iterator
from contextlib import AbstractContextManager

from msgspec import Struct
from msgspec.structs import replace

from tonnage.kube.wire.schema import Report
from tonnage.kube.yunikorn.amounts import Amounts, excess, parse_amounts, tightest
from tonnage.kube.yunikorn.names import (
    GROUPS,
    QUEUE_NAME,
    QUEUE_NAME_REMEDY,
    USERS,
    Names,
    check_acl,
    only_here,
)
from tonnage.kube.yunikorn.rules import check_rules
from tonnage.kube.yunikorn.spec import (
    FileSpec,
    LimitSpec,
    NodeSortSpec,
    PartitionSpec,
    QueueSpec,
    at,
    at_queue,
)
from tonnage.model.errors import InputError
from tonnage.model.queues import ANYONE, ROOT
from tonnage.model.resources import total
from tonnage.model.wording import show_value

DEFAULT_PARTITION = "default"


class _Allowance(Struct, frozen=True):
    resources: Amounts
    applications: int
    queue: str


def check_limits(queue: QueueSpec, warn: Report) -> None:
    seen: dict[str, set[str]] = {USERS.noun: set(), GROUPS.noun: set()}
    most = parse_amounts(queue.resources.max, "resources.max") if queue.limits else {}
    for index, limit in enumerate(queue.limits):
        with at(warn, field=f"limits[{index}]") as note:
            if not (limit.users or limit.groups):
                raise InputError("names no user and no group", "Add users or groups")
            for names, name in _named(limit):
                with at(note, field=f"{names.noun}s") as note_name:
                    _check_name(names, name, seen[names.noun], note_name)
            if seen[GROUPS.noun] == {ANYONE}:
                problem = 'the group "*" has no named group before it'
                raise InputError(problem, "Name a group first, or set the bound on the queue", field="groups")
            _check_values(limit, queue, most)


def _named(limit: LimitSpec) -> Iterator[tuple[Names, str]]:
    yield from ((USERS, name) for name in limit.users)
    yield from ((GROUPS, name) for name in limit.groups)


def _check_name(names: Names, name: str, seen: set[str], warn: Report) -> None:
    if name != ANYONE and not names.legal.fullmatch(name):
        raise names.illegal(name)
    if name in seen:
        raise InputError(f"{show_value(name)} has two limits in this queue", "Merge them")
    if ANYONE in seen:
        raise InputError(f'{show_value(name)} comes after "*"', f'Put the {names.noun} "*" last')
    if name[0].isdigit():
        warn(only_here(f"YuniKorn would refuse the file, as {show_value(name)} begins with a digit"))
    seen.add(name)


def _check_values(limit: LimitSpec, queue: QueueSpec, most: Amounts) -> None:
    resources = parse_amounts(limit.max_resources, "maxresources")
    if resources and not any(resources.values()):
        raise InputError("holds only zeros", "Give one resource an amount above 0", field="maxresources")
    if not (resources or limit.max_applications):
        raise InputError("sets no bound", "Add maxresources, or maxapplications above 0")
    if 0 < queue.max_applications < limit.max_applications:
        problem = f"{limit.max_applications} is above the queue's {queue.max_applications}"
        raise InputError(problem, "Lower it", field="maxapplications")
    if over := excess(resources, most):
        raise InputError(f"{over} of the queue's max", "Lower it, or raise the max", field="maxresources")


def check_limits_below(root: QueueSpec, warn: Report) -> None:
    above: dict[str, ChainMap[tuple[str, str], _Allowance]] = {"": ChainMap()}
    for path, queue in root.walk():
        inherited = above[path.rpartition(".")[0]]
        above[path] = inherited.new_child()
        for index, limit in enumerate(queue.limits):
            resources = parse_amounts(limit.max_resources, "maxresources")
            for names, name in _named(limit):
                same = inherited.get((names.noun, name))
                if outer := same or inherited.get((names.noun, ANYONE)):
                    with at_queue(warn, path) as note, at(note, field=f"limits[{index}]"):
                        _check_within(resources, limit.max_applications, outer, f"{names.noun} {name}")
                bound = tightest(same.resources, resources) if same else resources
                above[path][names.noun, name] = _Allowance(bound, limit.max_applications, path)


def _check_within(resources: Amounts, applications: int, outer: _Allowance, who: str) -> None:
    if over := excess(resources, outer.resources):
        problem = f"{over} that {who} has in {outer.queue}"
        raise InputError(problem, "Lower it, or raise that limit", field="maxresources")
    if outer.applications and not 0 < applications <= outer.applications:
        problem = f"{who} is capped at {outer.applications} in {outer.queue}"
        raise InputError(problem, f"Set it to between 1 and {outer.applications}", field="maxapplications")


def name_of(partition: PartitionSpec) -> str:
    return partition.name.lower() or DEFAULT_PARTITION


def validate(spec: FileSpec, warn: Report) -> None:
    seen = set()
    for partition in spec.partitions:
        if (name := name_of(partition)) in seen:
            raise InputError(f"two are named {show_value(name)}", "Merge them", field="partitions")
        seen.add(name)
        with _at_partition(warn, name) as note:
            root = root_of(partition)
            for path, queue in root.walk():
                with at_queue(note, path) as note_queue:
                    _check_queue(queue, note_queue)
            _check_quotas(root, root.name, {}, note)
            check_rules(partition.placement_rules, root, note)
            _check_node_sort(partition.node_sort_policy)
            _check_application_caps(root)
            check_limits_below(root, note)


def _at_partition(warn: Report, name: str) -> AbstractContextManager[Report]:
    return at(warn, "" if name == DEFAULT_PARTITION else f"partition {name}")


def root_of(partition: PartitionSpec) -> QueueSpec:
    """Returns the root queue, whether it is written or not, with the partition's limits."""
    if partition.queues is None:
        raise InputError("is missing from the partition", "Add at least a queue named root", field="queues")
    written = len(partition.queues) == 1 and partition.queues[0].name.lower() == ROOT
    root = partition.queues[0] if written else QueueSpec(name=ROOT, queues=partition.queues)
    if root.resources.max is not None or root.resources.guaranteed is not None:
        problem = "the root has the whole cluster, and takes no max or guarantee"
        raise InputError(problem, "Set them on a queue below it", obj=f"queue {ROOT}", field="resources")
    if partition.limits and root.limits and partition.limits != root.limits:
        problem = "differ from those of the partition"
        raise InputError(problem, "Keep one of the two lists", obj=f"queue {ROOT}", field="limits")
    return replace(root, name=ROOT, parent=True, limits=root.limits or partition.limits)


def _check_queue(queue: QueueSpec, warn: Report) -> None:
    for field, acl in queue.acls():
        with at(warn, field=field):
            check_acl(acl)
    check_limits(queue, warn)
    seen = set()
    for child in queue.queues:
        if not QUEUE_NAME.fullmatch(child.name):
            raise InputError(
                f"{show_value(child.name)} is not a queue name", QUEUE_NAME_REMEDY, field="queues"
            )
        if child.name.lower() in seen:
            problem = f"two are named {show_value(child.name.lower())}, ignoring case"
            raise InputError(problem, "Rename one", field="queues")
        seen.add(child.name.lower())


def _check_quotas(queue: QueueSpec, path: str, ceiling: Amounts, warn: Report) -> Amounts:
    """Returns what the queue needs its parent to guarantee."""
    with at_queue(warn, path):
        guaranteed = parse_amounts(queue.resources.guaranteed, "resources.guaranteed")
        most = parse_amounts(queue.resources.max, "resources.max")
        if over := excess(guaranteed, most):
            raise InputError(f"{over} of its max", "Lower it, or raise the max", field="resources.guaranteed")
        if over := excess(most, ceiling):
            remedy = "Lower it, or raise that one"
            raise InputError(f"{over} that the max of a queue above it allows", remedy, field="resources.max")
    ceiling = tightest(ceiling, most)
    below = total(_check_quotas(child, f"{path}.{child.name}", ceiling, warn) for child in queue.queues)
    for bound, name in ((guaranteed, "guarantee"), (ceiling, "max")):
        if over := excess(below, bound):
            problem = f"its children are guaranteed too much in all: {over} of its {name}"
            raise InputError(problem, f"Lower their guarantees, or raise the {name}", obj=f"queue {path}")
    return guaranteed if any(guaranteed.values()) else below


def _check_node_sort(policy: NodeSortSpec) -> None:
    if policy.type not in ("", "fair", "binpacking"):
        problem = f"{show_value(policy.type)} is not a policy"
        raise InputError(problem, "Use fair or binpacking", field="nodesortpolicy.type")
    for name, weight in policy.resource_weights.items():
        if weight < 0:
            raise InputError("is negative", "Use 0 or more", field=f"nodesortpolicy.resourceweights.{name}")


def _check_application_caps(root: QueueSpec) -> None:
    for path, queue in root.walk():
        cap = queue.max_applications
        for child in queue.queues:
            if cap and not 0 < child.max_applications <= cap:
                raise InputError(
                    f"is {child.max_applications or 'not set'}, and {path} is capped at {cap}",
                    f"Set it to between 1 and {cap}",
                    obj=f"queue {path}.{child.name}",
                    field="maxapplications",
                )
