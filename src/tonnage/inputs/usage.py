"""Reads `--usage`: the subscription's quota, as `az vm list-usage -o json` prints it."""

import json
import re

from tonnage.inputs.text import read_text, show_path
from tonnage.model.errors import InputError
from tonnage.model.frozen import FrozenMap
from tonnage.model.market import Quota

_REMEDY = "Pass the output of `az vm list-usage --location REGION -o json`"
_COUNT = re.compile(r"\s*([0-9]{1,19})(?:\.0+)?\s*")


def read_usage(path: str) -> FrozenMap[Quota]:
    """Reads quotas by lower-case name. An entry that lacks a number is left out, so limits nothing."""
    try:
        return _quotas(_entries(read_text(path)))
    except InputError as error:
        raise error.within(file=show_path(path)) from None


def _entries(text: str) -> list[object]:
    try:
        # Numbers stay text, which is how the Azure CLI prints most of them anyway.
        document = json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise InputError(f"this is not JSON ({error.msg})", _REMEDY, obj=f"line {error.lineno}") from None
    except RecursionError:
        raise InputError("the JSON is nested too deeply", _REMEDY) from None
    entries = document.get("value") if isinstance(document, dict) else document  # `az rest` wraps the list.
    if not isinstance(entries, list):
        raise InputError("this is not a list of quotas", _REMEDY)
    return entries


def _quotas(entries: list[object]) -> FrozenMap[Quota]:
    quotas: dict[str, Quota] = {}
    for number, entry in enumerate(entries, 1):
        match entry:
            case {"name": {"value": str(name)}, **fields} if name:
                used, limit = (_count(fields.get(field), name, field) for field in ("currentValue", "limit"))
            case _:
                raise InputError("the quota has no name", _REMEDY, obj=f"entry {number}", field="name.value")
        if used is None or limit is None:
            continue
        first = quotas.setdefault(name.lower(), Quota(name, used, limit))
        if (first.used, first.limit) != (used, limit):
            problem = "the quota is listed twice, with different numbers"
            raise InputError(problem, "Pass the usage of one region", obj=name, field="name.value")
    return FrozenMap(quotas)


def _count(value: object, name: str, field: str) -> int | None:
    if value is None or value == "":
        return None
    if isinstance(value, str) and (count := _COUNT.fullmatch(value)):
        return int(count[1])
    raise InputError(
        f"{value!r:.60} is not a count", "Write a whole number, 0 or more", obj=name, field=field
    )
