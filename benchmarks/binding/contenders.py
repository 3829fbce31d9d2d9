"""Starts each contender as a process of its own.

All act as ServiceAccounts of kube-system, which API priority and fairness puts in `workload-high`. That is
also the level of a cluster's own kube-scheduler. None is exempt.
"""

import json
import os
import sys
from enum import StrEnum
from pathlib import Path

from benchmarks.binding.workloads import Burst
from tonnage.kube import install
from tonnage.model.pods import SCHEDULER_NAME
from tonnage.sandbox.control_plane import ControlPlane
from tonnage.sandbox.processes import Child


class Contender(StrEnum):
    CEILING = "ceiling"
    KUBE_SCHEDULER = "kube-scheduler"
    TONNAGE = "tonnage"
    QUIET = "tonnage-no-events"
    QUEUES = "tonnage-queues"
    QUEUES_QUIET = "tonnage-queues-no-events"

    @property
    def queued(self) -> bool:
        return self in (Contender.QUEUES, Contender.QUEUES_QUIET)

    @property
    def writes_events(self) -> bool:
        return self in (Contender.KUBE_SCHEDULER, Contender.TONNAGE, Contender.QUEUES)

    @property
    def scheduler_name(self) -> str:
        return "default-scheduler" if self is Contender.KUBE_SCHEDULER else SCHEDULER_NAME


class Starter:
    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        plane.apply(install.rbac())
        plane.kubectl("create", "serviceaccount", "kube-scheduler", "-n", "kube-system")
        for role in ("system:kube-scheduler", "system:volume-scheduler"):
            grant = f"--clusterrole={role}", "--serviceaccount=kube-system:kube-scheduler"
            plane.kubectl("create", "clusterrolebinding", f"benchmark:{role}", *grant)
        self._ours = plane.kubeconfig_for("kube-system", "tonnage")
        self._theirs = plane.kubeconfig_for("kube-system", "kube-scheduler")

    def start(self, contender: Contender, burst: Burst) -> Child:
        environment = {key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ}
        command: list[str | Path]
        if contender is Contender.KUBE_SCHEDULER:
            config = {
                "apiVersion": "kubescheduler.config.k8s.io/v1",
                "kind": "KubeSchedulerConfiguration",
                "clientConnection": {"kubeconfig": str(self._theirs), "qps": 100_000, "burst": 100_000},
                "leaderElection": {"leaderElect": False},
            }
            file = self._write("scheduler.json", config)
            command = [self._plane.binaries["kube-scheduler"], f"--config={file}", "--secure-port=0"]
            environment["GOGC"] = "800"
        elif contender is Contender.CEILING:
            file = self._write("placements.json", burst.ready_made())
            command = [sys.executable, "-m", "benchmarks.binding.ceiling", self._ours, burst.namespace, file]
        else:
            command = [sys.executable, "-m", "tonnage", "run", "--scheduler-only", "--leader-elect=false"]
            command += ["--kubeconfig", self._ours, "--queue-namespace", burst.namespace]
            command += ["--address=127.0.0.1:0", "--events" if contender.writes_events else "--no-events"]
        return Child(contender, command, self._plane.folder / f"{burst.namespace}.log", environment)

    def _write(self, name: str, content: object) -> Path:
        (file := self._plane.folder / name).write_text(json.dumps(content))
        return file
