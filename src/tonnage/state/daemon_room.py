"""What each DaemonSet's next pod will ask for, and room for it on the nodes that have none yet."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec import structs

from tonnage.model.pods import DaemonSet, Pod
from tonnage.state.census import Resident
from tonnage.state.fleet import Fleet
from tonnage.state.machines import daemon_rows
from tonnage.state.multimap import Multimap
from tonnage.state.table import NodeTable


class DaemonPods:
    """Each DaemonSet's newest pod. It shows what LimitRanges, VPA and webhooks make of the template."""

    def __init__(self) -> None:
        self._keys: Multimap[str, str] = Multimap()
        self._newest: dict[str, Pod] = {}

    def note(self, old: Pod | None, new: Pod | None, pods: Mapping[str, Pod]) -> bool:
        """Follows a change that `pods` already shows. Returns whether a next pod now asks otherwise."""
        was, now = _set_of(old), _set_of(new)
        if old and was:
            self._keys.remove(was, old.key)
        if new and now:
            self._keys.add(now, new.key)
        changed = False
        for key in filter(None, {was, now}):
            before = self._newest.pop(key, None)
            rivals = [pod for pod in (before, new if key == now else None) if pod]
            if before and old and before.key == old.key:
                holds = new and key == now and _rank(new) >= _rank(before)
                rivals = rivals[1:] if holds else [pods[each] for each in self._keys[key]]
            if rivals:
                self._newest[key] = max(rivals, key=_rank)
            changed |= _asked(before) != _asked(self._newest.get(key))
        return changed

    def as_admitted(self, daemon_set: DaemonSet) -> DaemonSet:
        """The template still says where it runs, as a pod's affinity names only its own node."""
        if (pod := self._newest.get(daemon_set.key)) is None:
            return daemon_set
        exclusives = tuple(dict.fromkeys(daemon_set.spec.exclusives + pod.spec.exclusives))
        spec = structs.replace(daemon_set.spec, requests=pod.spec.requests, exclusives=exclusives)
        return structs.replace(daemon_set, spec=spec)

    def copy(self) -> "DaemonPods":
        twin = DaemonPods()
        twin._keys, twin._newest = self._keys.copy(), self._newest.copy()
        return twin


def _set_of(pod: Pod | None) -> str:
    if pod and pod.owner and pod.owner.kind == "DaemonSet" and not pod.finished:
        return f"{pod.namespace}/{pod.owner.name}"
    return ""


def _rank(pod: Pod) -> tuple[bool, float, list[tuple[str, int]], str]:
    """A pod that was resized in place says least about the next. Of two equally new, the larger counts."""
    return not pod.resized, pod.created_at or 0, sorted(pod.spec.requests.items()), pod.name


def _asked(pod: Pod | None) -> object:
    return pod and (pod.spec.requests, pod.spec.exclusives)


class DaemonRoom:
    def __init__(self) -> None:
        self._due: dict[str, list[DaemonSet]] = {}  # By node. Copies share the lists, so none is changed.
        self._kept: dict[str, list[DaemonSet]] = {}

    def survey(self, table: NodeTable, daemon_sets: Collection[DaemonSet]) -> Iterator[str]:
        """Records which DaemonSets belong on each node, and yields the nodes where that has changed."""
        belongs = [(each, daemon_rows(each.spec, table).tolist()) for each in daemon_sets]
        for index, row in enumerate(table.rows):
            due = [each for each, on_row in belongs if on_row[index]]
            if row and due != self._due.get(row.name, []):
                self._due[row.name] = due
                yield row.name

    def keep(self, fleet: Fleet, node: str, present: Iterable[Pod]) -> None:
        if node not in self._due:
            return
        running = {f"{pod.namespace}/{pod.owner.name}" for pod in present if pod.is_daemon and pod.owner}
        before = self._kept.get(node, [])
        absent = self._kept[node] = [each for each in self._due[node] if each.key not in running]
        host = f"<{node}>"  # So that no real pod has a stand-in's name.
        for each in before:
            if each not in absent:
                fleet.unseat(each.pod_on(host).key)
        for each in absent:
            if each not in before:
                fleet.seat(Resident(each.pod_on(host), fleet.row_of[node], bound=False))

    def forget(self, node: str) -> None:
        self._due.pop(node, None)
        self._kept.pop(node, None)

    def copy(self) -> "DaemonRoom":
        twin = DaemonRoom()
        twin._due, twin._kept = self._due.copy(), self._kept.copy()
        return twin
