"""The fields of a queues.yaml as they are written, and the first of YuniKorn's checks: keys and types."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec import inspect as types

from tonnage.kube.wire.schema import Report
from tonnage.kube.wire.yaml_reader import plain_scalar
from tonnage.kube.yunikorn.syntax import Node
from tonnage.model.errors import InputError
from tonnage.model.wording import nearest, one_of, show_value


class Spec(Struct, frozen=True, kw_only=True, rename=lambda name: name.replace("_", "")):
    pass


class ResourcesSpec(Spec, frozen=True):
    guaranteed: dict[str, str] | None = None
    max: dict[str, str] | None = None


class LimitSpec(Spec, frozen=True):
    limit: str = ""
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    max_resources: dict[str, str] = {}
    max_applications: int = 0


class TemplateSpec(Spec, frozen=True):
    max_applications: int = 0
    properties: dict[str, str] = {}
    resources: ResourcesSpec = ResourcesSpec()


class QueueSpec(Spec, frozen=True):
    name: str = ""
    parent: bool = False
    resources: ResourcesSpec = ResourcesSpec()
    max_applications: int = 0
    properties: dict[str, str] = {}
    admin_acl: str = ""
    submit_acl: str = ""
    child_template: TemplateSpec = field(default_factory=TemplateSpec)
    queues: tuple["QueueSpec", ...] = ()
    limits: tuple[LimitSpec, ...] = ()

    def acls(self) -> Iterator[tuple[str, str]]:
        yield "adminacl", self.admin_acl
        yield "submitacl", self.submit_acl

    def walk(self, above: str = "") -> Iterator[tuple[str, "QueueSpec"]]:
        """Yields this queue and all below it, parents first, each with its path as written."""
        path = f"{above}{self.name}"
        yield path, self
        for child in self.queues:
            yield from child.walk(f"{path}.")


class FilterSpec(Spec, frozen=True):
    type: str = ""
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


class RuleSpec(Spec, frozen=True):
    name: str = ""
    create: bool = False
    filter: FilterSpec = FilterSpec()
    parent: "RuleSpec | None" = None
    value: str = ""


class PreemptionSpec(Spec, frozen=True):
    enabled: bool = True
    quota_preemption_enabled: bool = False


class NodeSortSpec(Spec, frozen=True):
    type: str = ""
    resource_weights: dict[str, float] = {}


class ResolverSpec(Spec, frozen=True):
    type: str = ""


class PartitionSpec(Spec, frozen=True):
    name: str = ""
    queues: tuple[QueueSpec, ...] | None = None
    placement_rules: tuple[RuleSpec, ...] = ()
    limits: tuple[LimitSpec, ...] = ()
    preemption: PreemptionSpec = PreemptionSpec()
    node_sort_policy: NodeSortSpec = field(default_factory=NodeSortSpec)
    user_group_resolver: ResolverSpec = ResolverSpec()


class FileSpec(Spec, frozen=True):
    partitions: tuple[PartitionSpec, ...] = ()
    checksum: str = ""


_type_of = cache(types.type_info)


def read_spec(tree: Node) -> FileSpec:
    return msgspec.convert(_conform(tree, _type_of(FileSpec), "", ""), FileSpec)


def _conform(node: Node, wanted: types.Type, queue: str, path: str) -> Any:
    """Converts a YAML node to plain values. `path` leads to it from `queue`, or from the top."""
    if isinstance(wanted, types.UnionType):
        wanted = wanted.types[0]
    match wanted, node.value:
        case types.StructType(), dict(fields):
            return _struct(fields, wanted, queue, path)
        case types.VarTupleType(item_type=inner), list(items):
            return [
                _conform(item, inner, queue, f"{path}[{at}]")
                for at, item in enumerate(items)
                if not item.is_null
            ]
        case types.DictType(value_type=inner), dict(entries):
            blank = "" if isinstance(inner, types.StrType) else 0
            return {
                key: blank if item.is_null else _conform(item, inner, queue, f"{path}.{key}")
                for key, item in entries.items()
            }
        case _, str(text) if (scalar := _scalar(text, wanted, plain=node.plain)) is not None:
            return scalar
    raise _misfit(node, wanted).within(obj=_place(node, queue), field=path)


def _struct(fields: dict[str, Node], wanted: types.StructType, queue: str, path: str) -> dict[str, Any]:
    if wanted.cls is QueueSpec and "name" in fields and isinstance(name := fields["name"].value, str):
        queue, path = f"{queue}.{name}" if queue else name, ""
    known = {field.encode_name: field.type for field in wanted.fields}
    conformed = {}
    for key, node in fields.items():
        inner = f"{path}.{key}" if path else key
        if key not in known:
            meant = nearest(key, known)
            remedy = f"Write {meant}" if meant else f"Check its indentation, or use {one_of(known)}"
            raise InputError("unknown field", remedy, obj=_place(node, queue), field=inner)
        if not node.is_null:
            conformed[key] = _conform(node, known[key], queue, inner)
    return conformed


def _scalar(text: str, wanted: types.Type, *, plain: bool) -> object:
    match wanted, plain_scalar(text):
        case types.StrType(), _:
            return text
        case types.BoolType(), bool(flag) if plain or text.lower() not in ("true", "false"):
            return flag
        case _, bool():
            return None
        case types.IntType(), int(number) | float(number) if plain and 0 <= number < 2**64 and not number % 1:
            return int(number)
        case types.FloatType(), int(number) | float(number) if plain:
            return float(number)
    return None


def _misfit(node: Node, wanted: types.Type) -> InputError:
    shapes: dict[type[types.Type], str] = {
        types.StrType: "text",
        types.BoolType: "true or false",
        types.IntType: "a whole number, 0 or more",
        types.FloatType: "a number",
        types.VarTupleType: "a list",
    }
    remedy = "Check the value and its indentation"
    if isinstance(wanted, types.VarTupleType):
        remedy = 'Begin each entry with "- "'
    elif isinstance(node.value, str) and _scalar(node.value, wanted, plain=True) is not None:
        remedy = "Remove the quotes"
    return InputError(
        f"must be {shapes.get(type(wanted), 'a mapping')}, not {show_value(node.value)}", remedy
    )


def _place(node: Node, queue: str) -> str:
    return f"line {node.line}, queue {queue}" if queue else f"line {node.line}"


def inside(error: InputError, outer: str = "", *, file: str = "") -> InputError:
    """Adds an outer place to an error. Unlike `InputError.within`, it keeps the inner object too."""
    obj = ": ".join(filter(None, (outer, error.obj)))
    return InputError(error.problem, error.remedy, file=error.file or file, obj=obj, field=error.field)


@contextmanager
def at(warn: Report, obj: str = "", *, field: str = "") -> Iterator[Report]:
    """Puts the place on any error, and gives a way to warn that does the same."""
    try:
        yield lambda note: warn(inside(note.within(field=field), obj))
    except InputError as error:
        raise inside(error.within(field=field), obj) from None


def at_queue(warn: Report, path: str) -> AbstractContextManager[Report]:
    return at(warn, f"queue {path}")
