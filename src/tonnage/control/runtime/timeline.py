"""A few quantities over time, in bounded memory."""

from math import inf

from msgspec import Struct

MOST_POINTS = 720
_FIRST_STEP = 5.0


class Point(Struct, frozen=True, array_like=True):
    usd_per_hour: float = 0
    nodes: float = 0
    waiting: float = 0  # Pods.


class Series(Struct, frozen=True):
    """Averages over equal spans from `start`. The last span may be cut short by `end`."""

    start: float
    step: float
    end: float
    points: tuple[Point, ...]


class Timeline:
    """Averages points over spans, which double in length whenever there are too many. Areas stay exact."""

    def __init__(self, start: float, *, seconds: float = inf) -> None:
        """The oldest spans are dropped once the rest cover `seconds`."""
        self._start = self.end = start
        self._step, self._seconds = _FIRST_STEP, seconds
        self._areas: list[tuple[float, float, float]] = []

    def extend(self, until: float, point: Point) -> None:
        """Records that `point` has held from the last call to `until`."""
        while self.end < until:
            if self.end >= self._edge:
                self._open_span()
            reached = min(until, self._edge)
            seconds, (usd, nodes, waiting) = reached - self.end, self._areas[-1]
            self._areas[-1] = (
                usd + point.usd_per_hour * seconds,
                nodes + point.nodes * seconds,
                waiting + point.waiting * seconds,
            )
            self.end = reached

    def series(self) -> Series:
        begins = (self._start + index * self._step for index in range(len(self._areas)))
        lengths = (min(self._step, self.end - begin) for begin in begins)
        means = (
            Point(round(usd / length, 4), round(nodes / length, 2), round(waiting / length, 2))
            for (usd, nodes, waiting), length in zip(self._areas, lengths, strict=True)
        )
        return Series(self._start, self._step, self.end, tuple(means))

    @property
    def _edge(self) -> float:
        return self._start + len(self._areas) * self._step

    def _open_span(self) -> None:
        if len(self._areas) == MOST_POINTS and MOST_POINTS * self._step < self._seconds:
            pairs = zip(self._areas[::2], self._areas[1::2], strict=True)
            self._areas = [(a[0] + b[0], a[1] + b[1], a[2] + b[2]) for a, b in pairs]
            self._step *= 2
        elif len(self._areas) == MOST_POINTS:
            del self._areas[0]
            self._start += self._step
        self._areas.append((0, 0, 0))
