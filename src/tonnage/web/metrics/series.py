"""Builds gauges, and keeps the number of series bounded whatever the cluster holds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from tonnage.model.resources import CPU, EPHEMERAL_STORAGE, GPUS, MEMORY, NODES, PODS

OTHER = "(other)"  # No pool, group or queue can have this name.
MOST_POOLS, MOST_QUEUES, MOST_RESOURCES = 100, 250, 16
USUAL_RESOURCES = (CPU, MEMORY, PODS, EPHEMERAL_STORAGE, *GPUS, NODES)
_LONGEST_VALUE = 256
_LARGEST = 1e300  # A pool's limit may be beyond any float.

Row = tuple[Sequence[str], float]


class LabelCap:
    """Caps a label's values: the first few keep their names, and the rest share one."""

    def __init__(self, most: int, first: Iterable[str] = ()) -> None:
        self._most, self._names = most, set[str]()
        for name in first:
            self(name)

    def __call__(self, name: str) -> str:
        if len(self._names) < self._most:
            self._names.add(name)
        return name if name in self._names else OTHER

    def forget(self, name: str) -> None:
        self._names.discard(name)

    def only(self, amounts: Mapping[str, int]) -> Iterator[tuple[str, int]]:
        """Yields the amounts within the cap. The rest are dropped, as resources cannot be added up."""
        return ((name, amount) for name, amount in amounts.items() if self(name) != OTHER)


def gauge(name: str, words: str, labels: Sequence[str], rows: Iterable[Row]) -> Metric:
    """Builds a gauge. Rows with equal labels are added up."""
    sums: dict[tuple[str, ...], float] = {}
    for values, amount in rows:
        key = tuple(value[:_LONGEST_VALUE] for value in values)
        sums[key] = sums.get(key, 0) + min(amount, _LARGEST)
    family = GaugeMetricFamily(name, words, labels=labels)
    for key, amount in sums.items():
        family.add_metric(key, amount)
    return family


def single(name: str, words: str, amount: float | None) -> Metric:
    """Builds a gauge without labels. An unknown amount has no series."""
    return gauge(name, words, (), [] if amount is None else [((), amount)])


def by(name: str, words: str, label: str, amounts: Mapping[str, float]) -> Metric:
    return gauge(name, words, [label], (([value], amount) for value, amount in amounts.items()))
