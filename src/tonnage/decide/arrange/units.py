"""What the packer may move freely, and what the greedy pass must settle first."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tonnage.decide.arrange.draft import Draft
from tonnage.decide.arrange.greedy import place_all, place_group
from tonnage.decide.arrange.items import Unit
from tonnage.decide.fit.asks import Ask
from tonnage.decide.fit.ties import connected, rules_of
from tonnage.model.labels import HOSTNAME
from tonnage.model.pods import AffinityTerm, PodSpec


def units_of(greedy: Draft, asks: Sequence[Ask]) -> Iterator[Unit]:
    """Runs the greedy pass for pods that are tied to a domain or to each other, and keeps its choices."""
    shop = greedy.shop
    knots = _Knots(greedy)
    buyable = [ask for ask in asks if shop.choices(ask).buyable.any()]
    yield from (Unit((ask,)) for ask in buyable if not knots.is_tied(ask))
    tied = [ask for ask in asks if knots.is_tied(ask)]
    for group in shop.ties.groups(tied):
        place_group(greedy, group)
    place_all(greedy, greedy.unplaced(tied))
    bundles: dict[int, list[Ask]] = {}
    for ask, row, *_ in greedy.steps:
        if row in greedy.nodes and knots.shares_host(ask):
            bundles.setdefault(row, []).append(ask)
        elif row in greedy.nodes:
            yield Unit((ask,), knots.cells([ask], greedy.nodes[row].cell))
    for row, members in bundles.items():
        for group in knots.split(members):
            yield Unit(tuple(group), knots.cells(group, greedy.nodes[row].cell))


class _Knots:
    """How each pod is tied, beyond what a conflict or a cap can say."""

    def __init__(self, draft: Draft) -> None:
        self.shop = shop = draft.shop
        self.census = draft.fleet.census
        self.keys_by_query: dict[object, set[str]] = {}
        for rule in shop.ties.rules:
            self.keys_by_query.setdefault(rule.pods, set()).add(rule.topology_key)
        terms = [term for spec in shop.ties.specs for term in self._attractions(spec)]
        self.sought_on_hosts = {term.pods for term in terms}
        claims = Counter(claim for ask in shop.ties.asks for claim in ask.one_node_claims)
        self.shared_claims = {
            claim for claim, users in claims.items() if users > 1 or claim in draft.fleet.claims.rows
        }
        self._cells: dict[object, tuple[int, ...]] = {}

    def is_tied(self, ask: Ask) -> bool:
        return bool(self._keys(ask) - {HOSTNAME}) or self._needs_its_cell(ask) or self.shares_host(ask)

    def shares_host(self, ask: Ask) -> bool:
        return bool(self._host_links(ask))

    def split(self, members: list[Ask]) -> list[list[Ask]]:
        """Pods that ended up on one node, in the groups that really must stay together."""
        return connected(members, self._host_links)

    def cells(self, asks: Sequence[Ask], cell: int) -> tuple[int, ...] | None:
        """The cells that are the same as this one to the pods' rules."""
        if any(map(self._needs_its_cell, asks)):
            return (cell,)
        keys = frozenset(key for ask in asks for key in self._keys(ask)) - {HOSTNAME}
        if keys and (keys, cell) not in self._cells:
            rows = [self.shop.fleet.table[row] for row in self.shop.templates]
            alike = [
                n
                for n, row in enumerate(rows)
                if all(row.label(key) == rows[cell].label(key) for key in keys)
            ]
            self._cells[keys, cell] = tuple(alike)
        return self._cells.get((keys, cell))

    def _attractions(self, spec: PodSpec) -> list[AffinityTerm]:
        terms = spec.affinity + (spec.preferred_affinity if self.shop.preferences else ())
        return [term for term in terms if term.topology_key == HOSTNAME]

    def _host_links(self, ask: Ask) -> list[object]:
        links: list[object] = [term.pods for term in self._attractions(ask.spec)]
        links += [query for query in self.shop.ties.finders[ask.key] if query in self.sought_on_hosts]
        return links + [claim for claim in ask.one_node_claims if claim in self.shared_claims]

    def _needs_its_cell(self, ask: Ask) -> bool:
        return bool(ask.open_claims or (self.shop.seen_daemons and self._keys(ask)))

    def _keys(self, ask: Ask) -> set[str]:
        keys = {rule.topology_key for rule in rules_of(ask.spec, preferences=self.shop.preferences)}
        keys.update(key for query in self.shop.ties.finders[ask.key] for key in self.keys_by_query[query])
        return keys | {term.topology_key for term in self.census.terms_against(ask.pod)}
