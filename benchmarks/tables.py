"""Results as Markdown, ready for the docs."""

from collections.abc import Iterable, Mapping


def print_table(rows: Iterable[Mapping[str, object]]) -> None:
    """Prints rows as they come, since each may take minutes. The first row's keys are the header."""
    for number, row in enumerate(rows):
        if not number:
            print(f"\n| {' | '.join(row)} |\n| --- |{' ---: |' * (len(row) - 1)}")
        print(f"| {' | '.join(map(str, row.values()))} |", flush=True)
