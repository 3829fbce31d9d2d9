"""Pod affinity, anti-affinity and topology spread: the rules that depend on where other pods are."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from tonnage.decide.fit.asks import Ask
from tonnage.decide.fit.rules import Check, all_pass, selection_checks
from tonnage.model.plan import Reason
from tonnage.model.pods import AffinityTerm, PodSpec, Spread
from tonnage.model.taints import untolerated
from tonnage.state.census import Match
from tonnage.state.fleet import Fleet, Stage
from tonnage.state.table import Ints, Mask


class Lens(Struct, frozen=True):
    """Which nodes and pods count. By default: those that exist, are coming, or are in the draft plan."""

    present_only: bool = False  # Only Node objects and bound pods, which is all that kube-scheduler sees.
    templates: tuple[int, ...] = ()  # Rows whose domains count because a node could be bought there.

    def nodes(self, fleet: Fleet) -> Mask:
        mask: Mask = fleet.stage <= (Stage.STARTING if self.present_only else Stage.PLANNED).value
        if self.templates:
            mask[list(self.templates)] = True
        return mask


NOW = Lens(present_only=True)
PLANNED = Lens()


class Repelled(Struct, frozen=True):
    """Another pod's anti-affinity term that finds the pod being placed."""

    term: AffinityTerm


class Skew(Struct, frozen=True):
    """One spread constraint as it stands, by the codes of the topology key's column."""

    counts: Ints
    domains: Mask  # Those that take part.
    floor: int
    excess: Ints  # By row: how far beyond maxSkew the pod would take its domain.


def topology_checks(ask: Ask, fleet: Fleet, lens: Lens) -> Iterator[Check]:
    spec = ask.spec
    for term, passed in zip(spec.affinity, _affinity(ask, fleet, lens), strict=True):
        yield Check(Reason.POD_AFFINITY, term, passed)
    for term in spec.anti_affinity:
        found = in_domain(fleet, Match((term.pods,)), term.topology_key, lens)
        yield Check(Reason.POD_ANTI_AFFINITY, term, found == 0)
    for term in fleet.census.terms_against(ask.pod):
        if not term.weight:
            yield Check(
                Reason.POD_ANTI_AFFINITY, Repelled(term), in_domain(fleet, term, term.topology_key, lens) == 0
            )
    for spread in spec.spread:
        has_key = fleet.table.column(spread.topology_key).codes > 0
        yield Check(
            Reason.TOPOLOGY_SPREAD,
            spread,
            has_key & (skew(ask, spread, spec.spread, fleet, lens).excess == 0),
        )


def counts_for(spec: PodSpec) -> Iterator[Match | AffinityTerm]:
    """The counts that placing such pods will read."""
    for term in spec.anti_affinity + spec.preferred_anti_affinity:
        yield from (term, Match((term.pods,)))
    for spread in spec.spread + spec.preferred_spread:
        yield Match((spread.pods,), skip_terminating=True)
    for term in spec.preferred_affinity:
        yield Match((term.pods,))
    if spec.affinity:
        yield Match(tuple(term.pods for term in spec.affinity))


def in_domain(fleet: Fleet, pods: Match | AffinityTerm, key: str, lens: Lens) -> Ints:
    """By row, how many of the pods share its domain. A node without the key is in no domain."""
    column = fleet.table.column(key)
    rows, counts = fleet.census.count(pods, bound_only=lens.present_only)
    totals = np.zeros(len(column.values), dtype=np.int64)
    np.add.at(totals, column.codes[rows], counts)
    totals[0] = 0
    return totals[column.codes]


def skew(ask: Ask, spread: Spread, siblings: Sequence[Spread], fleet: Fleet, lens: Lens) -> Skew:
    table, tolerations = fleet.table, ask.spec.tolerations
    counted = lens.nodes(fleet)
    for sibling in siblings:  # A node that lacks any of the pod's keys counts for none of them.
        counted &= table.column(sibling.topology_key).codes > 0
    if spread.honor_node_affinity:
        counted = all_pass(selection_checks(ask.spec, table), counted)
    if spread.honor_taints:
        counted &= table.tolerated(tolerations)
        for row, taints in fleet.passing_taints.items() if lens.present_only else ():
            counted[row] &= not untolerated(taints, tolerations)
    column = table.column(spread.topology_key)
    domains = np.zeros(len(column.values), dtype=np.bool_)
    domains[column.codes[counted]] = True
    counts = np.zeros(len(column.values), dtype=np.int64)
    if spread.pods.selector:  # kube-scheduler counts no pod for an empty selector.
        rows, on_rows = fleet.census.count(
            Match((spread.pods,), skip_terminating=True), bound_only=lens.present_only
        )
        np.add.at(counts, column.codes[rows], on_rows * counted[rows])
    floor = int(counts[domains].min()) if np.count_nonzero(domains) >= spread.min_domains else 0
    itself = fleet.census.finds(spread.pods, ask.pod)
    excess = np.maximum(counts + (itself - floor - spread.max_skew), 0)
    return Skew(counts, domains, floor, excess[column.codes])


def _affinity(ask: Ask, fleet: Fleet, lens: Lens) -> list[Mask]:
    terms = ask.spec.affinity
    if not terms:
        return []
    peers = Match(tuple(term.pods for term in terms))  # One pod must satisfy every term.
    near = [in_domain(fleet, peers, term.topology_key, lens) > 0 for term in terms]
    is_first = not any(mask.any() for mask in near) and all(
        fleet.census.finds(t.pods, ask.pod) for t in terms
    )
    return [fleet.table.column(term.topology_key).codes > 0 for term in terms] if is_first else near
