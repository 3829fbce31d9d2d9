import random

import pytest

from tonnage.control.runtime.timeline import MOST_POINTS, Point, Timeline


def test_a_span_holds_the_mean_over_its_time():
    timeline = Timeline(100)
    timeline.extend(101, Point(10, 5, 0))
    timeline.extend(99, Point(1000))  # The clock was set back.
    timeline.extend(107, Point(0, 10, 5))
    assert timeline.series().points == (Point(2, 9, 4), Point(0, 10, 5))


def test_a_year_fits_and_keeps_its_total():
    timeline, rng, area = Timeline(0), random.Random(1), 0
    while timeline.end < 365 * 86400:
        seconds, price = rng.expovariate(1 / 20_000), rng.uniform(0, 50)
        timeline.extend(timeline.end + seconds, Point(price))
        area += seconds * price
    series = timeline.series()
    assert MOST_POINTS / 2 < len(series.points) <= MOST_POINTS
    lengths = [min(series.step, series.end - index * series.step) for index in range(len(series.points))]
    total = sum(point.usd_per_hour * length for point, length in zip(series.points, lengths, strict=True))
    assert total == pytest.approx(area, rel=1e-5)


def test_with_a_window_the_oldest_spans_go():
    timeline = Timeline(0, seconds=86400)
    timeline.extend(86400, Point(9))
    timeline.extend(5 * 86400, Point(1))
    series = timeline.series()
    assert set(series.points) == {Point(1)}
    assert 86400 <= series.end - series.start < 2 * 86400
