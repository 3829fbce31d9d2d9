"""Restarts the API server and etcd under a real `tonnage run`, and judges what becomes of the cluster.

python -m benchmarks.outage [--all] [--only WORD]... [--logs FOLDER]

Each round begins some work, and strikes in the middle of it:

  binding   80 small pods arrive for nodes that exist, and a few are bound.
  buying    Six pods need a node each, from a NodePool and a scale set, and Azure has just taken an order.
  draining  A node with 12 pods under a disruption budget is deleted, and the first pod has been evicted.

A short outage restarts the process at once. A long one outlasts the Lease, so Tonnage exits, and is started
again with a kubelet's back-off. The controller manager is restarted too, or its watches, which back off for
up to a minute, would be what is timed. The usual twelve rounds hold every pair of work, process, signal and
length; --all runs the 24 combinations.

"Down" lasts until the API server is ready. From then, "Binds" lasts until a new pod is bound, and "All run"
until every pod is Running where it should. It exits with 1 if the witness saw a fault.
"""

import argparse
import asyncio
import contextlib
import itertools
import logging
import signal
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import rig as make
from benchmarks.outage_witness import Witness, is_leaving
from benchmarks.rig import IN_GROUP, IN_POOL, WHOLE_NODE, Json, Rig, rigged, until
from benchmarks.tables import print_table
from tonnage.kube.client.errors import ApiError
from tonnage.state.avoidance import Backoff

LONG_SECONDS = 25  # The Lease lasts 15.
GRACE_SECONDS = 5  # From SIGTERM to SIGKILL. An API server would wait a minute for its watches to end.
KUBELET_BACKOFF = Backoff(10, 300)
ANCHORS, SMALL_PODS, LARGE_PODS, DRAINED_PODS = 2, 80, 3, 12

Row = dict[str, object]


class Round(NamedTuple):
    work: str
    victim: str
    signal: str
    length: str


def rounds(*, every: bool) -> list[Round]:
    choices = ("kube-apiserver", "etcd"), ("SIGKILL", "SIGTERM"), ("short", "long")
    return [
        Round(work, *(pair[pick] for pair, pick in zip(choices, picks, strict=True)))
        for number, work in enumerate(("binding", "buying", "draining"))
        for picks in itertools.product((0, 1), repeat=3)
        if every or sum(picks) % 2 == number % 2
    ]


class Work(NamedTuple):
    manifests: list[Json]
    is_done: Callable[[], bool]
    needs_vms: int


class Trial:
    def __init__(self, rig: Rig, witness: Witness) -> None:
        self._rig, self._witness = rig, witness
        self._names = (f"app-{number}" for number in itertools.count())
        self._restarts = 0

    async def anchor(self) -> None:
        """Starts two nodes that must stay throughout, with room for the small pods."""
        await self._rig.apply(make.deployment("default", ANCHORS, self._whole_nodes("anchor", IN_POOL)))
        await until(lambda: len(self._witness.running("anchor")) == ANCHORS, "the first nodes")

    async def play(self, turn: Round) -> Row:
        witness, victim = self._witness, self._rig.plane.children[turn.victim]
        began, anchors, self._restarts = self._rig.azure.clock(), self._anchors(), 0
        faults_before = len(witness.faults)
        begin: dict[str, Callable[[Callable[[], None]], Awaitable[Work]]] = {
            "binding": self._bind,
            "buying": self._buy,
            "draining": self._drain,
        }
        async with alongside(self._restart_tonnage()):
            work = await begin[turn.work](lambda: victim.process.send_signal(signal.Signals[turn.signal]))
            struck_at = time.monotonic()
            if work.is_done():
                witness.faults[f"the work was over before the outage in {turn}"] = None
            await until(
                lambda: victim.process.poll() is not None or time.monotonic() > struck_at + GRACE_SECONDS,
                "its end",
            )
            victim.kill()
            await asyncio.sleep(LONG_SECONDS if turn.length == "long" else 0)
            victim.restart()
            await self._api_server_is_ready()
            back_at = time.monotonic()
            self._rig.plane.children["kube-controller-manager"].restart()
            late = make.pod("default", make.template(app := next(self._names), "10m", IN_POOL))
            await self._rig.apply(late)
            await until(lambda: any("nodeName" in pod["spec"] for pod in witness.pods_of(app)), "a new bind")
            binding_at = time.monotonic()
            await until(lambda: witness.running(app) and work.is_done(), f"every pod to run after {turn}")
            recovered_at = time.monotonic()
            await self._rig.delete(late, *work.manifests)
            await self._clear_up()
        witness.judge_purchases(began, work.needs_vms)
        if self._anchors() != anchors:
            witness.faults[f"pods that must not be disturbed were replaced in {turn}"] = None
        return {
            **dict(zip(("During", "Process", "Signal", "Outage"), turn, strict=True)),
            "Down, s": f"{back_at - struck_at:.1f}",
            "Binds, s": f"{binding_at - back_at:.1f}",
            "All run, s": f"{recovered_at - back_at:.1f}",
            "Restarts": self._restarts,
            "Faults": len(witness.faults) - faults_before,
        }

    async def _bind(self, strike: Callable[[], None]) -> Work:
        witness, app = self._witness, next(self._names)
        manifests = [make.deployment("default", SMALL_PODS, make.template(app, "10m", IN_POOL))]
        await self._rig.apply(*manifests)
        await until(
            lambda: sum("nodeName" in pod["spec"] for pod in witness.pods_of(app)) >= 5, "a few binds"
        )
        strike()
        return Work(manifests, lambda: len(witness.running(app)) == SMALL_PODS, 0)

    async def _buy(self, strike: Callable[[], None]) -> Work:
        apps = {next(self._names): where for where in (IN_POOL, IN_GROUP)}
        manifests = [make.deployment("default", LARGE_PODS, self._whole_nodes(*app)) for app in apps.items()]
        before = len(self._rig.azure.vms)
        await self._rig.apply(*manifests)
        await until(lambda: len(self._rig.azure.vms) > before, "an order")
        strike()
        running = self._witness.running
        return Work(manifests, lambda: all(len(running(app)) == LARGE_PODS for app in apps), 2 * LARGE_PODS)

    async def _drain(self, strike: Callable[[], None]) -> Work:
        witness, app = self._witness, next(self._names)
        pods = make.template(app, "250m", IN_POOL)
        apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "anchor"}}}
        pods["spec"]["affinity"] = {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
        }
        budget = {"maxUnavailable": 3, "selector": make.selector(pods)}
        manifests = [
            make.deployment("default", DRAINED_PODS, pods),
            make.manifest("policy/v1", "PodDisruptionBudget", app, "default", spec=budget),
        ]
        await self._rig.apply(*manifests)
        await until(lambda: len(witness.running(app)) == DRAINED_PODS, "the pods that are to be evicted")
        node = witness.running(app)[0]["spec"]["nodeName"]
        await self._rig.delete(make.manifest("v1", "Node", node))
        await until(lambda: len(witness.running(app)) < DRAINED_PODS, "an eviction")
        strike()

        def is_done() -> bool:
            return sum(pod["spec"]["nodeName"] != node for pod in witness.running(app)) == DRAINED_PODS

        return Work(manifests, is_done, 2)

    @staticmethod
    def _whole_nodes(app: str, where: Json) -> Json:
        return make.template(app, WHOLE_NODE, where, {"karpenter.sh/do-not-disrupt": "true"})

    def _anchors(self) -> set[str]:
        return {pod["metadata"]["uid"] for pod in self._witness.pods_of("anchor") if not is_leaving(pod)}

    async def _clear_up(self) -> None:
        witness = self._witness
        try:
            await until(lambda: len(witness.pods) == ANCHORS and not witness.surplus(), "the surplus to go")
        except TimeoutError:
            witness.faults[f"leaked: {', '.join(witness.surplus())}"] = None

    async def _api_server_is_ready(self) -> None:
        """Whether /readyz and a listing both succeed, since /readyz can lag behind etcd's exit."""
        async with asyncio.timeout(make.PATIENCE_SECONDS):
            while True:
                with contextlib.suppress(ApiError):
                    for path in ("/readyz", "/api/v1/namespaces"):
                        await self._rig.admin.request("GET", path, timeout_s=1)
                    return
                self._rig.plane.check()
                await asyncio.sleep(0.1)

    async def _restart_tonnage(self) -> None:
        """Restarts Tonnage as a kubelet would: at once, and then after 10 s, 20 s and so on."""
        tonnage = self._rig.tonnage
        while True:
            await asyncio.sleep(0.1)
            if tonnage.process.poll() is not None:
                await asyncio.sleep(KUBELET_BACKOFF.seconds(self._restarts) if self._restarts else 0)
                tonnage.restart()
                self._restarts += 1


@contextlib.asynccontextmanager
async def alongside(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    async with asyncio.TaskGroup() as owner:
        task = owner.create_task(work)
        yield
        task.cancel()


async def measure(folder: Path, turns: Sequence[Round]) -> tuple[list[Row], list[str]]:
    """Runs the rounds, and returns the table's rows and the faults."""
    async with rigged(folder) as rig:
        witness = Witness(rig)
        trial, rows = Trial(rig, witness), []
        async with alongside(witness.run()):
            await trial.anchor()
            for turn in turns:
                rows.append(await trial.play(turn))
                print(*rows[-1].values(), file=sys.stderr)
    if "Traceback" in rig.log:
        witness.faults["Tonnage's log holds a traceback"] = None
    return rows, list(witness.faults)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--all", action="store_true")
    words = sorted({word for turn in rounds(every=True) for word in turn})
    parser.add_argument("--only", action="append", default=[], choices=words, help="rounds with this word")
    parser.add_argument("--logs", type=Path, help="a folder to keep the logs in")
    args = parser.parse_args()
    turns = [turn for turn in rounds(every=args.all) if set(args.only) <= set(turn)]
    if not turns:
        parser.error("no round has all of those words. Drop one, or add --all")
    logging.getLogger("tonnage").setLevel(logging.ERROR)  # The emulated kubelets complain of every outage.
    with tempfile.TemporaryDirectory() as scratch:
        rows, faults = asyncio.run(measure(args.logs or Path(scratch), turns))
    print_table(rows)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
