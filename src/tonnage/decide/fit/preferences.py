"""Soft rules, as the weight of the preferences that a pod would miss on each node. They never block."""

import numpy as np

from tonnage.decide.fit.asks import Ask
from tonnage.decide.fit.topology import Lens, in_domain, skew
from tonnage.model.pods import PodSpec
from tonnage.state.census import Match
from tonnage.state.fleet import Fleet
from tonnage.state.table import Ints, NodeTable

# Soft taints and soft spread have no weight of their own; they count as much as a term can.
_FULL_WEIGHT = 100


def missed_on_node(spec: PodSpec, table: NodeTable) -> Ints:
    missed = _FULL_WEIGHT * (~table.tolerated(spec.tolerations, soft=True)).astype(np.int64)
    for preference in spec.preferred_nodes:
        missed += preference.weight * ~table.meets_all(preference.selector)
    return missed


def missed_among_pods(ask: Ask, fleet: Fleet, lens: Lens) -> Ints:
    """Crowding counts per pod, so that replicas that cannot all be apart still spread evenly."""
    spec = ask.spec
    missed = np.zeros(len(fleet.table), dtype=np.int64)
    for term in spec.preferred_affinity:
        near = in_domain(fleet, Match((term.pods,)), term.topology_key, lens) > 0
        if near.any():
            missed += term.weight * ~near
    for term in spec.preferred_anti_affinity:
        missed += term.weight * in_domain(fleet, Match((term.pods,)), term.topology_key, lens)
    for term in fleet.census.terms_against(ask.pod):
        if term.weight:
            missed += term.weight * in_domain(fleet, term, term.topology_key, lens)
    for spread in spec.preferred_spread:
        lacks_key = fleet.table.column(spread.topology_key).codes == 0
        missed += _FULL_WEIGHT * (skew(ask, spread, (spread,), fleet, lens).excess + lacks_key)
    return missed
