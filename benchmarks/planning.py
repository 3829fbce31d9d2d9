"""Plans for pending pods over the whole built-in catalogue, and prints how time and memory grow.

python -m benchmarks.planning [--pods N ...] [--shapes few|distinct] [--topology no|yes] [--profile]

Each case runs in a process of its own. The plan is one call from a view to claims, with the table of offers
still to build; it includes first fit as a baseline, and the check of the result. "With bound" adds the lower
bound and the baseline, as `tonnage plan` does. Memory is what all of that adds to the process's peak.
"""

import argparse
import itertools
import multiprocessing
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NamedTuple

from benchmarks.planning_cases import NODE_CLASS, Case
from benchmarks.processes import resident_mib
from benchmarks.tables import print_table
from tonnage.azure.catalog.builtin import builtin_catalog
from tonnage.azure.catalog.instance_types import market
from tonnage.decide.provision import plan
from tonnage.decide.settings import Settings
from tonnage.model.plan import PriceBounds
from tonnage.model.pods import Pod
from tonnage.sim.checkers import check_plan
from tonnage.state.view import View

_SAMPLE_SECONDS = 0.002
_BOUND, _OTHER = "bound", "other"
# The first of these modules of `decide` that is on the stack names the phase.
_PHASES = {
    "placement.price_bounds": _BOUND,
    "packing": "solver",
    "placement.settle": "settle",
    "placement.first_fit": "first fit",
    "placement.units": "greedy",
    "placement.greedy": "greedy",
    "placement.optimise": "items",
    "placement.launches": "launches",
    "admission.waits": "waits",
    "admission.turns": "turns",
    "offerings": "offers",
}


class Result(NamedTuple):
    seconds: dict[str, float]  # Of CPU, by phase.
    wall_seconds: float
    mib: float
    shapes: int
    nodes: int
    price: PriceBounds

    @property
    def plan_seconds(self) -> float:
        return sum(self.seconds.values()) - self.seconds.get(_BOUND, 0)


def _phase(frame: FrameType | None) -> str:
    modules = []
    while frame:
        modules.append(frame.f_globals.get("__name__", "").removeprefix("tonnage.decide."))
        frame = frame.f_back
    return next((name for at, name in _PHASES.items() if any(m.startswith(at) for m in modules)), _OTHER)


@contextmanager
def _sampled() -> Iterator[dict[str, float]]:
    """Samples CPU seconds by phase. C calls delay signals, so each sample weighs the time elapsed."""
    seconds: dict[str, float] = defaultdict(float)
    last = time.process_time()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last
        before, last = last, time.process_time()
        seconds[_phase(frame)] += last - before

    signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, _SAMPLE_SECONDS, _SAMPLE_SECONDS)
    try:
        yield seconds
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def measure(case: Case, seed: int, bound: bool, check: bool) -> Result:
    objects, on_sale = case.objects(seed), market(builtin_catalog(), [NODE_CLASS], "eastus")
    view = View(objects)
    mib, started = resident_mib(os.getpid()), time.perf_counter()
    with _sampled() as seconds:
        result = plan(view, on_sale, 0, Settings(price_bounds=bound))
    mib, wall_seconds = resident_mib(os.getpid(), peak=True) - mib, time.perf_counter() - started
    faults = [f"{wait.pod} waits: {wait.message}" for wait in result.waiting]
    if faults := faults + (check_plan(objects, on_sale, result) if check else []):
        raise RuntimeError("\n".join([f"{case} has {len(faults)} faults", *faults[:10]]))
    shapes = len({pod.spec.requests for pod in objects if isinstance(pod, Pod)})
    price = result.listed or PriceBounds(usd_per_hour=sum(launch.usd_per_hour for launch in result.launches))
    return Result(dict(seconds), wall_seconds, mib, shapes, len(result.launches), price)


def _summary(result: Result, smaller: Result | None) -> dict[str, str]:
    price = result.price
    is_comparable = price.baseline and price.baseline_comparable
    return {
        "Nodes": f"{result.nodes:,}",
        "Plan, CPU s": f"{result.plan_seconds:.2f}",
        "Growth": f"{result.plan_seconds / smaller.plan_seconds:.1f}x" if smaller else "",
        "With bound, CPU s": f"{sum(result.seconds.values()):.2f}",
        "Wall s": f"{result.wall_seconds:.2f}",
        "MiB": f"{result.mib:.0f}",
        "MiB growth": f"{result.mib / smaller.mib:.1f}x" if smaller and smaller.mib else "",
        "$/h": f"{price.usd_per_hour:,.2f}",
        "Over bound": f"{price.usd_per_hour / price.lower_bound - 1:.1%}" if price.lower_bound else "",
        "Under first fit": f"{1 - price.usd_per_hour / price.baseline:.1%}" if is_comparable else "",
    }


def _profile(result: Result) -> dict[str, str]:
    phases = (*reversed(_PHASES.values()), _OTHER)
    return {phase.capitalize(): f"{result.seconds.get(phase, 0):.2f}" for phase in phases}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--pods", type=int, nargs="+", default=[1_000, 10_000, 100_000])
    parser.add_argument("--shapes", choices=["few", "distinct"], nargs="+", default=["few", "distinct"])
    parser.add_argument("--topology", choices=["no", "yes"], nargs="+", default=["no", "yes"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--profile", action="store_true", help="add the CPU seconds of each phase")
    parser.add_argument("--no-bound", action="store_true", help="leave out the bound and the baseline")
    parser.add_argument("--no-check", action="store_true", help="leave out the independent checkers")
    return parser.parse_args()


def _rows(args: argparse.Namespace) -> Iterator[dict[str, str]]:
    for topology, shapes in itertools.product(args.topology, args.shapes):
        smaller = None
        for pods in args.pods:
            case = Case(pods, shapes == "distinct", topology == "yes")
            with multiprocessing.get_context("spawn").Pool(1) as process:
                result = process.apply(measure, (case, args.seed, not args.no_bound, not args.no_check))
            row = {"Pods": f"{pods:,}", "Shapes": f"{result.shapes:,}", "Topology": topology}
            yield row | _summary(result, smaller) | (_profile(result) if args.profile else {})
            smaller = result


if __name__ == "__main__":
    print_table(_rows(_arguments()))
