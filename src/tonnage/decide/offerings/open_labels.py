"""Labels that a pool leaves open, such as `team In [a, b]`, and the values worth buying a node with.

Each combination becomes offers of its own, so that the fit only ever sees concrete nodes.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from tonnage.decide.fit.ties import rules_of
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import NODE_CLASS, NODE_POOL, Labels
from tonnage.model.market import Market
from tonnage.model.pods import PodSpec
from tonnage.model.pools import NodePool
from tonnage.model.selectors import Operator, Requirement, Selector, equal_to, matches

# Beyond this many, only the combinations that some pod asks for are offered, not those that two could share.
_MOST_COMBINATIONS = 64
_COMPARISONS = (Operator.GT, Operator.LT, Operator.GTE, Operator.LTE)


def label_variants(pool: NodePool, market: Market, specs: Sequence[PodSpec]) -> tuple[Labels, ...]:
    """Returns the label sets worth buying, the default first. Empty if the requirements conflict."""
    rules: dict[str, list[Requirement]] = {}
    for requirement in (*market.choices, *pool.requirements):
        rules.setdefault(requirement.key, []).append(requirement)
    fixed = market.fixed_keys
    rules = {
        key: rule for key, rule in rules.items() if key not in (*fixed, *pool.labels, NODE_POOL, NODE_CLASS)
    }
    terms = list(dict.fromkeys(_terms(specs, set(rules))))
    spread_keys = {rule.topology_key for spec in specs for rule in rules_of(spec, preferences=True)}
    values = {}
    for key, rule in sorted(rules.items()):
        asked = [requirement for term in terms for requirement in term if requirement.key == key]
        values[key] = _values(rule, asked, is_topology=key in spread_keys)
    if math.prod(map(len, values.values())) <= _MOST_COMBINATIONS:
        choices = list(itertools.product(*values.values()))
    else:
        choices = [choice for term in [(), *terms] for choice in _satisfying(term, values, spread_keys)]
    variants = ({k: v for k, v in zip(values, choice, strict=True) if v is not None} for choice in choices)
    return tuple(dict.fromkeys(map(FrozenMap, variants)))


def _terms(specs: Iterable[PodSpec], keys: set[str]) -> Iterator[Selector]:
    for spec in specs:
        selector = equal_to(spec.node_selector)
        for term in (*(spec.node_affinity or ((),)), *(wish.selector for wish in spec.preferred_nodes)):
            if relevant := tuple(requirement for requirement in selector + term if requirement.key in keys):
                yield relevant


def _values(rule: list[Requirement], asked: list[Requirement], *, is_topology: bool) -> list[str | None]:
    """One admissible value for each way in which pods can tell values apart."""
    candidates: list[str | None] = [None]
    for requirement in rule + asked:
        if requirement.operator in _COMPARISONS and requirement.values[0].lstrip("-").isdecimal():
            candidates += [str(int(requirement.values[0]) + step) for step in (0, 1, -1)]
        elif requirement.operator is Operator.IN:
            candidates += requirement.values
        if requirement is rule[-1]:
            candidates.append("any")
    distinct: dict[object, str | None] = {}
    for value in candidates:
        if all(requirement.allows(value) for requirement in rule):
            distinct.setdefault(value if is_topology else tuple(need.allows(value) for need in asked), value)
    return list(distinct.values())


def _satisfying(
    term: Selector, values: dict[str, list[str | None]], spread_keys: set[str]
) -> Iterator[tuple[str | None, ...]]:
    options = []
    for key, admissible in values.items():
        needs = [need for need in term if need.key == key]
        suiting = [value for value in admissible if matches(needs, {} if value is None else {key: value})]
        options.append(suiting if key in spread_keys else suiting[:1])
    return itertools.islice(itertools.product(*options), _MOST_COMBINATIONS)
