"""Reads `--scale-sets`: the cluster's scale sets, as `az vmss list -o json` prints them."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from tonnage.azure.nodegroups.wire import ScaleSet
from tonnage.inputs.documents import read_documents
from tonnage.inputs.text import read_utf8, show_path
from tonnage.model.errors import InputError
from tonnage.model.wording import show_value

_REMEDY = "Pass the output of `az vmss list --resource-group NODE_RESOURCE_GROUP -o json`"
_MAX_CAPACITY = 5000  # As many nodes as Kubernetes takes. Each instance is planned for.


def read_scale_sets(path: str) -> tuple[ScaleSet, ...]:
    try:
        return _scale_sets(_entries(read_utf8(path)))
    except InputError as error:
        raise error.within(file=show_path(path)) from None


def _entries(data: bytes) -> Iterator[object]:
    """Reads the scale sets of one or several listings, or a single one from `az vmss show`."""
    if not data.strip():
        raise InputError("it is empty", _REMEDY)
    for document in read_documents(data, _refuse):
        match document.parsed(_refuse):
            case {"value": list(entries)}:  # `az rest` wraps the list.
                yield from entries
            case entry:
                yield entry


def _refuse(doubt: InputError) -> None:
    raise doubt


def _scale_sets(entries: Iterable[object]) -> tuple[ScaleSet, ...]:
    found: dict[str, ScaleSet] = {}
    for number, entry in enumerate(entries, 1):
        scale_set = _scale_set(entry, number)
        if found.setdefault(scale_set.name, scale_set) != scale_set:
            raise InputError("two different scale sets have this name", _REMEDY, obj=scale_set.name)
    return tuple(found.values())


def _scale_set(entry: object, number: int) -> ScaleSet:
    match entry:
        case {"name": str(name), **fields} if name:
            kind = fields.get("type")
        case _:
            raise InputError("the scale set has no name", _REMEDY, obj=f"entry {number}", field="name")
    if isinstance(kind, str) and not kind.lower().endswith("/virtualmachinescalesets"):
        raise InputError(f"this is no scale set, but of type {kind:.80}", _REMEDY, obj=name)
    try:
        scale_set = msgspec.convert(entry, ScaleSet, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        problem = re.sub(r"^Expected", "expected", problem).replace("`", "")
        raise InputError(problem, _REMEDY, obj=name, field=place.rstrip("`")) from None
    if scale_set.sku and not 0 <= (capacity := scale_set.sku.capacity or 0) <= _MAX_CAPACITY:
        problem = f"{show_value(capacity)} is not a size from 0 to {_MAX_CAPACITY:,}"
        raise InputError(problem, _REMEDY, obj=name, field="sku.capacity")
    return scale_set
