"""Placement rules: what validation asks of them, and what loading does."""

import re
from collections.abc import Mapping

from tonnage.kube.wire.schema import Report
from tonnage.kube.yunikorn.names import (
    GROUPS,
    QUEUE_NAME,
    QUEUE_NAME_REMEDY,
    USERS,
    Names,
    check_pattern,
    only_here,
)
from tonnage.kube.yunikorn.spec import FilterSpec, QueueSpec, RuleSpec, at
from tonnage.model.errors import InputError
from tonnage.model.queues import ROOT, Filter, PlacementRule, RuleKind, lineage
from tonnage.model.wording import one_of, show_value

_RULE_NAME = re.compile(r"[_a-zA-Z][a-zA-Z0-9_]*")
_PATTERN_SIGNS = frozenset("^$*+?()[{}|")
_TAGS = ("namespace", "namespace.parentqueue")


def check_rules(rules: tuple[RuleSpec, ...], root: QueueSpec, warn: Report) -> None:
    for index, rule in enumerate(rules):
        with at(warn, field=f"placementrules[{index}]") as note:
            _check_syntax(rule, note)
    as_written = dict(root.walk())
    any_case = {path.lower(): queue for path, queue in as_written.items()}
    for index, rule in enumerate(rules):
        with at(warn, field=f"placementrules[{index}]") as note:
            # YuniKorn overlooks a queue with capitals here, and takes `rootless` for a full path.
            if _path_fault(rule, as_written, ROOT):
                if fault := _path_fault(rule, any_case, f"{ROOT}."):
                    raise fault
                note(only_here("YuniKorn would not find this rule's queue and would refuse the file"))


def _check_syntax(rule: RuleSpec, warn: Report) -> None:
    if not _RULE_NAME.fullmatch(rule.name):
        raise _no_such_rule(rule)
    if rule.parent:
        with at(warn, field="parent") as note:
            _check_syntax(rule.parent, note)
    if rule.filter.type.lower() not in ("", "allow", "deny"):
        problem = f"{show_value(rule.filter.type)} is not a type of filter"
        raise InputError(problem, "Use allow or deny", field="filter.type")
    for names, entries in ((USERS, rule.filter.users), (GROUPS, rule.filter.groups)):
        with at(warn, field=f"filter.{names.noun}s") as note:
            if pattern := _pattern(entries):
                check_pattern(pattern)
            elif len(entries) == 1 and not names.legal.fullmatch(entries[0]):
                raise names.illegal(entries[0], " or a regular expression")
            elif len(entries) == 1 and entries[0][0].isdigit():
                note(
                    only_here(
                        f"YuniKorn would refuse the file, as {show_value(entries[0])} begins with a digit"
                    )
                )


def _no_such_rule(rule: RuleSpec) -> InputError:
    return InputError(f"there is no rule {show_value(rule.name)}", f"Use {one_of(RuleKind)}", field="name")


def _pattern(entries: tuple[str, ...]) -> str:
    return entries[0] if len(entries) == 1 and not _PATTERN_SIGNS.isdisjoint(entries[0]) else ""


def _path_fault(rule: RuleSpec, queues: Mapping[str, QueueSpec], full: str) -> InputError | None:
    """Judges the queue that a chain's leading fixed rules name. A full path begins with `full`."""
    chain = [rule]
    while chain[-1].parent:
        chain.append(chain[-1].parent)
    path = ""
    while chain and chain[-1].name.lower() == RuleKind.FIXED:
        value = chain.pop().value.lower()
        is_full = f"{value}.".startswith(full)
        if is_full and path:
            return _full_path_with_parent(value)
        path = value if is_full else f"{path or ROOT}.{value}"
    if not path:
        return None
    if queue := queues.get(path):
        if chain and not queue.parent:
            return InputError(
                f"puts queues under {path}, which is not marked as a parent", "Give it parent: true"
            )
        if queue.parent and not chain:
            return InputError(f"places applications in {path}, which is a parent", "Name a leaf queue")
        return None
    # No configured path is longer than this, and each step up copies the text.
    above = next((above for above in lineage(path[:4096]) if above in queues), "")
    if above and not (queues[above].parent or queues[above].queues):
        return InputError(f"{show_value(path)} would be under the leaf {above}", f"Give {above} parent: true")
    if not rule.create:
        return InputError(
            f"there is no queue {show_value(path)}", "Add the queue, or give the rule create: true"
        )
    return None


def _full_path_with_parent(value: str) -> InputError:
    return InputError(f"{show_value(value)} is a full path, yet has a parent rule", "Remove one of the two")


def load_rule(rule: RuleSpec, warn: Report) -> PlacementRule:
    if rule.name.lower() not in tuple(RuleKind):
        raise _no_such_rule(rule)
    kind, value = RuleKind(rule.name.lower()), rule.value.lower()
    with at(warn, field="value") as note:
        _check_value(kind, value, rule, note)
    with at(warn, field="parent") as note:
        parent = load_rule(rule.parent, note) if rule.parent else None
    with at(warn, field="filter") as note:
        return PlacementRule(kind, rule.create, value, parent, _load_filter(rule.filter, note))


def _check_value(kind: RuleKind, value: str, rule: RuleSpec, warn: Report) -> None:
    if kind is RuleKind.TAG and value not in _TAGS:
        if not value:
            raise InputError("is missing", f"Name the tag: {one_of(_TAGS)}")
        warn(InputError(f"no application has the tag {show_value(value)}", f"Use {one_of(_TAGS)}"))
    if kind is RuleKind.FIXED:
        if not value:
            raise InputError("is missing", "Name the queue")
        if not all(QUEUE_NAME.fullmatch(part) for part in value.split(".")):
            raise InputError(
                f"{show_value(value)} is not a queue's path", f"{QUEUE_NAME_REMEDY} between dots"
            )
        if value.partition(".")[0] == ROOT and rule.parent:
            raise _full_path_with_parent(value)


def _load_filter(spec: FilterSpec, warn: Report) -> Filter:
    deny = spec.type.lower() == "deny"
    if deny and spec.type != "deny":
        warn(only_here(f"YuniKorn would take {show_value(spec.type)} for allow").within(field="type"))
    users, groups = _names(USERS, spec.users, warn), _names(GROUPS, spec.groups, warn)
    user_pattern, group_pattern = _pattern(spec.users), _pattern(spec.groups)
    return Filter(
        deny=deny,
        users=users,
        groups=groups,
        user_pattern=user_pattern,
        group_pattern=group_pattern,
        names_nobody=bool(spec.users or spec.groups)
        and not (users or groups or user_pattern or group_pattern),
    )


def _names(names: Names, entries: tuple[str, ...], warn: Report) -> frozenset[str]:
    if len(entries) == 1:  # Guaranteed by validation.
        return frozenset(() if _pattern(entries) else entries)
    return names.sift(entries, lambda note: warn(note.within(field=f"{names.noun}s")))
