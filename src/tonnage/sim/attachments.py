"""The attach and detach controller of the cluster in memory: a disk is on one node at a time."""

from collections.abc import Callable, Iterable

from tonnage.model.pods import Pod


class Attachments:
    def __init__(self, when_detached: Callable[[Callable[[], None]], None]) -> None:
        """`when_detached` calls its argument once a disk has had the time to detach."""
        self._when_detached = when_detached
        self._nodes: dict[str, str] = {}  # By volume.
        self._users: dict[str, dict[str, str]] = {}  # By volume and then uid: the node of each bound pod.
        self._disks: dict[str, list[str]] = {}  # By uid.
        self._detaching: set[str] = set()
        self._waiting: dict[str, tuple[Pod, Callable[[Pod], None]]] = {}  # By uid.

    def on(self, node: str) -> list[str]:
        return [volume for volume, holder in self._nodes.items() if holder == node]

    def use(self, pod: Pod, volumes: Iterable[str]) -> None:
        """Attaches those of a bound pod's disks that are free."""
        self._disks[pod.uid] = list(dict.fromkeys(volumes))
        for volume in self._disks[pod.uid]:
            self._users.setdefault(volume, {})[pod.uid] = pod.node_name
            self._nodes.setdefault(volume, pod.node_name)

    def has_all(self, pod: Pod) -> bool:
        disks = self._disks.get(pod.uid, ())
        return all(self._nodes[each] == pod.node_name and each not in self._detaching for each in disks)

    def wait(self, pod: Pod, start: Callable[[Pod], None]) -> None:
        """Calls `start` once the pod's disks have come to its node."""
        self._waiting[pod.uid] = pod, start

    def release(self, pod: Pod) -> None:
        self._waiting.pop(pod.uid, None)
        volumes = self._disks.pop(pod.uid, ())
        for volume in volumes:
            del self._users[volume][pod.uid]
        for volume in volumes:
            self._detach_if_unused(volume)

    def _detach_if_unused(self, volume: str) -> None:
        if volume not in self._detaching and self._nodes[volume] not in self._users[volume].values():
            self._detaching.add(volume)
            self._when_detached(lambda: self._pass_on(volume))

    def _pass_on(self, volume: str) -> None:
        self._detaching.remove(volume)
        if users := self._users[volume]:
            self._nodes[volume] = next(iter(users.values()))
        else:
            del self._nodes[volume], self._users[volume]
        for pod, start in list(self._waiting.values()):
            if self.has_all(pod):
                del self._waiting[pod.uid]
                start(pod)
