"""Which pods of one batch constrain each other."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property

from tonnage.decide.fit.asks import Ask
from tonnage.model.labels import HOSTNAME
from tonnage.model.pods import AffinityTerm, PodQuery, PodSpec, Spread
from tonnage.state.census import Census, QueryIndex

Rule = AffinityTerm | Spread


def rules_of(spec: PodSpec, *, preferences: bool) -> tuple[Rule, ...]:
    hard: tuple[Rule, ...] = (*spec.affinity, *spec.anti_affinity, *spec.spread)
    if not preferences:
        return hard
    return (*hard, *spec.preferred_affinity, *spec.preferred_anti_affinity, *spec.preferred_spread)


def separations(spec: PodSpec, *, preferences: bool) -> list[Rule]:
    """The pod's rules that keep pods off one host."""
    rules: list[Rule] = [*spec.anti_affinity, *spec.spread]
    if preferences:
        rules += [*spec.preferred_anti_affinity, *spec.preferred_spread]
    on_hosts = (rule for rule in rules if rule.topology_key == HOSTNAME)
    return [rule for rule in on_hosts if isinstance(rule, AffinityTerm) or rule.pods.selector]


class Ties:
    def __init__(self, asks: Sequence[Ask], census: Census, *, preferences: bool) -> None:
        self.asks = asks
        self.specs = list(dict.fromkeys(ask.spec for ask in asks))
        self.rules = list(
            dict.fromkeys(r for spec in self.specs for r in rules_of(spec, preferences=preferences))
        )
        self.found: dict[PodQuery, list[Ask]] = {rule.pods: [] for rule in self.rules}
        self.finders: dict[str, tuple[PodQuery, ...]] = {}  # Pod key -> the batch's queries that find it.
        index: QueryIndex[PodQuery] = QueryIndex()
        for query in self.found:
            index.add(query, query)
        verdicts: dict[object, tuple[PodQuery, ...]] = {}
        for ask in asks:
            pod = ask.pod
            if (finders := verdicts.get((pod.namespace, pod.labels))) is None:
                finders = tuple(query for query in index.candidates(pod.labels) if census.finds(query, pod))
                verdicts[pod.namespace, pod.labels] = finders
            self.finders[ask.key] = finders
            for query in finders:
                self.found[query].append(ask)

    @cached_property
    def sharers(self) -> dict[str, list[Ask]]:
        return sharing_disks(self.asks)

    def likeness(self, ask: Ask) -> Hashable:
        """Equal for pods that the batch's own rules cannot tell apart."""
        return ask.shape, self.finders[ask.key], ask.pod.volume_claims

    def separations(self, *, preferences: bool) -> list[Rule]:
        return list(
            dict.fromkeys(rule for spec in self.specs for rule in separations(spec, preferences=preferences))
        )

    def groups(self, asks: Sequence[Ask]) -> list[list[Ask]]:
        """The asks in order, with those that must end up near each other gathered at their first member."""
        sought = {term.pods for spec in self.specs for term in spec.affinity}
        return connected(asks, lambda ask: self._links(ask, sought))

    def _links(self, ask: Ask, sought: set[PodQuery]) -> Iterator[object]:
        yield from (term.pods for term in ask.spec.affinity if self.found[term.pods])
        yield from (query for query in self.finders[ask.key] if query in sought)
        yield from ask.one_node_claims


def sharing_disks(asks: Sequence[Ask]) -> dict[str, list[Ask]]:
    """By pod that shares a single-node disk with others of these: all that must be on its node."""
    groups = connected([ask for ask in asks if ask.one_node_claims], lambda ask: ask.one_node_claims)
    return {ask.key: group for group in groups if len(group) > 1 for ask in group}


def connected(asks: Sequence[Ask], links: Callable[[Ask], Iterable[object]]) -> list[list[Ask]]:
    """Groups the asks that share a link, directly or through others. Order is kept."""
    leader: dict[object, object] = {}

    def root(member: object) -> object:
        while (parent := leader.setdefault(member, member)) != member:
            leader[member] = leader[parent]
            member = parent
        return member

    for ask in asks:
        for link in links(ask):
            leader[root(ask)] = root(link)
    groups: dict[object, list[Ask]] = {}
    for ask in asks:
        groups.setdefault(root(ask), []).append(ask)
    return list(groups.values())
