import pytest

from tonnage.state.avoidance import MOST_OF_A_KIND, Avoid, Avoidance, Backoff
from tonnage.state.view import View

SERIES = {
    "a fixed wait": (Backoff(10), [0, 5, 100], [10, 10, 10]),
    "doubles up to the longest": (Backoff(10, 35), [0, 100, 200, 300], [10, 20, 35, 35]),
    "starts anew after a quiet time": (Backoff(10, 80, reset_after=50), [0, 49, 99], [10, 20, 10]),
    "tolerates the first failures": (Backoff(10, tolerated=2), [0, 100, 200, 300], [0, 0, 10, 10]),
}


@pytest.mark.parametrize(("backoff", "failed_at", "waits"), SERIES.values(), ids=list(SERIES))
def test_the_wait_after_each_failure(backoff, failed_at, waits):
    avoided = Avoidance()
    assert [avoided.add(Avoid.NODE, "a", now, backoff).until - now for now in failed_at] == waits


def test_any_number_of_failures_has_a_wait():
    assert Backoff(1, 60).seconds(10**6) == 60


def test_a_thing_is_avoided_until_its_time_is_up_and_only_under_its_kind():
    avoided = Avoidance()
    entry = avoided.add(Avoid.NODE, "a", 0, Backoff(10), "Undone", "a pod arrived")
    avoided.add(Avoid.BUFFER, "b", 0, Backoff(5))
    assert avoided.get(Avoid.NODE, "a", 9) == entry
    assert avoided.active(Avoid.NODE, 9) == {"a": entry}
    assert avoided.get(Avoid.UNMOVABLE, "a", 9) is avoided.get(Avoid.NODE, "a", 10) is None
    assert [avoided.next_change(now) for now in (0, 5, 10)] == [5, 10, None]
    assert avoided.next_change(0, Avoid.NODE) == 10


def test_forgetting_ends_the_series():
    avoided = Avoidance()
    avoided.add(Avoid.NODE, "a", 0, Backoff(10, 80))
    avoided.forget(Avoid.NODE, "a")
    assert avoided.get(Avoid.NODE, "a", 1) is None
    assert avoided.add(Avoid.NODE, "a", 1, Backoff(10, 80)).failures == 1


def test_entries_that_have_ended_are_dropped():
    avoided = Avoidance()
    for now in range(100):
        avoided.add(Avoid.NODE, now, now, Backoff(3))
    assert avoided.keys(Avoid.NODE) == [97, 98, 99]


def test_the_oldest_entry_makes_way_when_a_kind_is_full():
    avoided = Avoidance()
    for key in range(MOST_OF_A_KIND + 1):
        avoided.add(Avoid.NODE, key, 0, Backoff(3))
    assert avoided.keys(Avoid.NODE) == list(range(1, MOST_OF_A_KIND + 1))


def test_later_failures_do_not_reach_a_snapshot():
    view = View()
    view.avoided.add(Avoid.NODE, "a", 0, Backoff(10))
    snapshot = view.snapshot()
    view.avoided.add(Avoid.NODE, "b", 0, Backoff(10))
    assert list(snapshot.avoided.active(Avoid.NODE, 0)) == ["a"]
