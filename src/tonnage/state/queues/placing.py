"""Placement rules: which queue an application goes to, and the queues that are made on the way."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import structs

from tonnage.model.queues import ROOT, NamespaceQuota, PlacementRule, Queue, RuleKind, Template, lineage

_LEGAL_NAME = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")
_FALLBACK = "root.default"
_DEEPEST = 50  # Each level is a queue, and an annotation has room for 100,000 of them.


class Applicant(NamedTuple):
    queue: str  # The one that it asks for.
    user: str
    groups: tuple[str, ...]
    namespace: str
    parent_queue: str  # From its namespace's annotation.


class RejectedError(Exception):
    """No queue takes the application. The text says why."""


class _PassError(Exception):
    """A rule yields nothing, and the next is tried."""


def place(rules: tuple[PlacementRule, ...], queues: Mapping[str, Queue], who: Applicant) -> str:
    """The path of a leaf, which may have yet to be made."""
    passed = []
    for rule in rules:
        try:
            path = _leaf(rule, queues, who)
        except _PassError as why:
            passed.append(f"rule {rule.kind}: {why}")
        else:
            return path
    fallback = queues.get(_FALLBACK)
    if fallback and not fallback.is_parent and may_submit(_FALLBACK, queues, who.user, who.groups):
        return _FALLBACK
    passed.append(f"{_FALLBACK} does not admit it" if fallback else f"there is no {_FALLBACK}")
    raise RejectedError("; ".join(passed))


def may_submit(path: str, queues: Mapping[str, Queue], user: str, groups: tuple[str, ...]) -> bool:
    """Whether an ACL of the queue or of any ancestor admits the user."""
    known = (queues[each] for each in lineage(path) if each in queues)
    return any(q.submit_acl.admits(user, groups) or q.admin_acl.admits(user, groups) for q in known)


def made_for(path: str, queues: Mapping[str, Queue]) -> list[Queue]:
    """The leaf and those of its parents that do not exist yet."""
    template = next(
        (queue.template for each in lineage(path) if (queue := queues.get(each)) and queue.template),
        Template(),
    )
    leaf = Queue(
        path=path,
        max=template.max,
        guaranteed=template.guaranteed,
        max_applications=template.max_applications,
        policy=template.policy,
        dynamic=True,
    )
    made = [
        leaf if each == path else Queue(path=each, is_parent=True, dynamic=True) for each in lineage(path)
    ]
    return [queue for queue in made if queue.path not in queues]


def with_quota(leaf: Queue, quota: NamespaceQuota) -> Queue:
    if not leaf.dynamic:
        return leaf
    if quota.max or quota.guaranteed:
        leaf = structs.replace(leaf, max=quota.max, guaranteed=quota.guaranteed)
    return structs.replace(leaf, max_applications=quota.max_applications or leaf.max_applications)


def _leaf(rule: PlacementRule, queues: Mapping[str, Queue], who: Applicant) -> str:
    path = _path(rule, queues, who)
    nearest = next(queues[each] for each in lineage(path) if each in queues)
    if nearest.path == path and nearest.is_parent:
        raise _PassError(f"{path} is a parent")
    if nearest.path != path and not nearest.is_parent:
        raise RejectedError(f"{path} cannot be made under {nearest.path}, which is a leaf")
    if not may_submit(path, queues, who.user, who.groups):
        raise _PassError(f"no ACL of {path} or above it admits user {who.user}")
    return path


def _path(rule: PlacementRule, queues: Mapping[str, Queue], who: Applicant) -> str:
    if not rule.filter.passes(who.user, who.groups):
        raise _PassError(f"its filter leaves out user {who.user}")
    name = _name(rule, who).lower()
    if not name:
        raise _PassError("the pod names no queue" if rule.kind is RuleKind.PROVIDED else "its input is empty")
    is_fixed = rule.kind is RuleKind.FIXED
    if rule.kind is not RuleKind.USER and (name.startswith(f"{ROOT}.") or (is_fixed and name == ROOT)):
        path = name
    else:
        parent = _path(rule.parent, queues, who) if rule.parent else ROOT
        if parent in queues and not queues[parent].is_parent:
            raise RejectedError(f"the parent rule yields {parent}, which is a leaf")
        path = f"{parent}.{name if is_fixed else name.replace('.', '_dot_')}"
    if path.count(".") > _DEEPEST:
        raise RejectedError(f"{path[:200]!r} is more than {_DEEPEST} levels below the root")
    if not all(_LEGAL_NAME.fullmatch(part) and part != "@recovery@" for part in path.split(".")):
        raise RejectedError(f"{path[:200]!r} is not a legal queue name")
    if path not in queues and not rule.create:
        raise _PassError(f"{path} does not exist")
    return path


def _name(rule: PlacementRule, who: Applicant) -> str:
    match rule.kind:
        case RuleKind.PROVIDED:
            return who.queue
        case RuleKind.USER:
            return who.user
        case RuleKind.TAG:
            return {"namespace": who.namespace, "namespace.parentqueue": who.parent_queue}.get(rule.value, "")
        case RuleKind.FIXED:
            return rule.value
