"""Times kube-scheduler, Tonnage and the ceiling as they bind a burst of pods on a real control plane.

python -m benchmarks.binding [--nodes N ...] [--pods N] [--workloads ...] [--contenders ...] [--repeats N]
python -m benchmarks.binding --scheduler-name NAME --kubeconfig FILE [--nodes N ...] [--pods N]

Each contender starts on a cluster that holds only nodes, and binds one pod. It is then stopped by a signal
while the burst is made. The clock runs from the signal that continues it to the last bind, and on to the
last Event. So each pays for hearing of the pods, and none for starting up. The ceiling only posts bindings
that were made beforehand. The simulator's checkers judge every placement.

With --scheduler-name it times a scheduler that is already running. That cannot be stopped, so making the
pods is timed too; --arriving does the same for the others. It adds a namespace and tainted Nodes with no
machine behind them, keeps its pods to those, and removes them all. Nothing renews their Leases, so keep a
heat under the 40 s after which a controller manager gives them up.
"""

import argparse
import asyncio
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.binding import table
from benchmarks.binding.cluster import BenchmarkError, Cluster, opened
from benchmarks.binding.contenders import Contender, Starter
from benchmarks.binding.heat import Heat, Result
from benchmarks.binding.table import Entry
from benchmarks.binding.workloads import MOST_PODS_PER_NODE, QUEUES, Burst, Workload, queue_config
from tonnage.kube.client.errors import ApiError
from tonnage.model.errors import InputError
from tonnage.sandbox.control_plane import ControlPlane
from tonnage.sandbox.processes import SandboxError


class Race:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self.results: dict[Entry, list[Result]] = defaultdict(list)

    async def on_own_plane(self, folder: Path, nodes: int, workload: Workload, repeat: int) -> None:
        """Runs the contenders on a new control plane, in an order that alternates between repeats."""
        with ControlPlane(folder, controller_manager=False, scheduler=False) as plane:
            starter, contenders = Starter(plane), self._args.contenders
            for contender in contenders:
                self.results.setdefault(Entry(nodes, workload, contender), [])
            async with opened(str(plane.kubeconfig)) as cluster:
                await cluster.add_nodes(nodes)
                for contender in contenders[::-1] if repeat % 2 else contenders:
                    async with cluster.namespace() as namespace:
                        burst = self._burst(
                            cluster, workload, namespace, contender.scheduler_name, contender.queued
                        )
                        result = await self._heat(cluster, plane, starter, contender, burst)
                    self._record(Entry(nodes, workload, contender), result)

    async def on_given_cluster(self, nodes: int, workload: Workload) -> None:
        name = self._args.scheduler_name
        async with opened(self._args.kubeconfig) as cluster:
            try:
                await cluster.add_nodes(nodes)
                async with cluster.namespace() as namespace:
                    heat = Heat(cluster, self._burst(cluster, workload, namespace, name))
                    async with heat.watched():
                        await heat.warm_up(events=True)
                        result = await heat.let_arrive(events=True)
                    await heat.check()
            finally:
                await cluster.remove_nodes()
        self._record(Entry(nodes, workload, name), result)

    async def _heat(
        self, cluster: Cluster, plane: ControlPlane, starter: Starter, contender: Contender, burst: Burst
    ) -> Result:
        if contender.queued:
            await cluster.create("configmaps", [queue_config()], burst.namespace)
        child, events = starter.start(contender, burst), contender.writes_events
        heat = Heat(cluster, burst, child, list(plane.children.values()))
        try:
            async with heat.watched():
                await (heat.stopped() if contender is Contender.CEILING else heat.warm_up(events=events))
                result = await (heat.let_arrive if self._args.arriving else heat.release_backlog)(
                    events=events
                )
        finally:
            child.kill()
        if contender.queued and "queues are in force" not in child.log.read_text():
            raise BenchmarkError(f"{contender} did not load the {QUEUES} queues")
        await heat.check()
        return result

    def _burst(
        self, cluster: Cluster, workload: Workload, namespace: str, scheduler: str, queued: bool = False
    ) -> Burst:
        return Burst(
            workload, self._args.pods, len(cluster.nodes), cluster.owner, namespace, scheduler, queued
        )

    def _record(self, entry: Entry, result: Result) -> None:
        self.results[entry].append(result)
        print(*entry, f"{result.pods / result.bound_s:.0f} pods/s", file=sys.stderr)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nodes", type=int, nargs="+", default=[5000, 500])
    parser.add_argument("--pods", type=int, default=3000)
    parser.add_argument("--workloads", type=Workload, nargs="+", choices=Workload, default=list(Workload))
    parser.add_argument("--contenders", type=Contender, nargs="+", choices=Contender)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--arriving", action="store_true", help="make the pods while the scheduler runs")
    parser.add_argument("--scheduler-name", metavar="NAME", help="time this running scheduler alone")
    parser.add_argument("--kubeconfig", metavar="FILE", help="of the cluster that it runs in")
    parser.add_argument("--logs", type=Path, help="a folder to keep the logs in")
    args = parser.parse_args()
    if bool(args.scheduler_name) != bool(args.kubeconfig):
        parser.error("--scheduler-name and --kubeconfig go together")
    if args.scheduler_name and args.contenders:
        parser.error("--contenders cannot be combined with --scheduler-name")
    if args.repeats < 1 or not 0 < args.pods <= MOST_PODS_PER_NODE * min(args.nodes):
        parser.error(f"give at least one repeat, and from 1 pod to {MOST_PODS_PER_NODE} for each node")
    if args.arriving and Contender.CEILING in (args.contenders or ()):
        parser.error("the ceiling cannot bind --arriving pods, as it watches nothing")
    usual = [each for each in Contender if not (args.arriving and each is Contender.CEILING)]
    args.contenders = args.contenders or usual
    return args


async def _run(args: argparse.Namespace, folder: Path) -> None:
    race = Race(args)
    for nodes in args.nodes:
        for workload in args.workloads:
            for repeat in range(args.repeats):
                if args.scheduler_name:
                    await race.on_given_cluster(nodes, workload)
                else:
                    await race.on_own_plane(folder / f"{nodes}-{workload}-{repeat}", nodes, workload, repeat)
    table.show(race.results)


def main() -> None:
    args = _arguments()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(_run(args, args.logs or Path(scratch)))
    except* (BenchmarkError, SandboxError, InputError, ApiError) as errors:
        cause: Exception = errors
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        print(f"error: {cause}", file=sys.stderr)
        sys.exit(1)


if __name__ == "__main__":
    main()
