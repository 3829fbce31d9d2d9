"""Room on each node for the DaemonSets that belong there and have no pod on it yet."""

from collections.abc import Collection, Iterable, Iterator

from tonnage.model.pods import DaemonSet, Pod
from tonnage.state.census import Resident
from tonnage.state.fleet import Fleet
from tonnage.state.machines import daemon_rows
from tonnage.state.table import NodeTable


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
