"""What a scale set's tags say about its nodes, in Cluster Autoscaler's spelling."""

import math
import re
from collections.abc import Callable, Mapping

from msgspec import Struct, structs

from tonnage.model.duration import parse_duration
from tonnage.model.errors import InputError
from tonnage.model.groups import GroupOptions
from tonnage.model.quantity import parse_resources
from tonnage.model.taints import Effect, Taint
from tonnage.model.wording import one_of, show_value

TEMPLATE = "k8s.io_cluster-autoscaler_node-template_"
POOL_TAGS = ("aks-managed-poolName", "poolName")
_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


class TemplateTags(Struct, kw_only=True):
    plain: dict[str, str] = {}  # Other tags, which stand for labels too.
    labels: dict[str, str] = {}
    taints: list[Taint] = []
    resources: dict[str, int] = {}
    options: GroupOptions = GroupOptions()
    ignored: list[str] = []  # Each with its reason.


def read_tags(tags: Mapping[str, str]) -> TemplateTags:
    found = TemplateTags()
    for key, value in sorted(tags.items()):
        if key.startswith(TEMPLATE):
            try:
                _read(found, key.removeprefix(TEMPLATE), value)
            except InputError as error:
                found.ignored.append(
                    f"the tag {show_value(key)} is ignored: {error.problem}. {error.remedy}."
                )
        elif _could_be_label(key, value):
            found.plain[key] = value
    return found


def pool_of(tags: Mapping[str, str]) -> str:
    return next((tags[key] for key in POOL_TAGS if tags.get(key)), "")


def parse_taint(key: str, text: str) -> Taint:
    value, colon, effect = text.rpartition(":")
    if not colon or effect not in list(Effect):
        raise InputError(f"{show_value(text)} is not VALUE:EFFECT", f"End it in :{one_of(list(Effect))}")
    return Taint(key, Effect(effect), value)


def _read(found: TemplateTags, name: str, value: str) -> None:
    kind, _, key = name.partition("_")
    if kind == "label" and key:
        found.labels[_unescaped(key)] = value
    elif kind == "taint" and key:
        found.taints.append(parse_taint(_unescaped(key), value))
    elif kind == "resources" and key:
        # Unlike in labels, `~2` gives a slash here. Tags in use rely on that.
        found.resources |= parse_resources({key.replace("_", "/").replace("~2", "/"): value}, "")
    elif kind == "autoscaling-options":
        if key not in _OPTIONS:
            raise InputError("there is no such option", f"Use {one_of(_OPTIONS)}")
        option, parse = _OPTIONS[key]
        found.options = structs.replace(found.options, **{option: parse(value)})
    else:
        remedy = "Continue with label_, taint_, resources_ or autoscaling-options_, and a key"
        raise InputError("it is no kind of template tag", remedy)


def _unescaped(key: str) -> str:
    """Restores the slashes that a tag's key cannot hold."""
    return key.replace("_", "/").replace("~2", "_")


def _could_be_label(key: str, value: str) -> bool:
    bookkeeping = key in ("min", "max") or key.startswith("aks-managed-")
    return not bookkeeping and bool(re.fullmatch(_NAME, key) and re.fullmatch(f"({_NAME})?", value))


def _share(text: str) -> float:
    try:
        share = float(text)
    except ValueError:
        share = math.nan
    if not 0 <= share < math.inf:
        raise InputError(f"{show_value(text)} is not a share", "Write a number from 0 to 1, such as 0.5")
    return share


def _wait(text: str) -> float:
    if (seconds := parse_duration(text.strip())) < 0:
        raise InputError(f"{text} is negative", "Use zero or more")
    return seconds


_OPTIONS: dict[str, tuple[str, Callable[[str], float]]] = {
    "scaledownutilizationthreshold": ("utilization_threshold", _share),
    "scaledowngpuutilizationthreshold": ("gpu_utilization_threshold", _share),
    "scaledownunneededtime": ("unneeded_time", _wait),
    "scaledownunreadytime": ("unready_time", _wait),
}
