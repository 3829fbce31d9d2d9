"""Label and node selectors, in one canonical order so that equal ones compare equal."""

from collections.abc import Iterable

from tonnage.kube.decode.fields import each
from tonnage.kube.wire import meta
from tonnage.model.errors import InputError
from tonnage.model.selectors import NODE_NAME, NodeSelector, Operator, Requirement, Selector, equal_to


def requirement(key: str, operator: str, values: tuple[str, ...]) -> Requirement:
    if operator in ("In", "NotIn"):
        if not values:
            raise InputError(f"{operator} has no values", "List at least one", field="values")
    elif operator in ("Exists", "DoesNotExist"):
        if values:
            raise InputError(f"{operator} takes no values", "Remove them, or use In or NotIn", field="values")
    elif len(values) != 1:
        raise InputError(f"{operator} has {len(values)} values", "Give exactly one", field="values")
    return Requirement(key, Operator(operator), tuple(sorted(set(values))))


def canonical(requirements: Iterable[Requirement]) -> Selector:
    return tuple(sorted(set(requirements), key=lambda need: (need.key, need.operator, need.values)))


def label_selector(selector: meta.LabelSelector | None) -> Selector | None:
    if selector is None:
        return None
    expressions = each("matchExpressions", _on_label, selector.match_expressions)
    return canonical(equal_to(selector.match_labels) + expressions)


def node_term(term: meta.NodeSelectorTerm) -> Selector:
    on_labels = each("matchExpressions", _on_label, term.match_expressions)
    return canonical(on_labels + each("matchFields", _on_name, term.match_fields))


def node_selector(selector: meta.NodeSelector | None) -> NodeSelector | None:
    if selector is None:
        return None
    # An empty term matches no node, whereas the model's empty selector matches all.
    return tuple(term for term in each("nodeSelectorTerms", node_term, selector.node_selector_terms) if term)


def _on_label(expression: meta.LabelRequirement | meta.NodeRequirement) -> Requirement:
    return requirement(expression.key, expression.operator, expression.values)


def _on_name(expression: meta.FieldRequirement) -> Requirement:
    return requirement(NODE_NAME, expression.operator, expression.values)
