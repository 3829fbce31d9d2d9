"""YuniKorn's checks of user and group limits: within one queue, and down the tree."""

from collections import ChainMap
from collections.abc import Iterator

from msgspec import Struct

from tonnage.kube.wire.schema import Report
from tonnage.kube.yunikorn.amounts import Amounts, excess, parse_amounts, tightest
from tonnage.kube.yunikorn.names import GROUPS, USERS, Names, only_here
from tonnage.kube.yunikorn.places import at, at_queue
from tonnage.kube.yunikorn.spec import LimitSpec, QueueSpec
from tonnage.model.errors import InputError
from tonnage.model.queues import ANYONE
from tonnage.model.wording import show_value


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
