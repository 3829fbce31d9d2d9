"""Replays a workload with and without consolidation, beside first fit with one replacement a move.

python -m benchmarks.consolidation DATA [--workload openb|daily]

DATA is a folder with openb_pod_list_default.csv and azure-vm-sizes-eastus.csv.
"""

import argparse
import logging
import math
import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import structs

from benchmarks.packing import AGENT
from tonnage.cli.render import words
from tonnage.cli.render.console import show, show_table
from tonnage.decide.provision import plan
from tonnage.decide.settings import Settings
from tonnage.inputs.scenario import Inputs, read_inputs
from tonnage.inputs.trace import read_trace
from tonnage.model.frozen import FrozenMap
from tonnage.model.labels import ZONE
from tonnage.model.pods import Owner, Pod, PodQuery, PodSpec, Spread
from tonnage.model.pools import Consolidation, NodePool
from tonnage.model.resources import CPU, GIB, MEMORY
from tonnage.model.selectors import equal_to
from tonnage.model.trace import TracedPod
from tonnage.sim.simulation import SIMULATED, Outcome, Scenario, simulate
from tonnage.sim.tally import percentile
from tonnage.state.view import View

DAY, STEP, SAMPLES = 86400, 300, 200
POOLS = Path(__file__).with_name("openb-pools.yaml")


def daily_cycle(seed: int, days: int = 2, services: int = 20) -> Iterator[TracedPod]:
    """Invents services whose replicas vary over the day, from a quarter of their peak to all of it."""
    rng = random.Random(seed)
    for number in range(services):
        name, cores = f"service-{number}", rng.choice([0.25, 0.5, 0.5, 1, 1, 2, 4])
        requests = FrozenMap({CPU: int(cores * 1000), MEMORY: int(cores * rng.choice([1, 2, 4, 8]) * GIB)})
        labels = FrozenMap({"app": name})
        spread = (Spread(PodQuery(equal_to(labels), ("default",)), ZONE, 1),) if number % 4 == 0 else ()
        spec = PodSpec(requests=requests, scheduler_name="tonnage", spread=spread)
        replica = Pod(
            namespace="default", name=name, spec=spec, labels=labels, owner=Owner("ReplicaSet", name)
        )
        peak, noon = rng.randint(4, 24), rng.gauss(14, 2) * 3600
        running: list[tuple[int, float]] = []
        for at in range(0, days * DAY, STEP):
            wanted = math.ceil(peak * (0.625 + 0.375 * math.cos(2 * math.pi * (at - noon) / DAY)))
            while len(running) > wanted:  # The newest goes first, as a ReplicaSet has it.
                serial, since = running.pop()
                yield TracedPod(structs.replace(replica, name=f"{name}-{serial}-{since:.0f}"), since, at)
            running += [(serial, at) for serial in range(len(running), wanted)]
        for serial, since in running:
            yield TracedPod(structs.replace(replica, name=f"{name}-{serial}-{since:.0f}"), since, days * DAY)


def _inputs(data: Path) -> Inputs:
    catalog = str(data / "azure-vm-sizes-eastus.csv")
    return read_inputs([str(POOLS)], catalog=catalog, usage=None, region="eastus")


def floor(data: Path, trace: Sequence[TracedPod], *, agent: bool) -> float:
    """Returns the cost if nodes came at once and moved for free, packing sampled moments as one batch."""
    inputs, end = _inputs(data), max(each.leaves or each.arrives for each in trace)
    moments = [(n + 0.5) * end / SAMPLES for n in range(SAMPLES)]
    pods = [
        structs.replace(each.pod, name=f"{each.pod.name}-{n}", spec=structs.replace(each.pod.spec, spread=()))
        for each in trace
        for n, at in enumerate(moments)
        if each.arrives <= at < (math.inf if each.leaves is None else each.leaves)
    ]
    view = View([*inputs.objects, *[AGENT] * agent, *pods])
    price = plan(view, inputs.market, 0, Settings(price_bounds=True)).listed
    assert price is not None
    return price.lower_bound * end / SAMPLES / 3600


def replay(data: Path, trace: Sequence[TracedPod], *, agent: bool, moves: bool, first_fit: bool) -> Outcome:
    inputs = _inputs(data)
    policy = Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED if moves else Consolidation.WHEN_EMPTY
    objects = [
        structs.replace(o, consolidation=policy) if isinstance(o, NodePool) else o for o in inputs.objects
    ]
    config = structs.replace(SIMULATED, settings=structs.replace(SIMULATED.settings, first_fit=first_fit))
    return simulate(
        Scenario(objects=objects + [AGENT] * agent, market=inputs.market, trace=trace, config=config)
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--workload", choices=["openb", "daily"], action="append")
    parser.add_argument("--seed", type=int, default=1, help="Of the daily cycle.")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    runs = {"First fit, one replacement": (True, True), "Tonnage, empty nodes only": (False, False)}
    runs["Tonnage"] = True, False
    for workload in args.workload or ["daily", "openb"]:
        is_daily = workload == "daily"
        trace = (
            list(daily_cycle(args.seed))
            if is_daily
            else read_trace(str(args.data / "openb_pod_list_default.csv"))
        )
        rows, baseline = [], 0.0
        for name, (moves, first_fit) in runs.items():
            began = time.process_time()
            outcome = replay(args.data, trace, agent=is_daily, moves=moves, first_fit=first_fit)
            baseline = baseline or outcome.usd
            waits = [f"{percentile(outcome.waits, 95):.0f}", f"{sum(outcome.waits) / 3600:.1f}"]
            counts = [f"{n:,}" for n in (outcome.evictions, outcome.nodes_launched, len(outcome.violations))]
            spent = [words.usd(outcome.usd), f"{1 - outcome.usd / baseline:.1%}"]
            rows.append([name, *spent, *waits, *counts, f"{time.process_time() - began:.0f}"])
        least = floor(args.data, trace, agent=is_daily)
        rows.append(["Floor", words.usd(least), f"{1 - least / baseline:.1%}", *[""] * 6])
        show(f"{workload}: {len(trace):,} pods", "bold")
        headers = [
            "Spent",
            "Saving",
            "Wait 95%, s",
            "All waits, h",
            "Evictions",
            "Nodes",
            "Violations",
            "CPU s",
        ]
        show_table(["", *headers], rows, right=headers)


if __name__ == "__main__":
    main()
