"""Reads YAML from libyaml's events, within limits on its depth and on what its aliases expand to.

PyYAML's own loader would hold a whole dump as a tree of nodes, recurse in C without a limit, and read
`1e3`, `y` and `12:30` otherwise than Go's library, which kubectl and YuniKorn use.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from tonnage.model.errors import InputError

T = TypeVar("T")
Event = Any  # The stubs of PyYAML's events lack their fields' types.

MERGE = "<<"
_CHARACTERS_PER_VALUE = 64  # So that an alias of a long text counts for what it costs.
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
_WORDS: dict[str, object] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **{form: True for word in ("y", "yes", "true", "on") for form in (word, word.title(), word.upper())},
    **{form: False for word in ("n", "no", "false", "off") for form in (word, word.title(), word.upper())},
}
_NUMBER_STARTS = frozenset("+-.0123456789")
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(0[0-7]*)|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def plain_scalar(text: str) -> object:
    """Returns the value of an unquoted scalar. Times stay text."""
    if text[:1] not in _NUMBER_STARTS:
        return _WORDS.get(text, text)
    if len(text) > 100:
        return text
    digits = text.replace("_", "")
    if integer := _INTEGER.fullmatch(digits):
        return int(digits, 8 if integer[1] else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # On its way through JSON, 3.0 becomes 3.
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return text


def line_of(event: Event) -> int:
    return int(event.start_mark.line) + 1


def fault(problem: str, remedy: str, event: Event) -> InputError:
    return InputError(problem, remedy, obj=f"line {line_of(event)}")


def too_deep(levels: int) -> InputError:
    return InputError(f"is nested more than {levels} levels deep", "Check the file, and flatten it")


def bad_merge(event: Event) -> InputError:
    return fault("<< can only merge mappings", "Give it an alias of one", event)


class _Anchor(NamedTuple):
    value: Any
    text: str | None  # Of a scalar, which may serve as a key.
    size: int  # With aliases expanded, as is the height.
    height: int


class YamlReader(ABC, Generic[T]):
    """A subclass says what values are built, since kubectl and YuniKorn differ on scalars and on keys."""

    def __init__(self, data: bytes, *, max_depth: int, max_values: int) -> None:
        self._data, self._max_depth, self._max_values = data, max_depth, max_values
        with self.wording_errors():
            self.next_event: Any = _Parser(data).get_event
        self._anchors: dict[str, _Anchor] = {}
        self._values = self._deepest = 0

    @abstractmethod
    def scalar(self, event: Event, plain: bool) -> T: ...

    @abstractmethod
    def sequence(self, start: Event, items: list[T]) -> T: ...

    @abstractmethod
    def mapping(self, start: Event, entries: list[tuple[str, Event, T]]) -> T:
        """Builds a mapping from entries, each with its key's text and event, and its value."""

    @contextmanager
    def wording_errors(self) -> Iterator[None]:
        """Turns libyaml's errors into ones that name the line and the remedy."""
        try:
            yield
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark
            place = f"line {mark.line + 1}, column {mark.column + 1}" if mark else ""
            if "nesting depth" in (error.problem or ""):
                raise too_deep(self._max_depth).within(obj=place) from None
            problem = " ".join(filter(None, (error.problem, error.context)))
            remedy = "Check the indentation (spaces, not tabs), and quote values that hold : # * or {"
            raise InputError(f"is not valid YAML ({problem})", remedy, obj=place) from None
        except yaml.reader.ReaderError as error:
            line = self._data.count(b"\n", 0, error.position) + 1
            problem = "holds a control character, or is not UTF-8"
            raise InputError(problem, "Remove it, and save the text as UTF-8", obj=f"line {line}") from None
        except UnicodeDecodeError:
            raise InputError("a tag is not valid UTF-8", "Quote values that begin with !") from None

    def document_starts(self) -> Iterator[Event]:
        """Yields each document's first event. Read its value before asking for the next."""
        return (event for event in iter(self.next_event, None) if isinstance(event, yaml.NodeEvent))

    def value(self, event: Event, depth: int) -> T:
        """Reads the value that begins with the event, inside `depth` collections."""
        if event.anchor is None:
            return self._build(event, depth)
        if type(event) is AliasEvent:
            if (anchor := self._anchors.get(event.anchor or "")) is None:
                problem = f"*{event.anchor} refers to no finished anchor"
                raise fault(problem, "Define the anchor above it, or quote the value", event)
            self._count(anchor.size, depth + anchor.height, event)
            return anchor.value  # type: ignore[no-any-return]
        values, deepest, self._deepest = self._values, self._deepest, depth
        built, text = self._build(event, depth), getattr(event, "value", None)
        self._anchors[event.anchor] = _Anchor(built, text, self._values - values, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return built

    def key(self, event: Event) -> str:
        text: str | None = event.value if type(event) is ScalarEvent else None
        if event.anchor is not None:
            self.value(event, 0)
            text = self._anchors[event.anchor].text
        if text is None:
            raise fault("a key is not plain text", "Quote values that begin with { or [", event)
        self._values += 1 + len(text) // _CHARACTERS_PER_VALUE
        return text

    def _build(self, start: Event, depth: int) -> T:
        if type(start) is ScalarEvent:
            self._count(1 + len(start.value) // _CHARACTERS_PER_VALUE, depth, start)
            return self.scalar(start, start.implicit[0] or start.tag in _TYPED_TAGS)
        self._count(1, depth := depth + 1, start)
        next_event = self.next_event
        if type(start) is MappingStartEvent:
            entries = []
            while type(event := next_event()) is not MappingEndEvent:
                entries.append((self.key(event), event, self.value(next_event(), depth)))
            return self.mapping(start, entries)
        items = []
        while type(event := next_event()) is not SequenceEndEvent:
            items.append(self.value(event, depth))
        return self.sequence(start, items)

    def _count(self, values: int, depth: int, event: Event) -> None:
        self._values += values
        if self._values > self._max_values:
            problem = f"holds more than {self._max_values:,} values once its aliases expand"
            raise fault(problem, "Shorten it, or nest fewer aliases inside anchors", event)
        if depth > self._deepest:
            self._deepest = depth
            if depth > self._max_depth:
                raise too_deep(self._max_depth).within(obj=f"line {line_of(event)}")
