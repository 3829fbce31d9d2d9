"""CSV as people and spreadsheets save it. A value that could mean two things is refused, not guessed."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from tonnage.inputs.text import read_text, show_path
from tonnage.model.errors import InputError
from tonnage.model.wording import nearest

MAX_ROWS = 2_000_000
_HEADER_WITHIN_LINES = 50
_DELIMITERS = ",;\t|"
_BLANKS = {"", "-", "n/a", "#n/a", "na", "none", "null"}
_TEXT_COLUMNS = {"name", "namespace", "zones", "queue", "gang", "user"}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_REMARK = re.compile(r"```|#(?![A-Z/0]+[!?]?\Z)")  # But not a failed formula, such as #N/A or #REF!.
_TOTAL = re.compile(r"(Total|TOTAL|Grand [Tt]otal|Subtotal|Sum|SUM):?")  # No pod's name has a capital.
POINT, COMMA = ".", ","
_MAX_LENGTH = 64


class Table:
    """The rows under a header. Columns are found by name, and those not asked for are ignored."""

    def __init__(self, path: str, *, required: Sequence[str], optional: Sequence[str] = ()) -> None:
        self.file = show_path(path)
        lines = io.StringIO(read_text(path), newline=None).readlines()
        try:
            header = _find_header(lines, required)
            self.columns = _positions(header, [*required, *optional])
            self.rows = [Row(self, number, cells) for number, cells in _records(lines, header)]
        except InputError as error:
            raise error.within(file=self.file) from None
        self._delimiter, self._header = header.delimiter, header

    def refuse_lookalikes(self, signs: Mapping[str, str]) -> None:
        """Refuses an unknown column that seems meant for an absent one. `signs` has a pattern for each."""
        header = self._header
        for position, name in enumerate(header.names):
            if position in self.columns.values():
                continue
            for column, sign in signs.items():
                alike = re.search(sign, name) or nearest(name, [_fold(column)], likeness=0.8)
                if alike and column not in self.columns:
                    problem = f"the column {shown(header.cells[position])} would not be read"
                    remedy = f"Rename it to {column}, or remove it"
                    raise InputError(problem, remedy, file=self.file, obj=f"row {header.line}")

    @cached_property
    def decimal_mark(self) -> str | None:
        """The mark that the file's unambiguous numbers use. None if they do not settle it."""
        marks: set[str] = set()
        for column in self.columns.keys() - _TEXT_COLUMNS:
            for cell in {row.cell(column) for row in self.rows}:
                if len(found := readings(without_dollars(cell))) == 1:
                    marks.update(found)
        if not marks and self._delimiter == COMMA:
            return POINT
        return marks.pop() if len(marks) == 1 else None


class Row:
    """Each reader returns a valid value, or raises an error that names the cell."""

    __slots__ = ("_cells", "_table", "line")

    def __init__(self, table: Table, line: int, cells: list[str]) -> None:
        self._table, self.line, self._cells = table, line, cells

    def error(self, column: str, problem: str, remedy: str) -> InputError:
        return InputError(problem, remedy, file=self._table.file, obj=f"row {self.line}", field=column)

    def cell(self, column: str) -> str:
        position = self._table.columns.get(column)
        return "" if position is None or position >= len(self._cells) else self._cells[position]

    def has(self, column: str) -> bool:
        return self.cell(column).lower() not in _BLANKS

    def text(self, column: str) -> str:
        if not (cell := self.cell(column)):
            raise self.error(column, "the cell is empty", "Fill it in, or remove the row")
        if not cell.isprintable():
            raise self.error(column, f"{shown(cell)} holds an invisible character", "Type it again")
        return cell

    def flag(self, column: str) -> bool:
        if (value := _FLAGS.get(self.cell(column).lower())) is None:
            raise self.error(column, f"{shown(self.cell(column))} is not a yes or no", "Write true or false")
        return value

    def whole(self, column: str, *, at_most: int, at_least: int = 0) -> int:
        return int(self._number(column, self.cell(column), at_most, whole=True, at_least=at_least))

    def number(self, column: str, *, at_most: int) -> Decimal:
        return self._number(column, self.cell(column), at_most, whole=False)

    def dollars(self, column: str, *, at_most: int) -> float:
        return float(self._number(column, without_dollars(self.cell(column)), at_most, whole=False))

    def _number(self, column: str, text: str, at_most: int, *, whole: bool, at_least: int = 0) -> Decimal:
        if not text:
            raise self.error(column, "the cell holds no number", "Fill it in, or remove the row")
        values = self._values(text)
        if not values:
            remedy = "Write digits only, without a unit" + (", such as 4" if whole else ", such as 0.25")
            raise self.error(column, f"{shown(self.cell(column))} is not a number", remedy)
        valid = [
            value for value in values if at_least <= value <= at_most and not (whole and value != int(value))
        ]
        if len(valid) > 1:
            problem = f"{shown(text)} could mean {valid[0].normalize():f} or {valid[1]:f}"
            remedy = "Write it without a thousands separator, or with other than three decimals"
            raise self.error(column, problem, remedy)
        if not valid:
            problem = f"{shown(text)} is not a {'whole ' if whole else ''}number from {at_least} to {at_most}"
            raise self.error(column, problem, "Check the value, its unit and its decimal mark")
        return valid[0]

    def _values(self, text: str) -> list[Decimal]:
        if text.isascii() and text.isdigit():
            return [Decimal(text)]
        found = readings(text)
        values = sorted(set(found.values()))
        return [found[mark]] if len(values) > 1 and (mark := self._table.decimal_mark) else values


def shown(cell: str) -> str:
    """Quotes a cell for an error message."""
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]  # Folded, without the empty ones at the end.
    cells: list[str]  # As they are written.


def _fold(name: str) -> str:
    """Makes `Memory (MiB)`, `memoryMiB` and `memory_mib` the same column."""
    return re.sub(r"[\W_]", "", name.lower())


def _find_header(lines: list[str], required: Sequence[str]) -> _Header:
    """Tries each delimiter on each of the first lines, which passes over titles and Excel's `sep=;`."""
    best, missing = None, list(required)
    for number, line in enumerate(lines[:_HEADER_WITHIN_LINES], 1):
        for delimiter in _DELIMITERS:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                continue
            header = _Header(number, delimiter, _trimmed(map(_fold, cells)), cells)
            absent = [column for column in required if _fold(column) not in header.names]
            if not absent:
                return header
            if len(absent) < len(missing):
                best, missing = header, absent
    remedy = f"Start the table with a header that has the columns {','.join(required)}"
    if best is None:
        raise InputError("there is no CSV header" if lines else "the file is empty", remedy)
    raise InputError("the header lacks this column", remedy, obj=f"row {best.line}", field=", ".join(missing))


def _positions(header: _Header, columns: Iterable[str]) -> dict[str, int]:
    positions = {}
    for column in columns:
        if header.names.count(_fold(column)) > 1:
            problem, remedy = "the header has this column twice", "Remove or rename one of them"
            raise InputError(problem, remedy, obj=f"row {header.line}", field=column)
        if _fold(column) in header.names:
            positions[column] = header.names.index(_fold(column))
    return positions


def _records(lines: list[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Yields the rows that hold data, each with the line that it starts on."""
    if len(lines) - header.line > MAX_ROWS:
        raise InputError(f"the table has more than {MAX_ROWS:,} rows", "Use a part of it")
    reader = csv.reader(
        islice(lines, header.line, None), delimiter=header.delimiter, skipinitialspace=True, strict=True
    )
    line = header.line + 1
    try:
        for record in reader:
            cells = _trimmed(map(str.strip, record))
            if _holds_data(cells, header):
                _check_width(cells, header, line)
                yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        problem = f"the row is not valid CSV ({error})"
        raise InputError(problem, "Look for a stray or unclosed quote", obj=f"row {line}") from None


def _check_width(cells: list[str], header: _Header, line: int) -> None:
    if len(cells) > len(header.names):
        problem = f"the row has {len(cells)} cells, but the header has {len(header.names)}"
        remedy = f"Put quotes around any value that holds {header.delimiter!r}, or name the column"
        raise InputError(problem, remedy, obj=f"row {line}")


def _holds_data(cells: list[str], header: _Header) -> bool:
    """Whether a row is data: not blank, a remark, a total, or the header of a second, joined file."""
    if not cells or _TOTAL.fullmatch(next(filter(None, cells))):
        return False
    # Under any other heading, `#1` may be a row number.
    if _REMARK.match(cells[0]) and (len(cells) == 1 or header.names[0] == "name"):
        return False
    return _fold(cells[0]) != header.names[0] or list(map(_fold, cells)) != header.names


def _trimmed(cells: Iterable[str]) -> list[str]:
    kept = list(cells)
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _pattern(decimal_mark: str, grouping_mark: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?P<gap>[{grouping_mark}\s'\u2019])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*"
    return re.compile(
        rf"(?P<sign>[-+]?)(?=[{decimal_mark}]?[0-9])(?P<whole>{grouped}|[0-9]*)"
        rf"(?:[{decimal_mark}](?P<fraction>[0-9]*))?(?P<exponent>[eE][-+]?[0-9]{{1,3}})?"
    )


_PATTERNS = {POINT: _pattern(POINT, COMMA), COMMA: _pattern(COMMA, POINT)}
_DOLLARS = re.compile(r"\A(?:US\$|USD|\$)\s*|\s?(?:US\$|USD|\$)\Z", re.IGNORECASE)


def readings(text: str) -> dict[str, Decimal]:
    """Returns the value of `text` under each decimal mark that fits. Empty if it is not a number."""
    if len(text) > _MAX_LENGTH:
        return {}
    found = {}
    for mark, pattern in _PATTERNS.items():
        if parts := pattern.fullmatch(text.replace("\N{MINUS SIGN}", "-")):
            whole = parts["whole"].replace(parts["gap"] or " ", "")
            found[mark] = Decimal(
                f"{parts['sign']}{whole}.{parts['fraction'] or ''}{parts['exponent'] or ''}"
            )
    return found


def without_dollars(text: str) -> str:
    return _DOLLARS.sub("", text, count=1)
