"""Gives YAML the meaning that it has to kubectl, and hands out the objects of a dump one at a time."""

from collections.abc import Iterator

from yaml import MappingEndEvent, MappingStartEvent, SequenceEndEvent, SequenceStartEvent

from tonnage.kube.wire.schema import Report
from tonnage.kube.wire.yaml_reader import MERGE, Event, YamlReader, bad_merge, fault, line_of, plain_scalar
from tonnage.model.errors import InputError
from tonnage.model.wording import show_value

MAX_DEPTH = 200
MAX_VALUES = 1_000_000
VALUES_PER_BYTE = 10  # On top of the above, so that a long file can use an anchor throughout.


def read_yaml(data: bytes, warn: Report) -> Iterator[tuple[object, int]]:
    """Yields each document with its line. A list's `items` come one by one, before the list."""
    reader = _ManifestReader(data, warn)
    with reader.wording_errors():
        for start in reader.document_starts():
            if type(start) is MappingStartEvent:
                yield from reader.top_mapping(start)
            else:
                yield reader.value(start, 0), line_of(start)


def repeated_key(name: str) -> InputError:
    return InputError(
        f"{show_value(name)} is given twice, and as with kubectl the last one counts", "Remove one"
    )


class _ManifestReader(YamlReader[object]):
    def __init__(self, data: bytes, warn: Report) -> None:
        super().__init__(data, max_depth=MAX_DEPTH, max_values=MAX_VALUES + VALUES_PER_BYTE * len(data))
        self._warn = warn

    def scalar(self, event: Event, plain: bool) -> object:
        return plain_scalar(event.value) if plain else event.value

    def sequence(self, start: Event, items: list[object]) -> object:
        return items

    def mapping(self, start: Event, entries: list[tuple[str, Event, object]]) -> object:
        """Builds a mapping. The first source of a `<<` wins, and overrides the keys before it."""
        mapping: dict[str, object] = {}
        own: dict[str, object] = {}
        for name, key, value in entries:
            if name == MERGE:
                for source in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise bad_merge(key)
                    mapping |= source
                continue
            if name in own and own[name] != value:
                self._warn(repeated_key(name).within(obj=f"line {line_of(key)}"))
            mapping[name] = own[name] = value
        return mapping

    def top_mapping(self, start: Event) -> Iterator[tuple[object, int]]:
        entries: list[tuple[str, Event, object]] = []
        firsts: dict[str, object] = {}
        while type(key := self.next_event()) is not MappingEndEvent:
            name, event = self.key(key), self.next_event()
            if name == "items" and type(event) is SequenceStartEvent and event.anchor is None:
                # Items without a kind take the list's, which kubectl prints after them.
                kindless = []
                while type(event := self.next_event()) is not SequenceEndEvent:
                    item = self.value(event, 2)
                    if isinstance(item, dict) and "kind" in item and "apiVersion" in item:
                        yield item, line_of(event)
                    else:
                        kindless.append(item)
                value: object = kindless
            else:
                value = self.value(event, 1)
            if name in ("kind", "metadata", "items") and firsts.setdefault(name, value) != value:
                raise fault(f"a second {name} in one document", "Put --- between objects", key)
            entries.append((name, key, value))
        yield self.mapping(start, entries), line_of(start)
