"""YuniKorn's placement rules and ACLs: which queue an application goes to."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from tonnage.model.pods import Pod
from tonnage.model.queues import (
    ANYONE,
    ROOT,
    Filter,
    NamespaceQuota,
    PlacementRule,
    Queue,
    QueueConfig,
    RuleKind,
    Template,
    finds,
)

Line = tuple[Queue, ...]  # A leaf, then its ancestors up to the root.

_LEGAL_NAME = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")


class _RejectedError(Exception):
    """The application is rejected, and no later rule is tried."""


def ancestry(path: str) -> list[str]:
    parts = path.split(".")
    return [".".join(parts[:length]) for length in range(len(parts), 0, -1)]


def may_submit(line: Line, pod: Pod) -> bool:
    user, groups = pod.submission.user, set(pod.submission.groups)
    acls = (acl for queue in line for acl in (queue.submit_acl, queue.admin_acl))
    return any(acl.users & {ANYONE, user} or acl.groups & groups for acl in acls)


def _passes(sieve: Filter, pod: Pod) -> bool:
    user, groups = pod.submission.user, pod.submission.groups
    everyone = not any(
        (sieve.users, sieve.groups, sieve.user_pattern, sieve.group_pattern, sieve.names_nobody)
    )
    by_user = user in sieve.users or finds(sieve.user_pattern, user)
    by_group = any(group in sieve.groups or finds(sieve.group_pattern, group) for group in groups)
    return (everyone or by_user or by_group) != sieve.deny


class QueuePlacement:
    """Chooses the queue of one application, given its oldest pod."""

    def __init__(
        self, config: QueueConfig, in_use: Mapping[str, Queue], pod: Pod, asked: str, quota: NamespaceQuota
    ) -> None:
        """`in_use` holds the queues of running applications: dynamic ones, and those that drain."""
        self._config, self._pod, self._asked, self._quota = config, pod, asked, quota
        self._queues = {**in_use, **config.queues}

    def line(self) -> Line:
        """Returns the application's queue and its ancestors. Empty if it is rejected."""
        try:
            for rule in self._config.rules:
                if (path := self._path(rule)) and (line := self._entered(path)):
                    return line
        except _RejectedError:
            return ()
        return self._entered("root.default") if "root.default" in self._queues else ()

    def _input(self, rule: PlacementRule) -> str:
        tags = {"namespace": self._pod.namespace, "namespace.parentqueue": self._quota.parent_queue}
        return {
            RuleKind.PROVIDED: self._asked,
            RuleKind.USER: self._pod.submission.user,
            RuleKind.TAG: tags.get(rule.value, ""),
            RuleKind.FIXED: rule.value,
        }[rule.kind].lower()

    def _path(self, rule: PlacementRule) -> str:
        name, fixed = self._input(rule), rule.kind is RuleKind.FIXED
        if not name or not _passes(rule.filter, self._pod):
            return ""
        qualified = rule.kind is not RuleKind.USER and (name.startswith("root.") or (fixed and name == ROOT))
        if not qualified and not fixed:
            name = name.replace(".", "_dot_")
        if not all(_LEGAL_NAME.fullmatch(part) for part in name.split(".")):
            raise _RejectedError
        if not qualified:
            parent = self._path(rule.parent) if rule.parent else ROOT
            if not parent:
                return ""
            if parent in self._queues and not self._queues[parent].is_parent:
                raise _RejectedError
            name = f"{parent}.{name}"
        return name if rule.create or name in self._queues else ""

    def _entered(self, path: str) -> Line:
        existing = tuple(self._queues[each] for each in ancestry(path) if each in self._queues)
        missing = [each for each in ancestry(path) if each not in self._queues]
        drains = any(not queue.dynamic and queue.path not in self._config.queues for queue in existing)
        if drains or not may_submit(existing, self._pod):
            return ()
        if not missing:
            return () if existing[0].is_parent else (annotated(existing[0], self._quota), *existing[1:])
        if not existing[0].is_parent:
            raise _RejectedError
        template = next((queue.template for queue in existing if queue.template), Template())
        leaf = Queue(
            path=path,
            max=template.max,
            guaranteed=template.guaranteed,
            max_applications=template.max_applications,
            policy=template.policy,
            dynamic=True,
        )
        parents = (Queue(path=each, is_parent=True, dynamic=True) for each in missing[1:])
        return annotated(leaf, self._quota), *parents, *existing


def annotated(leaf: Queue, quota: NamespaceQuota) -> Queue:
    if leaf.dynamic and (quota.max or quota.guaranteed):
        leaf = replace(leaf, max=quota.max, guaranteed=quota.guaranteed)
    if leaf.dynamic and quota.max_applications:
        leaf = replace(leaf, max_applications=quota.max_applications)
    return leaf
