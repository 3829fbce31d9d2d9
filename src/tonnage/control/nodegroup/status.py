"""Cluster Autoscaler's status ConfigMap."""

import logging
from datetime import UTC, datetime
from typing import Any

import yaml
from msgspec import Struct

from tonnage.control.runtime.hub import Hub
from tonnage.decide.capacity.group_health import Standing, Tally
from tonnage.model.groups import NodeGroup
from tonnage.model.plan import Stay
from tonnage.model.resources import Resources
from tonnage.ports.errors import PortError
from tonnage.state.avoidance import Entry


class GroupStatus(Struct, frozen=True, kw_only=True):
    group: NodeGroup
    nodes: Tally
    resource_unready: int
    fault: str  # Why it is unusable or unhealthy.
    backoff: Entry | None
    growing: bool
    candidates: int


class ClusterStatus(Struct, frozen=True, kw_only=True):
    now: float
    groups: list[GroupStatus]
    nodes: Tally
    capacity: Resources
    halted: str
    unschedulable: int
    stays: dict[str, Stay]
    in_cooldown: bool


log = logging.getLogger(__name__)

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)  # Several times faster, where PyYAML has it.

Section = dict[str, Any]

_HEARTBEAT = 300.0  # While nothing changes, it is written only to show that Tonnage is alive.
_CONDITIONS = ("health", "scaleUp", "scaleDown")


class StatusWriter:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._written: tuple[float, Section] | None = None
        self._transitions: dict[tuple[str, str], tuple[str, float]] = {}

    async def write(self, state: ClusterStatus) -> None:
        content, now = _content(state), state.now
        if self._written and self._written[1] == content and now < self._written[0] + _HEARTBEAT:
            return
        before, self._transitions = self._transitions, {}

        def timed(section: Section) -> Section:
            conditions = {}
            for kind in _CONDITIONS:
                key, status = (section.get("name", ""), kind), section[kind]["status"]
                was, since = before.get(key, (status, now))
                self._transitions[key] = status, since if was == status else now
                times = {
                    "lastProbeTime": _stamp(now),
                    "lastTransitionTime": _stamp(self._transitions[key][1]),
                }
                conditions[kind] = section[kind] | times
            return section | conditions

        document = {"time": f"{datetime.fromtimestamp(now, UTC):%Y-%m-%d %H:%M:%S} +0000 UTC", **content}
        document |= {
            "clusterWide": timed(content["clusterWide"]),
            "nodeGroups": list(map(timed, content["nodeGroups"])),
        }
        try:
            await self._hub.cluster.publish_status(yaml.dump(document, Dumper=_DUMPER, sort_keys=False))
        except PortError as error:
            log.warning("writing the status ConfigMap: %s", error)
        else:
            self._written = now, content


def _content(state: ClusterStatus) -> Section:
    faults = [f"Node group {each.group.name} {each.fault}." for each in state.groups if each.fault]
    faults += [f"The cluster is unhealthy: {state.halted}."] if state.halted else []
    return {
        "autoscalerStatus": "Running",
        **({"message": " ".join(faults)} if faults else {}),
        "clusterWide": {
            "health": _health(state.nodes, sum(each.resource_unready for each in state.groups), state.halted),
            "scaleUp": {
                "status": "InProgress" if any(each.growing for each in state.groups) else "NoActivity"
            },
            "scaleDown": _scale_down(sum(each.candidates for each in state.groups)),
        },
        "nodeGroups": list(map(_group, state.groups)),
    }


def _group(state: GroupStatus) -> Section:
    group = state.group
    target = 0 if group.missing else group.target or 0
    sizes = {"cloudProviderTarget": target, "minSize": group.min_size, "maxSize": group.max_size}
    scale_up: Section = {
        "status": "Unhealthy" if state.fault else "InProgress" if state.growing else "NoActivity"
    }
    if backoff := state.backoff:
        scale_up = {
            "status": "Backoff",
            "backoffInfo": {"errorCode": backoff.reason, "errorMessage": backoff.message},
        }
    return {
        "name": group.name,
        "health": _health(state.nodes, state.resource_unready, state.fault) | sizes,
        "scaleUp": scale_up,
        "scaleDown": _scale_down(state.candidates),
    }


def _health(nodes: Tally, resource_unready: int, fault: str) -> Section:
    unregistered = {
        state.value: nodes[state] for state in (Standing.UNREGISTERED, Standing.LONG_UNREGISTERED)
    }
    states = (Standing.READY, Standing.NOT_STARTED, Standing.SUSPENDED, Standing.BEING_DELETED)
    registered = {
        "total": nodes.total() - sum(unregistered.values()),
        **{state.value: nodes[state] for state in states},
        "unready": {"total": nodes[Standing.UNREADY], "resourceUnready": resource_unready},
    }
    return {
        "status": "Unhealthy" if fault else "Healthy",
        "nodeCounts": {"registered": registered, **unregistered},
    }


def _scale_down(candidates: int) -> Section:
    return {"status": "CandidatesPresent" if candidates else "NoCandidates", "candidates": candidates}


def _stamp(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"
