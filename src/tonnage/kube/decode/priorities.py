"""The ConfigMap of Cluster Autoscaler's priority expander."""

import re
from collections.abc import Mapping

from tonnage.kube.yunikorn.names import check_pattern
from tonnage.kube.yunikorn.syntax import Node, read_tree
from tonnage.model.errors import InputError
from tonnage.model.groups import GroupPriorities
from tonnage.model.wording import show_value

PRIORITY_MAP = "cluster-autoscaler-priority-expander"

_KEY = "priorities"
_FORM = 'Give each priority a list of patterns, as in {50: [".*spot.*"], 10: [".*"]}'


def group_priorities(data: Mapping[str, object]) -> GroupPriorities:
    """Reads the priorities from the ConfigMap's `data`. Never raises: invalid ones have a `fault`."""
    try:
        return GroupPriorities(tuple(sorted(_levels(data.get(_KEY)).items(), reverse=True)))
    except InputError as error:
        return GroupPriorities(fault=str(error.within(field=f"data.{_KEY}")))


def _levels(text: object) -> dict[int, tuple[str, ...]]:
    if not isinstance(text, str):
        raise InputError("is missing" if text is None else "must be text", "Write `priorities: |` and indent")
    try:
        root, _ = read_tree(text.encode(errors="surrogatepass"))  # There `no` and `1.10` stay text.
    except InputError as error:
        raise InputError(" at ".join(filter(None, (error.problem, error.obj))), _FORM) from None
    if root is None or not isinstance(root.value, dict) or not root.value:
        raise InputError("holds no priorities", _FORM)
    levels: dict[int, tuple[str, ...]] = {}
    for key, listed in root.value.items():
        if not re.fullmatch(r"[-+]?[0-9]{1,18}", key):
            raise InputError(f"{show_value(key)} is not a whole number", _FORM)
        if int(key) in levels:
            raise InputError("is given twice", "Join the two lists", field=key)
        try:
            levels[int(key)] = _patterns(listed)
        except InputError as error:
            raise error.within(field=key) from None
    return levels


def _patterns(listed: Node) -> tuple[str, ...]:
    if listed.value == "":
        return ()
    if not isinstance(listed.value, list) or any(not isinstance(each.value, str) for each in listed.value):
        raise InputError("is not a list of patterns", _FORM)
    # Here the empty pattern matches every name, whereas in the model it matches none.
    patterns = tuple(str(node.value) or ".*" for node in listed.value)
    for pattern in patterns:
        check_pattern(pattern)
    return patterns
