"""Gathers the queue configuration from wherever the input has it: a bare queues.yaml, or ConfigMaps."""

import codecs
import re
from itertools import islice
from pathlib import PurePath

import msgspec
from msgspec import Raw

from tonnage.inputs.documents import Document
from tonnage.inputs.inventory import Inventory
from tonnage.kube.yunikorn.maps import CONFIGS, DEFAULTS, ConfigData, Merged, judge_maps
from tonnage.kube.yunikorn.verdict import Verdict, judge_queues
from tonnage.model.errors import InputError
from tonnage.model.queues import QueueConfig

_BARE_NAMES = ("queues.yaml", "queues.yml")
_DOCUMENT_END = re.compile(rb"(?<=[\r\n])(---|\.\.\.)(\s|$)")
_LINE_BREAK = re.compile("\r\n|\r|\n|\x85|\u2028|\u2029".encode())  # All that libyaml counts.


class QueueSources:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._bare: dict[str, Verdict] = {}  # By file.

    def take(self, document: Document, data: bytes, file: str) -> bool:
        """Keeps the document, which came from `data`, if it is a bare queues.yaml. Says if it was."""
        if document.api_version is not None or document.kind is not None:
            return False
        body = document.parsed(lambda _: None)
        if not (isinstance(body, dict) and ("partitions" in body or PurePath(file).name in _BARE_NAMES)):
            return False
        verdict = judge_queues(_source_of(document, data)).inside(file=file)
        if self._bare.setdefault(file, verdict).config != verdict.config:
            raise _conflict("earlier in this file", obj=document.place)
        return True

    def resolve(self, *, checking: bool) -> tuple[QueueConfig | None, str]:
        """Returns the queues and their file. When `checking`, refusing valid queues only warns."""
        notes, found = self._inventory.notes, map(self._inventory.config_map, (DEFAULTS, CONFIGS))
        maps = Merged(*(ConfigData(one.data, one.binary_data) if one else None for one in found))
        try:
            verdict, file = self._judge(maps)
        except InputError as error:
            raise self._filed(error) from None
        for warning in verdict.warnings:
            notes.add(self._filed(warning))
        if verdict.refusal:
            refusal = self._filed(verdict.refusal)
            if not checking:
                raise refusal
            problem = f"{refusal.problem}, so the queues will be refused when they are loaded"
            notes.add(
                InputError(problem, refusal.remedy, file=refusal.file, obj=refusal.obj, field=refusal.field)
            )
        return verdict.config, file

    def _judge(self, maps: Merged) -> tuple[Verdict, str]:
        """Validates the queues. A bare file, like `yunikorn-configs`, overrides `yunikorn-defaults`."""
        holder = maps.map_of(maps.queue_key) if maps.queue_key in maps else ""
        verdicts = [(judge_maps(maps, bare), file) for file, bare in self._bare.items()]
        if holder == CONFIGS or not verdicts:
            verdicts.append((judge_maps(maps), self._file_of(holder)))
        first, first_file = verdicts[0]
        for other, file in verdicts[1:]:
            if (other.config, bool(other.refusal)) != (first.config, bool(first.refusal)):
                raise _conflict(f"in {first_file}", file=file)
        return first, first_file

    def _filed(self, error: InputError) -> InputError:
        return error.within(file=self._file_of(error.obj.partition(":")[0].removeprefix("ConfigMap/")))

    def _file_of(self, name: str) -> str:
        found = self._inventory.config_map(name)
        return self._inventory.file_of(found) if found else ""


def _conflict(where: str, *, file: str = "", obj: str = "") -> InputError:
    return InputError(
        f"its queues differ from those {where}", "Give the queues only once", file=file, obj=obj
    )


def _source_of(document: Document, data: bytes) -> bytes:
    """Returns a document's text on its own lines, as kubectl and YuniKorn read scalars differently."""
    if isinstance(document.body, Raw):
        return msgspec.json.format(document.body)
    if not (place := re.fullmatch(r"line ([0-9]+)", document.place)):
        return msgspec.json.encode(document.body)
    before = int(place[1]) - 1
    start = max((found.end() for found in islice(_LINE_BREAK.finditer(data), before)), default=0)
    end = _DOCUMENT_END.search(data, start + 1)
    return b"\n" * before + data[start : end.start() if end else None].removeprefix(codecs.BOM_UTF8)
