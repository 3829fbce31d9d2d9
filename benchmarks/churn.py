"""Keeps a real `tonnage run` busy with ever-new names, and judges whether the process stays flat.

python -m benchmarks.churn [--minutes 20] [--logs FOLDER]

Every eight seconds a tenant arrives, with a namespace, a dynamic queue and a user of its own, a Deployment
with a disruption budget, a Job and a gang. It leaves half a minute later. Nodes come from a NodePool and a
scale set, and go again. The metrics, the dashboard and YuniKorn's routes are read all the while, each time
on a new connection.

The first third of the run is warm-up. The rest is cut into three, and the median of the last part may
exceed that of the first by 2% for memory, and by two for tasks, threads and sockets. It exits with 1
otherwise, and also if a tenant's pods did not all run, or no node came and went, since an idle process is
flat too.
"""

import argparse
import asyncio
import json
import re
import statistics
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import aiohttp
import psutil

from benchmarks import rig as make
from benchmarks.processes import cpu_seconds
from benchmarks.rig import IN_GROUP, IN_POOL, WHOLE_NODE, Json, Rig, rigged
from benchmarks.tables import print_table
from tonnage.kube.client.http import path_of
from tonnage.kube.informers.watch import Change, Watcher
from tonnage.model import labels as keys
from tonnage.sandbox.runtime import RUN_FOR

ARRIVAL_SECONDS, SAMPLE_SECONDS = 8, 5
TENANTS_AT_ONCE = 4
REPLICAS, JOB_PODS, MEMBERS = 6, 2, 3
YUNIKORN, PARTITION = "yunikorn.apache.org", "/ws/v1/partition/default"
PAGES = (
    *("/", "/api/overview", "/api/nodes", "/api/decisions", "/healthz"),
    *(f"{PARTITION}/{page}" for page in ("queues", "applications/active", "nodes", "usage/users")),
)


class Gauge(NamedTuple):
    name: str
    share: float = 0  # It may rise by this share,
    slack: int = 0  # and by this many.


GAUGES = (
    Gauge("Resident KiB", share=0.02),
    Gauge("Python's allocated blocks", share=0.02),
    Gauge("Tasks", slack=2),
    Gauge("Threads", slack=2),
    Gauge("Sockets", slack=2),
)


class Trend(NamedTuple):
    medians: list[float]  # Of the three parts that follow the warm-up.
    allowed: float

    @property
    def rise(self) -> float:
        return self.medians[-1] - self.medians[0]

    @property
    def is_flat(self) -> bool:
        return self.rise <= self.allowed

    def cells(self) -> dict[str, str]:
        figures = zip(
            ("Early", "Middle", "Late", "Rise", "Allowed"),
            (*self.medians, self.rise, self.allowed),
            strict=True,
        )
        return {name: f"{figure:,.0f}" for name, figure in figures}


def trend(gauge: Gauge, samples: Sequence[float]) -> Trend:
    warm = samples[len(samples) // 3 :]
    medians = [statistics.median(warm[len(warm) * n // 3 : len(warm) * (n + 1) // 3]) for n in range(3)]
    return Trend(medians, medians[0] * gauge.share + gauge.slack)


def tenant(number: int) -> list[Json]:
    """Returns a tenant's objects, namespace first. Some gangs need whole nodes, so the fleet varies."""
    home = f"tenant-{number}"
    user = {f"{YUNIKORN}/user.info": json.dumps({"user": f"user-{number}", "groups": [f"team-{number}"]})}
    web = make.template(f"web-{number}", f"{100 + number % 200}m", IN_POOL, user)
    spread = {"maxSkew": 3, "topologyKey": keys.HOSTNAME, "whenUnsatisfiable": "ScheduleAnyway"}
    web["spec"]["topologySpreadConstraints"] = [spread | {"labelSelector": make.selector(web)}]
    budget = {"maxUnavailable": 2, "selector": make.selector(web)}

    cpu = WHOLE_NODE if number % 6 == 0 else "200m"
    task = make.template(f"job-{number}", cpu, IN_GROUP, user | {RUN_FOR: "4s"}, restartPolicy="Never")
    task["spec"]["schedulerName"] = "default-scheduler" if number % 4 == 0 else "tonnage"
    job = {"completions": JOB_PODS, "parallelism": JOB_PODS, "template": task}

    cpu = WHOLE_NODE if number % 6 == 3 else "300m"
    group = {"name": f"workers-{number}", "minMember": MEMBERS, "minResource": {"cpu": cpu}}
    terms = {
        f"{YUNIKORN}/task-group-name": group["name"],
        f"{YUNIKORN}/task-groups": json.dumps([group | {"nodeSelector": IN_POOL}]),
    }
    return [
        make.manifest("v1", "Namespace", home),
        make.deployment(home, REPLICAS, web),
        make.manifest("policy/v1", "PodDisruptionBudget", f"web-{number}", home, spec=budget),
        make.manifest("batch/v1", "Job", f"job-{number}", home, spec=job),
        make.deployment(home, MEMBERS, make.template(f"gang-{number}", cpu, IN_POOL, user | terms)),
    ]


class Churn:
    def __init__(self, rig: Rig) -> None:
        self._rig, self._process = rig, psutil.Process(rig.tonnage.process.pid)
        self._ran: dict[str, set[str]] = {}  # By namespace.
        self.samples: list[tuple[float, ...]] = []  # In the order of GAUGES.
        self.tenants = self.pods = 0

    async def run(self, seconds: float) -> None:
        pods = Watcher(self._rig.admin, path_of("v1", "pods"), self._pod_changed)
        async with asyncio.TaskGroup() as owner:
            tasks = [owner.create_task(part) for part in (pods.run(), self._come_and_go())]
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                await asyncio.sleep(SAMPLE_SECONDS)
                self._rig.tonnage.check()
                self.samples.append(await self._sample())
            for task in tasks:
                task.cancel()

    async def _come_and_go(self) -> None:
        present: deque[Json] = deque()
        while True:
            manifests = tenant(self.tenants)
            await self._rig.apply(*manifests)
            present.append(manifests[0])
            self.tenants += 1
            await asyncio.sleep(ARRIVAL_SECONDS)
            if len(present) == TENANTS_AT_ONCE:
                await self._see_off(present.popleft())

    async def _see_off(self, namespace: Json) -> None:
        name = namespace["metadata"]["name"]
        ran = self._ran.setdefault(name, set())
        await make.until(lambda: len(ran) >= REPLICAS + JOB_PODS + MEMBERS, f"the pods of {name} to run")
        self.pods += len(ran)
        await self._rig.delete(namespace)

    def _pod_changed(self, change: Change) -> None:
        if not change.gone and json.loads(change.raw)["status"]["phase"] in ("Running", "Succeeded"):
            self._ran.setdefault(change.key.partition("/")[0], set()).add(change.key)

    async def _sample(self) -> tuple[float, ...]:
        url = self._rig.url
        for page in (*PAGES, "/metrics"):
            async with aiohttp.request("GET", url + page, raise_for_status=True) as answer:
                text = await answer.text()
        metrics = dict(re.findall(r"^(tonnage_\w+) (\S+)$", text, re.MULTILINE))
        family = [self._process, *self._process.children(recursive=True)]
        return (
            sum(each.memory_info().rss for each in family) // 1024,
            float(metrics["tonnage_allocated_blocks"]),
            float(metrics["tonnage_tasks"]),
            sum(each.num_threads() for each in family),
            sum(len(each.net_connections("all")) for each in family),
        )


async def measure(folder: Path, minutes: float) -> list[str]:
    """Prints the figures, and returns what is wrong."""
    async with rigged(folder, "--timing=rounds-every=30s") as rig:
        churn = Churn(rig)
        await churn.run(60 * minutes)
        used = cpu_seconds(rig.tonnage.process.pid)
    (folder / "samples.json").write_text(json.dumps(churn.samples))
    columns = zip(GAUGES, zip(*churn.samples, strict=True), strict=True)
    trends = {gauge.name: trend(gauge, samples) for gauge, samples in columns}
    print_table({"Median": name, **found.cells()} for name, found in trends.items())
    removed = Counter(bool(record.machine) for record in rig.azure.history if record.verb == "delete")
    print(
        f"\n{minutes:g} minutes, {churn.tenants} tenants, {churn.pods} pods. Bought and removed: "
        f"{removed[True]} nodes of the pool, {removed[False]} of the scale set. "
        f"Tonnage used {used:.0f} CPU seconds."
    )
    faults = [f"{name}: not flat" for name, found in trends.items() if not found.is_flat]
    if not (removed[True] and removed[False]):
        faults.append("nodes did not come and go in both the pool and the scale set")
    if "Traceback" in rig.log:
        faults.append("Tonnage's log holds a traceback")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--logs", type=Path, help="a folder to keep the logs and the samples in")
    args = parser.parse_args()
    if args.minutes < 1:
        parser.error("--minutes must be at least 1")
    with tempfile.TemporaryDirectory() as scratch:
        faults = asyncio.run(measure(args.logs or Path(scratch), args.minutes))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
