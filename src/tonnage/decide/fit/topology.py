"""Pod affinity, anti-affinity and topology spread: the rules that depend on where other pods are."""

from collections.abc import Hashable, Iterator, Sequence

from msgspec import Struct, structs

from tonnage.decide.fit.asks import Ask
from tonnage.decide.fit.domains import Domains, Limit, Totals
from tonnage.decide.fit.rules import Check, all_pass, selection_checks
from tonnage.model.plan import Reason
from tonnage.model.pods import AffinityTerm, PodSpec, Spread
from tonnage.model.taints import untolerated
from tonnage.state.census import Match
from tonnage.state.fleet import Fleet, Stage
from tonnage.state.table import Mask


class Lens(Struct, frozen=True, cache_hash=True):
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


class Topology:
    """States each rule as a `Limit`, which can be read for one row or for all."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self._version = fleet.table.version
        self._domains: dict[Hashable, Domains] = {}
        self._totals: dict[Hashable, Totals] = {}

    def checks(self, ask: Ask, lens: Lens) -> Iterator[Check]:
        return (Check(limit.reason, limit.clause, limit.excess() == 0) for limit in self.limits(ask, lens))

    def limits(self, ask: Ask, lens: Lens) -> list[Limit]:
        """The hard rules."""
        return [*self.attractions(ask, lens), *self.repulsions(ask, lens), *self.spreads(ask, lens)]

    def attractions(self, ask: Ask, lens: Lens) -> list[Limit]:
        if not (terms := ask.spec.affinity):
            return []
        peers = Match(tuple(term.pods for term in terms))  # One pod must satisfy every term.
        limits = [self.near(term, peers, lens) for term in terms]
        finds = self.fleet.census.finds
        is_first = not any(limit.totals for limit in limits) and all(finds(t.pods, ask.pod) for t in terms)
        return [structs.replace(limit, least=0, needs_key=True) for limit in limits] if is_first else limits

    def repulsions(self, ask: Ask, lens: Lens) -> list[Limit]:
        limits = [self.apart(term, lens) for term in ask.spec.anti_affinity]
        for term in self.fleet.census.terms_against(ask.pod):
            if not term.weight:
                limits.append(self.repelled(term, lens))
        return limits

    def spreads(self, ask: Ask, lens: Lens) -> list[Limit]:
        spreads = ask.spec.spread
        return [self.spread(ask, spread, spreads, lens) for spread in spreads]

    def near(self, term: AffinityTerm, peers: Match, lens: Lens) -> Limit:
        key = term.topology_key
        return Limit(Reason.POD_AFFINITY, term, key, *self._count(peers, key, lens), 1, weight=term.weight)

    def apart(self, term: AffinityTerm, lens: Lens) -> Limit:
        key = term.topology_key
        counted = self._count(Match((term.pods,)), key, lens)
        return Limit(Reason.POD_ANTI_AFFINITY, term, key, *counted, most=0, weight=term.weight)

    def repelled(self, term: AffinityTerm, lens: Lens) -> Limit:
        """Keeps a pod from those that carry the term."""
        key = term.topology_key
        counted = self._count(term, key, lens)
        return Limit(Reason.POD_ANTI_AFFINITY, Repelled(term), key, *counted, most=0, weight=term.weight)

    def spread(self, ask: Ask, spread: Spread, siblings: Sequence[Spread], lens: Lens) -> Limit:
        spec, key = ask.spec, spread.topology_key
        view = (
            key,
            lens,
            len(siblings) > 1 and tuple(sibling.topology_key for sibling in siblings),
            spread.honor_node_affinity and (spec.node_selector, spec.node_affinity),
            spread.honor_taints and spec.tolerations,
        )
        if (domains := self._known(view)) is None:
            rows = self._spread_over(spec, spread, siblings, lens)
            domains = self._domains[view] = Domains.of(self.fleet.table.column(key), rows)
        totals: dict[int, int] = {}
        if spread.pods.selector:  # kube-scheduler counts no pod for an empty selector.
            totals = self._read(Match((spread.pods,), skip_terminating=True), view, domains, lens)
        itself = self.fleet.census.finds(spread.pods, ask.pod)
        most = spread_floor(spread, domains, totals) + spread.max_skew - itself
        return Limit(Reason.TOPOLOGY_SPREAD, spread, key, domains, totals, most=most, needs_key=True)

    def _spread_over(self, spec: PodSpec, spread: Spread, siblings: Sequence[Spread], lens: Lens) -> Mask:
        fleet, table = self.fleet, self.fleet.table
        rows = lens.nodes(fleet)
        for sibling in siblings:  # A node that lacks any of the pod's keys counts for none of them.
            rows &= table.column(sibling.topology_key).codes > 0
        if spread.honor_node_affinity:
            rows = all_pass(selection_checks(spec, table), rows)
        if spread.honor_taints:
            rows &= table.tolerated(spec.tolerations)
            for row, taints in fleet.passing_taints.items() if lens.present_only else ():
                rows[row] &= not untolerated(taints, spec.tolerations)
        return rows

    def _count(self, pods: Match | AffinityTerm, key: str, lens: Lens) -> tuple[Domains, dict[int, int]]:
        if (domains := self._known(key)) is None:
            table = self.fleet.table
            domains = self._domains[key] = Domains.of(table.column(key), table.alive)
        return domains, self._read(pods, key, domains, lens)

    def _known(self, view: Hashable) -> Domains | None:
        if self._version != self.fleet.table.version:
            self._version, self._domains = self.fleet.table.version, {}
        return self._domains.get(view)

    def _read(
        self, pods: Match | AffinityTerm, view: Hashable, domains: Domains, lens: Lens
    ) -> dict[int, int]:
        if (totals := self._totals.get(name := (pods, view, lens.present_only))) is None:
            totals = self._totals[name] = Totals(bound_only=lens.present_only)
        return totals.read(self.fleet.census.counts(pods), domains)


def spread_floor(spread: Spread, domains: Domains, totals: dict[int, int]) -> int:
    """The count that skew is measured from: the emptiest domain's, or zero with too few domains."""
    return min(totals.values(), default=0) if len(totals) == domains.number >= spread.min_domains else 0
