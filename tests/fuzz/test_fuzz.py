"""Whatever a parser is given, the outcome is a value or a readable InputError, in bounded time.

TONNAGE_FUZZ=100 runs a hundred times as many cases, and -s prints their counts. A failure names its case,
which any run that is long enough repeats.
"""

import io
import os
from collections import Counter

import pytest

from tests.fuzz.case import SAMPLES, Case, Hang, outcome
from tests.fuzz.targets import SIZES, TARGETS
from tonnage.cli.flags.faults import parse_fault
from tonnage.cli.main import main
from tonnage.model.errors import InputError

TIMES = int(os.environ.get("TONNAGE_FUZZ", "1"))


@pytest.mark.long
@pytest.mark.parametrize("name", TARGETS)
def test_spoilt_input(name, tmp_path):
    target, cases = TARGETS[name]
    target(Case(name, 0, tmp_path))
    counts = Counter()
    for number in range(1, cases * TIMES + 1):
        try:
            counts[outcome(target, Case(name, number, tmp_path))] += 1
        except (Exception, Hang) as error:
            raise AssertionError(f"case {number} of {name}") from error
    print(f"\n| {name} | {counts.total():,} | {counts['accepted']:,} | {counts['refused']:,} |")


def spin(case):
    while True:
        pass


def ramble(case):
    raise InputError("", "Guess")


@pytest.mark.parametrize(
    ("target", "caught"), [(spin, Hang), (lambda case: int("x"), ValueError), (ramble, AssertionError)]
)
def test_a_hang_a_traceback_and_an_empty_error_are_caught(target, caught):
    with pytest.raises(caught):
        outcome(target, None, seconds=0.05)


def test_a_long_key_does_not_bury_the_cause():
    said = str(InputError("is negative", "Use zero or more", field=f"limits.{'x' * 100_000}.cpu"))
    assert len(said) < 600
    assert said.startswith("limits.xxx")
    assert said.endswith("x.cpu: is negative. Use zero or more.")


def test_an_endless_fault_is_refused():
    with pytest.raises(InputError, match="longer than 1000 characters"):
        parse_fault("crash:on=" + "[" * 200_000)


def test_a_letter_that_the_locale_lacks_is_escaped(monkeypatch, tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text(
        (SAMPLES / "trace.csv").read_text().replace("render,,1000,1024,1,T4|A10,20,90", "zoë,,1,1,9,,0,"),
        encoding="utf-8",
    )
    monkeypatch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii"))
    with pytest.raises(SystemExit, match="0"):
        main(["simulate", "--for=1m", SIZES, f"--trace={trace}"])
    out.seek(0)
    assert "zo\\xeb" in out.read()
