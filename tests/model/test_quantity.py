import pytest

from tonnage.model.duration import parse_duration
from tonnage.model.errors import InputError
from tonnage.model.quantity import parse_milli, parse_resources

MILLI = {
    "100m": 100,
    "0.1": 100,
    0.1: 100,
    1.1: 1100,
    2: 2000,
    ".5": 500,
    "5.": 5000,
    "+1": 1000,
    "-0": 0,
    "1n": 1,
    "1500u": 2,
    "1k": 10**6,
    "1.5Gi": 1536 * 2**20 * 1000,
    "129e6": 129 * 10**9,
    "1E3": 10**6,
    "1e-3": 1,
    "1E": 10**21,
    "1Ei": 2**60 * 1000,
    "9007199254740993": 9007199254740993000,
}


@pytest.mark.parametrize(("quantity", "milli"), MILLI.items())
def test_quantities_are_exact(quantity, milli):
    assert parse_milli(quantity) == milli


@pytest.mark.parametrize(
    ("quantity", "words"),
    [
        ("", "not a quantity"),
        ("2GB", "Write 2Gi"),
        ("512mi", "Write 512Mi"),
        ("1,5", "not a quantity"),
        ("\N{ARABIC-INDIC DIGIT ONE}", "not a quantity"),
        ("9" * 5000, "not a quantity"),
        (float("nan"), "not a quantity"),
        ("-1", "negative"),
        ("1e999999999", "out of range"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_bad_quantity_is_refused_with_a_remedy(quantity, words):
    with pytest.raises(InputError, match=words):
        parse_milli(quantity)


def test_only_cpu_keeps_its_thousandths():
    assert parse_resources({"cpu": "1500m", "memory": "1500m"}, "") == {"cpu": 1500, "memory": 2}


@pytest.mark.parametrize(
    ("text", "seconds"), {"0": 0, "1h30m": 5400, "1.5h": 5400, "250ms": 0.25, "-2m": -120}.items()
)
def test_durations_are_read_as_go_reads_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "1d", "h", "9999999h"])
def test_a_bad_duration_is_refused(text):
    with pytest.raises(InputError):
        parse_duration(text)
