"""Labels against selectors, and taints against tolerations."""

import operator
import re
from collections.abc import Mapping

from tonnage.model.nodes import Node
from tonnage.model.pods import PodSpec
from tonnage.model.selectors import NODE_NAME, NodeSelector, Operator, Requirement, Selector
from tonnage.model.taints import CORDONED, NOT_READY, Effect, Taint, Toleration

_COMPARISONS = {
    Operator.GT: operator.gt,
    Operator.LT: operator.lt,
    Operator.GTE: operator.ge,
    Operator.LTE: operator.le,
}


def _is_int64(text: str) -> bool:
    return re.fullmatch(r"[+-]?[0-9]{1,63}", text) is not None and -(2**63) <= int(text) < 2**63


def satisfies(labels: Mapping[str, str], requirement: Requirement) -> bool:
    value = labels.get(requirement.key)
    if value is None:
        return requirement.operator in (Operator.NOT_IN, Operator.DOES_NOT_EXIST)
    if requirement.operator is Operator.IN:
        return value in requirement.values
    if requirement.operator is Operator.NOT_IN:
        return value not in requirement.values
    if compare := _COMPARISONS.get(requirement.operator):
        bound = requirement.values[0]
        return _is_int64(value) and _is_int64(bound) and compare(int(value), int(bound))
    return requirement.operator is Operator.EXISTS


def unmet(labels: Mapping[str, str], selector: Selector) -> list[Requirement]:
    return [requirement for requirement in selector if not satisfies(labels, requirement)]


def node_is_among(node: Node, terms: NodeSelector) -> bool:
    labels = {**node.labels, NODE_NAME: node.name}
    return any(not unmet(labels, term) for term in terms)


def selects_node(spec: PodSpec, node: Node) -> bool:
    if any(node.labels.get(key) != value for key, value in spec.node_selector.items()):
        return False
    return spec.node_affinity is None or node_is_among(node, spec.node_affinity)


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.key and toleration.key != taint.key:
        return False
    if toleration.effect is not None and toleration.effect != taint.effect:
        return False
    if toleration.comparison:
        if not (_is_int64(taint.value) and str(int(taint.value)) == taint.value):
            return False
        bound = Requirement(taint.key, Operator(toleration.comparison), (toleration.value or "",))
        return satisfies({taint.key: taint.value}, bound)
    return toleration.value is None or toleration.value == taint.value


def repelling_taints(spec: PodSpec, node: Node) -> list[Taint]:
    """Returns the untolerated taints, including those derived from a cordon and from readiness."""
    taints = list(node.taints)
    if node.cordoned and CORDONED not in taints:
        taints.append(CORDONED)
    if not node.ready and NOT_READY not in taints:
        taints.append(NOT_READY)
    return [
        taint
        for taint in taints
        if taint.effect is not Effect.PREFER_NO_SCHEDULE
        and not any(_tolerates(toleration, taint) for toleration in spec.tolerations)
    ]


def is_welcome(spec: PodSpec, node: Node) -> bool:
    """Whether the DaemonSet controller would make a pod of this spec for the node."""
    return selects_node(spec, node) and not repelling_taints(spec, node)
