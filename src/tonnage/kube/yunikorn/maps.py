"""The two ConfigMaps of YuniKorn: `yunikorn-configs` overrides `yunikorn-defaults`, key by key."""

import base64
import gzip
import io
import zlib
from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from tonnage.kube.wire import schema
from tonnage.kube.wire.cluster import ConfigMap
from tonnage.kube.yunikorn.spec import inside
from tonnage.kube.yunikorn.syntax import MAX_BYTES, too_large
from tonnage.kube.yunikorn.verdict import Verdict, judge_queues
from tonnage.model.errors import InputError
from tonnage.model.frozen import EMPTY
from tonnage.model.queues import DEFAULT_QUEUES, QueueConfig
from tonnage.model.wording import show_value

DEFAULTS, CONFIGS = "yunikorn-defaults", "yunikorn-configs"

_POLICY_GROUP = "service.policyGroup"
_NO_GANGS = "service.disableGangScheduling"
_UNIQUE_IDS = "admissionController.filtering.generateUniqueAppId"
_HOT_REFRESH = "service.enableConfigHotRefresh"
_SWITCHES = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}


class ConfigData(Struct, frozen=True):
    data: Mapping[str, str] = EMPTY
    binary_data: Mapping[str, str | bytes] = EMPTY  # Text is base64, as the API serves it.


def config_data(config_map: object) -> ConfigData:
    """Reads the data of a ConfigMap, given as JSON bytes or parsed YAML."""
    parsed = schema.parse(ConfigMap, config_map)
    return ConfigData(parsed.data, parsed.binary_data)


class Merged:
    """The keys of both maps. A packed one is unpacked only if it is asked for."""

    def __init__(self, defaults: ConfigData | None, configs: ConfigData | None) -> None:
        # The map, the value, and if it is packed.
        self._entries: dict[str, tuple[str, str | bytes, bool]] = {}
        for name, source in ((DEFAULTS, defaults), (CONFIGS, configs)):
            source = source or ConfigData()
            self._entries |= {key: (name, text, False) for key, text in source.data.items()}
            for key, packed in source.binary_data.items():
                if key.endswith(".gz"):
                    self._entries[key.removesuffix(".gz")] = name, packed, True

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def map_of(self, key: str) -> str:
        return self._entries[key][0]

    def place(self, key: str) -> str:
        name, _, packed = self._entries[key]
        return f"ConfigMap/{name}: {key}{'.gz' if packed else ''}"

    def raw(self, key: str) -> bytes:
        _, value, packed = self._entries.get(key, ("", b"", False))
        try:
            if packed:
                return _unpack(value)
        except InputError as error:
            raise inside(error, self.place(key)) from None
        return value.encode(errors="surrogatepass") if isinstance(value, str) else value

    def text(self, key: str, default: str = "") -> str:
        return self.raw(key).decode(errors="replace") if key in self._entries else default

    def switch(self, key: str, *, default: bool = False) -> bool:
        if key not in self._entries:
            return default
        if (text := self.text(key)) not in _SWITCHES:
            raise InputError(
                f"{show_value(text)} is not allowed", 'Use "true" or "false"', obj=self.place(key)
            )
        return _SWITCHES[text]

    @property
    def queue_key(self) -> str:
        return f"{self.text(_POLICY_GROUP) or 'queues'}.yaml"


def read_maps(
    defaults: ConfigData | None, configs: ConfigData | None
) -> tuple[QueueConfig | None, list[str]]:
    """Returns the queues (None for the default) and warnings. Raises InputError if they are refused."""
    verdict = judge_maps(Merged(defaults, configs))
    if verdict.refusal:
        raise verdict.refusal
    return verdict.config, list(dict.fromkeys(map(str, verdict.warnings)))


def judge_maps(maps: Merged, queues: Verdict | None = None) -> Verdict:
    """Validates the maps' queues, or `queues` in their place. Raises InputError if they are invalid."""
    verdict = queues or _judge_queue_key(maps)
    try:
        gangs, unique = not maps.switch(_NO_GANGS), maps.switch(_UNIQUE_IDS)
        reloads = maps.switch(_HOT_REFRESH, default=True)
    except InputError as refusal:
        return Verdict(None, verdict.warnings, verdict.refusal or refusal)
    if not reloads:
        note = InputError("is ignored: queues are always reloaded", "Remove it", obj=maps.place(_HOT_REFRESH))
        verdict = replace(verdict, warnings=(*verdict.warnings, note))
    if verdict.refusal or (gangs and not unique):
        return verdict
    return replace(
        verdict, config=replace(verdict.config or DEFAULT_QUEUES, gangs=gangs, unique_app_ids=unique)
    )


def _judge_queue_key(maps: Merged) -> Verdict:
    if (key := maps.queue_key) not in maps:
        remedy = f"Rename it to {key}, or set {_POLICY_GROUP}"
        strays = [other for other in maps if other.endswith((".yaml", ".yml"))]
        return Verdict(
            None, tuple(InputError("is not read", remedy, obj=maps.place(stray)) for stray in strays)
        )
    data = maps.raw(key)
    try:
        return judge_queues(data).inside(maps.place(key))
    except InputError as error:
        raise inside(error, maps.place(key)) from None


def _unpack(value: str | bytes) -> bytes:
    try:
        packed = base64.b64decode(value) if isinstance(value, str) else value
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
            data = file.read(MAX_BYTES + 1)
    except (ValueError, OSError, EOFError, zlib.error):
        raise InputError("is not gzip data in base64", "Pack it again with gzip") from None
    if len(data) > MAX_BYTES:
        raise too_large()
    return data
