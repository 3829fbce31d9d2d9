"""Reads a spec once for all the replicas that have it."""

import time

import msgspec
from msgspec.structs import replace

from tonnage.kube.decode.fields import condition
from tonnage.kube.decode.pod_spec import pod_spec
from tonnage.kube.decode.requests import RESIZE_PENDING
from tonnage.kube.decode.topology import Viewpoint, label_keys
from tonnage.kube.wire import pods as wire
from tonnage.model.errors import InputError
from tonnage.model.pods import PodSpec

_MOST_REMEMBERED = 1024
_KEPT_SECONDS = 60  # Replicas come together, and the specs of finished work should not linger.


class _Memory(dict[bytes, PodSpec]):
    emptied_at = 0.0

    def add(self, key: bytes, spec: PodSpec) -> None:
        now = time.monotonic()
        if len(self) >= _MOST_REMEMBERED or now > self.emptied_at + _KEPT_SECONDS:
            self.clear()
            self.emptied_at = now
        self[key] = spec


_remembered = _Memory()
_encode = msgspec.msgpack.Encoder().encode


def shared_spec(pod: wire.Pod, faults: list[InputError]) -> PodSpec:
    """Decodes a spec through a cache. Only the cache key is read, so caching cannot change a result."""
    common = _in_common(pod)
    try:
        key = _encode(common)
    except (OverflowError, UnicodeError):  # Only a file can hold such a number or such text.
        return pod_spec(*common, "spec", faults)
    if (spec := _remembered.get(key)) is None:
        known_faults = len(faults)
        spec = pod_spec(*common, "spec", faults)
        if len(faults) == known_faults:
            _remembered.add(key, spec)
    return spec


def _in_common(pod: wire.Pod) -> tuple[wire.PodSpec, wire.PodStatus, Viewpoint]:
    """Returns what replicas share: all but their node, volume claims, token volume's name and times."""
    spec, status, labels = pod.spec, pod.status, pod.metadata.labels
    volumes = tuple(
        each for each in spec.volumes if each != wire.Volume(each.name, each.persistent_volume_claim)
    )
    resize = condition(status.conditions, RESIZE_PENDING)
    return (
        replace(spec, node_name="", volumes=volumes),
        wire.PodStatus(
            conditions=(resize,) if resize else (),
            container_statuses=status.container_statuses,
            init_container_statuses=status.init_container_statuses,
        ),
        Viewpoint(pod.metadata.home, {key: labels[key] for key in sorted(label_keys(spec) & labels.keys())}),
    )
