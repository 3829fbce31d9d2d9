"""Writes into the view's history when pods come and go, and when nodes are deleted."""

import math

from tonnage.control.runtime.hub import Hub
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.objects import Event
from tonnage.model.pods import Pod
from tonnage.state.avoidance import Avoid


class HistoryRecorder:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._seated: dict[str, str] = {}  # Pod -> its node.
        self._is_deleted: dict[str, bool] = {}  # By claim.
        hub.view.history.since = hub.now()
        hub.listeners.append(self._on_event)

    def vacated(self) -> list[str]:
        """Returns the nodes that a pod or a hold has left since the last call, and notes the time."""
        view = self._hub.view
        names = [name for name in view.vacated if name in view.nodes]
        view.history.used_at.update(dict.fromkeys(names, self._hub.now()))
        view.vacated.clear()
        return names

    def _on_event(self, event: Event) -> None:
        hub, obj, history = self._hub, event.obj, self._hub.view.history
        if isinstance(obj, Pod) and not obj.is_daemon:
            before = self._seated.pop(obj.key, "")
            node = "" if event.gone or obj.finished or obj.deleted_at is not None else obj.node_name
            if node:
                self._seated[obj.key] = node
            if node != before and hub.synced.is_set():
                history.pod_events.update(
                    (name, hub.now()) for name in (node, before) if name in hub.view.nodes
                )
        elif isinstance(obj, Node) and event.gone:
            history.pod_events.pop(obj.name, None)
            history.used_at.pop(obj.name, None)
            (history.unneeded or {}).pop(obj.name, None)
            hub.view.avoided.forget(Avoid.NODE, obj.name)
        elif isinstance(obj, NodeClaim) and event.gone:
            self._is_deleted.pop(obj.name, None)
        elif isinstance(obj, NodeClaim):
            self._on_claim(obj)

    def _on_claim(self, claim: NodeClaim) -> None:
        hub, history, was_deleted = self._hub, self._hub.view.history, self._is_deleted.get(claim.name)
        self._is_deleted[claim.name] = bool(was_deleted) or claim.deleted_at is not None
        if claim.deleted_at is None or was_deleted:
            return
        # One that was under way at the start has been counted, unless it began after the last that was.
        if claim.group:  # Azure does not say when it began.
            is_new = was_deleted is not None
        else:
            is_new = hub.synced.is_set() or claim.deleted_at > max(history.deletions, default=-math.inf)
        # A launch that failed took nothing away, and a standby will read the owner's count.
        if is_new and claim.initialized_at is not None and not hub.ownership.ceded.everything:
            history.deleted(hub.now())
