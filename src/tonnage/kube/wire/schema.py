"""Turns JSON bytes or parsed YAML into wire structs.

msgspec does that alone for nearly every object. What it refuses is walked against the struct's own
type, which reads nulls as the API server does and words each fault for a person.
"""

import re
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as types

from tonnage.kube.wire.meta import Manifest, Metadata, Wire
from tonnage.model.errors import InputError
from tonnage.model.wording import nearest, one_of, show_value

W = TypeVar("W", bound=Wire)
Report = Callable[[InputError], None]

_PLAIN: dict[type[types.Type], tuple[tuple[type, ...], str]] = {
    types.StrType: ((str,), "text"),
    types.IntType: ((int,), "a whole number"),
    types.FloatType: ((float, int), "a number"),
    types.BoolType: ((bool,), "true or false"),
    types.LiteralType: ((str,), "text"),
    types.DateTimeType: ((str, datetime), "a time"),
    types.StructType: ((dict,), "a mapping"),
    types.DictType: ((dict,), "a mapping"),
    types.VarTupleType: ((list, tuple), "a list"),
}


def parse(struct: type[W], data: object, *, on_fault: Report | None = None) -> W:
    """Parses an object. With `on_fault`, a faulty optional field is reported and left out."""
    try:
        if isinstance(data, bytes | msgspec.Raw):
            return msgspec.json.decode(data, type=struct)
        return msgspec.convert(data, struct)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return inspect(struct, _parsed(data), on_fault=on_fault)


def inspect(
    struct: type[W], value: object, *, on_fault: Report | None = None, on_unknown: Report | None = None
) -> W:
    """Parses slowly and thoroughly, which also finds the fields that Kubernetes does not have."""
    return msgspec.convert(_Walk(on_fault, on_unknown).conform(value, _type_of(struct), ""), struct)


def salvage_metadata(data: object) -> Metadata:
    """Reads what metadata it can from a broken object, to name the object in a message."""
    try:
        return parse(Manifest, data, on_fault=lambda _: None).metadata
    except InputError:
        return Metadata()


def _parsed(data: object) -> object:
    try:
        return msgspec.json.decode(data) if isinstance(data, bytes | msgspec.Raw) else data
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"is not valid JSON ({error})", "Fetch the object again") from None


_type_of = cache(types.type_info)


@cache
def _field_names(struct: type[Wire]) -> frozenset[str]:
    return frozenset((*struct.__struct_encode_fields__, *(struct.unused or "").split()))


class _Walk:
    def __init__(self, on_fault: Report | None, on_unknown: Report | None) -> None:
        self._on_fault, self._on_unknown = on_fault, on_unknown

    def conform(self, value: Any, wanted: types.Type, path: str) -> Any:
        """Returns `value` in a form that msgspec accepts as `wanted`."""
        wanted, hint = _choose(value, wanted, path)
        if isinstance(wanted, types.StructType):
            return self._struct(value, wanted, path)
        if isinstance(wanted, types.DictType | types.VarTupleType):
            if wanted.max_length is not None and len(value) > wanted.max_length:
                raise InputError(f"has {len(value)} entries", f"Keep at most {wanted.max_length}", field=path)
            return self._collection(value, wanted, path)
        if remedy := _breach(value, wanted):
            raise InputError(f"{show_value(value)} is not allowed", hint or remedy, field=path)
        return value

    def _collection(self, value: Any, wanted: types.DictType | types.VarTupleType, path: str) -> Any:
        if isinstance(wanted, types.VarTupleType):
            return [self.conform(item, wanted.item_type, f"{path}[{at}]") for at, item in enumerate(value)]
        # A null label is an empty one; a null amount is no amount.
        keeps_null = not isinstance(wanted.value_type, types.UnionType)
        return {
            str(key): self.conform("" if item is None else item, wanted.value_type, f"{path}.{key}")
            for key, item in value.items()
            if item is not None or keeps_null
        }

    def _struct(self, value: dict[str, Any], wanted: types.StructType, path: str) -> dict[str, Any]:
        struct: Any = wanted.cls
        prefix = f"{path}." if path else ""
        unknown = [] if struct.unused is None else sorted(map(str, value.keys() - _field_names(struct)))
        conformed = {}
        for field in wanted.fields:
            name = field.encode_name
            if (item := value.get(name)) is None:
                if field.required:
                    typo = nearest(name, unknown)
                    remedy = f"Rename {show_value(typo)} to {name}" if typo else "Add it"
                    raise InputError("is missing", remedy, field=prefix + name)
                continue
            try:
                conformed[name] = self.conform(item, field.type, prefix + name)
            except InputError as error:
                if field.required or self._on_fault is None:
                    raise
                self._on_fault(error)
        if self._on_unknown:
            for name in unknown:
                meant = nearest(name, _field_names(struct))
                remedy = f"If you meant {meant}, correct it" if meant else "Check its name and indentation"
                self._on_unknown(InputError("unknown field, ignored", remedy, field=prefix + name))
        return conformed


def _choose(value: object, wanted: types.Type, path: str) -> tuple[types.Type, str]:
    """Returns the member of a union that `value` has the shape of, and the remedy declared with it."""
    shapes = []
    for option in wanted.types if isinstance(wanted, types.UnionType) else (wanted,):
        plain, hint = option, ""
        if isinstance(option, types.Metadata):
            plain, hint = option.type, (option.extra_json_schema or {}).get("description", "")
        classes, shape = _PLAIN.get(type(plain), ((), ""))
        if type(value) in classes:
            return plain, hint
        shapes += [shape] if shape else []
    if "text" in shapes and isinstance(value, int | float):
        remedy = "Put it in quotes"
        if isinstance(value, bool):
            remedy += ", as YAML reads yes, no, on, off, y and n as true or false"
    elif isinstance(value, str) and re.fullmatch(r"-?[0-9]+|true|false", value):
        remedy = "Remove the quotes"
    elif "a list" in shapes:
        remedy = 'Begin each entry with "- "'
    else:
        remedy = "Check the value and its indentation"
    raise InputError(f"must be {one_of(shapes)}, not {show_value(value)}", remedy, field=path)


def _breach(value: Any, wanted: types.Type) -> str:
    """Returns the remedy for a scalar of the right shape that breaks a constraint."""
    match wanted:
        case types.LiteralType(values=values) if value not in values:
            return f"Use {one_of(str(allowed) for allowed in values if allowed)}"
        case types.StrType(pattern=str(pattern)) if not re.search(pattern, value):
            return f"Make it match {pattern}"
        case types.IntType(ge=int(low), le=int(high)) if not low <= value <= high:
            return f"Use {low} to {high}"
        case types.DateTimeType():
            try:
                msgspec.convert(value, datetime)
            except msgspec.ValidationError:
                return "Write it like 2026-01-31T12:00:00Z"
    return ""
