"""Pod affinity and topology spread: the terms that depend on a pod's own namespace and labels."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from tonnage.kube.decode.fields import at, each
from tonnage.kube.decode.selectors import canonical, label_selector
from tonnage.kube.wire import pods as wire
from tonnage.model.pods import AffinityTerm, PodQuery, Spread
from tonnage.model.selectors import Operator, Requirement, Selector

Terms = tuple[AffinityTerm, ...]


class Viewpoint(Struct, frozen=True):
    """The pod whose terms are being read."""

    namespace: str
    labels: Mapping[str, str]

    def affinity(self, affinity: wire.PodAffinity) -> tuple[Terms, Terms]:
        """Returns the required terms and the preferred ones."""
        return (
            each(wire.REQUIRED, self._term, affinity.required),
            each(wire.PREFERRED, self._preferred_term, affinity.preferred),
        )

    def spread(self, constraints: tuple[wire.Spread, ...]) -> tuple[tuple[Spread, ...], tuple[Spread, ...]]:
        """Returns the required constraints and the preferred ones."""
        required: list[Spread] = []
        preferred: list[Spread] = []
        for constraint, spread in zip(constraints, each("", self._spread, constraints), strict=True):
            (required if constraint.when_unsatisfiable == "DoNotSchedule" else preferred).append(spread)
        return tuple(required), tuple(preferred)

    def _term(self, term: wire.AffinityTerm) -> AffinityTerm:
        selector = at("labelSelector", label_selector, term.label_selector)
        selector = self._narrow(selector, term.match_label_keys, Operator.IN)
        selector = self._narrow(selector, term.mismatch_label_keys, Operator.NOT_IN)
        by_label = at("namespaceSelector", label_selector, term.namespace_selector)
        by_name = term.namespaces if term.namespaces or by_label is not None else (self.namespace,)
        return AffinityTerm(PodQuery(selector, tuple(sorted(set(by_name))), by_label), term.topology_key)

    def _preferred_term(self, preferred: wire.PreferredPods) -> AffinityTerm:
        return replace(
            at("podAffinityTerm", self._term, preferred.pod_affinity_term), weight=preferred.weight
        )

    def _spread(self, constraint: wire.Spread) -> Spread:
        selector = at("labelSelector", label_selector, constraint.label_selector)
        selector = self._narrow(selector, constraint.match_label_keys, Operator.IN)
        return Spread(
            # Here, unlike in affinity, kube-scheduler counts no pod under an empty selector.
            PodQuery(selector or None, (self.namespace,)),
            constraint.topology_key,
            constraint.max_skew,
            constraint.min_domains,
            honor_node_affinity=constraint.node_affinity_policy == "Honor",
            honor_taints=constraint.node_taints_policy == "Honor",
        )

    def _narrow(
        self, selector: Selector | None, keys: tuple[str, ...], operator: Operator
    ) -> Selector | None:
        if selector is None or not keys:
            return selector
        # The API server folds the keys in once, and its value stands if the label changes afterwards.
        folded = {need.key for need in selector if need.operator is operator and len(need.values) == 1}
        wanted = self.labels.keys() & keys
        added = [Requirement(key, operator, (self.labels[key],)) for key in wanted - folded]
        return canonical((*selector, *added))


def label_keys(spec: wire.PodSpec) -> set[str]:
    """Returns the labels of a pod that its decoded spec depends on."""
    keys = {key for constraint in spec.topology_spread_constraints for key in constraint.match_label_keys}
    for affinity in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
        for term in (*affinity.required, *(preferred.pod_affinity_term for preferred in affinity.preferred)):
            keys.update(term.match_label_keys, term.mismatch_label_keys)
    return keys
