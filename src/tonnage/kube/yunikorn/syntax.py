"""Gives YAML the meaning that it has to YuniKorn, as a tree that knows its lines.

Scalars keep their text, because YuniKorn lets the field decide: `name: no` and `value: 010` are text there.
"""

from msgspec import Struct

from tonnage.kube.wire.yaml_reader import MERGE, Event, YamlReader, bad_merge, fault, line_of, plain_scalar
from tonnage.model.errors import InputError
from tonnage.model.resources import MIB
from tonnage.model.wording import show_value

MAX_BYTES = 8 * MIB
MAX_DEPTH = 100
MAX_VALUES = 500_000
MAX_KEYS = 1000


class Node(Struct, frozen=True):
    value: "str | list[Node] | dict[str, Node]"
    line: int
    plain: bool = False  # A scalar without quotes.

    @property
    def is_null(self) -> bool:
        return self.plain and plain_scalar(str(self.value)) is None


def read_tree(data: bytes) -> tuple[Node | None, bool]:
    """Returns the first document, which is all that YuniKorn reads, and whether more follow."""
    if len(data) > MAX_BYTES:
        raise too_large()
    reader = _TreeReader(data, max_depth=MAX_DEPTH, max_values=MAX_VALUES)
    tree = reader.next_document()
    try:
        return tree, reader.next_document() is not None
    except InputError:
        return tree, True


def too_large() -> InputError:
    return InputError(f"is larger than {MAX_BYTES // MIB} MiB", "Let placement rules create the queues")


class _TreeReader(YamlReader[Node]):
    def next_document(self) -> Node | None:
        with self.wording_errors():
            documents = (self.value(start, 0) for start in self.document_starts())
            return next((node for node in documents if not node.is_null), None)

    def scalar(self, event: Event, plain: bool) -> Node:
        return Node(event.value, line_of(event), plain)

    def sequence(self, start: Event, items: list[Node]) -> Node:
        return Node(items, line_of(start))

    def mapping(self, start: Event, entries: list[tuple[str, Event, Node]]) -> Node:
        """Builds a mapping. Its own keys win over those from `<<`, and earlier sources over later."""
        own: dict[str, Node] = {}
        for name, key, value in entries:
            if name in own:
                raise fault(f"{show_value(name)} is given twice", "Remove one", key)
            own[name] = value
        if merge := own.pop(MERGE, None):
            for source in merge.value if isinstance(merge.value, list) else [merge]:
                if not isinstance(source.value, dict):
                    raise bad_merge(start)
                for name, value in source.value.items():
                    own.setdefault(name, value)
        if len(own) > MAX_KEYS:
            raise fault(f"a mapping has more than {MAX_KEYS:,} keys", "Remove those not needed", start)
        return Node(own, line_of(start))
