"""Budget schedules mean what they mean to Karpenter, in the planner and in the checkers alike."""

import random
from datetime import UTC, datetime

import pytest

from tonnage.model.cron import active_until, checked_schedule
from tonnage.model.errors import InputError
from tonnage.sim.checkers.schedules import is_open

HOUR = 3600
NOON = datetime(2026, 6, 1, 12, tzinfo=UTC).timestamp()  # A Monday.


@pytest.mark.parametrize(
    ("schedule", "hours", "holds"),
    [
        ("0 9 */2 * 3", 8, True),  # A step is no star, so either day will do.
        ("0 9 2 * */5", 8, False),
        ("0 9 */1 * 3", 8, False),
        ("0 9 *,5 * 3", 8, False),
        ("0 9 ? JUN Mon-fri", 8, True),
        ("0 9 15 * mon", 8, True),
        ("0 3/4 * * *", 2, True),
        ("0 9 * * *", 3, False),
        ("0 12 * * *", 1, True),
        ("+0 9,,10 * * *", 3, True),
        ("@monthly", 13, True),
        ("@weekly", 13, False),
        ("@every 1h", 1, True),
        ("@every 90m", 1, False),
        ("0 0 29 2 *", 1, False),
        ("0 0 30 2 *", 1, True),  # It never fires.
    ],
)
def test_when_a_schedule_holds(schedule, hours, holds):
    given = checked_schedule(schedule), hours * HOUR, NOON
    assert (active_until(*given) is not None, is_open(*given)) == (holds, holds)


@pytest.mark.parametrize(
    ("schedule", "why"),
    [
        ("0 9 * * 7", "bad day of the week"),
        ("0 9 * * fri-mon", "bad day of the week"),
        ("0 9 * * 1#2", "bad day of the week"),
        ("0 9 L * *", "bad day of the month"),
        ("*/0 9 * * *", "bad minute"),
        ("1/2/3 9 * * *", "bad minute"),
        ("0 1-2-3 * * *", "bad hour"),
        ("CRON_TZ=Europe/Oslo 0 9 * * *", "time zone"),
        ("@reboot", "no such macro"),
        ("@every day", "needs a duration"),
        ("", "0 fields"),
    ],
)
def test_what_karpenter_refuses_is_refused(schedule, why):
    with pytest.raises(InputError, match=why):
        checked_schedule(schedule)


def test_the_checkers_agree_on_random_schedules():
    rng = random.Random(0)

    def field(least, most):
        low, high = sorted(rng.choices(range(least, most + 1), k=2))
        step = rng.randint(1, 4)
        forms = ["*", "?", f"*/{step}", f"{low}", f"{low}/{step}", f"{low}-{high}", f"{low}-{high}/{step}"]
        return ",".join(rng.sample(forms, rng.randint(1, 2)))

    for _ in range(300):
        schedule = " ".join(field(*each) for each in ((0, 59), (0, 23), (1, 31), (1, 12), (0, 6)))
        given = schedule, rng.choice((60, HOUR, 5 * HOUR)), NOON + rng.randrange(10**6) * 30
        assert (active_until(*given) is not None) == is_open(*given), given
