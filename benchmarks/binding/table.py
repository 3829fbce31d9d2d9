"""The results, as Markdown."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from benchmarks.binding.contenders import Contender
from benchmarks.binding.heat import Result
from benchmarks.binding.workloads import Workload
from benchmarks.tables import print_table


class Entry(NamedTuple):
    nodes: int
    workload: Workload
    contender: str


def show(results: Mapping[Entry, Sequence[Result]]) -> None:
    print_table(_row(entry, results) for entry in results)
    if rates := [run.pods / run.created_s for runs in results.values() for run in runs if run.created_s]:
        print(f"\nMaking the pods is part of the time. They were made at {median(rates):,.0f} a second.")


def _row(entry: Entry, results: Mapping[Entry, Sequence[Result]]) -> dict[str, str]:
    """Returns a row of medians, compared with kube-scheduler if Events are written, else the ceiling."""
    runs = results[entry]
    events = round(median(run.events for run in runs))
    baseline = Contender.KUBE_SCHEDULER if events else Contender.CEILING
    baseline_runs = () if entry.contender == baseline else results.get(entry._replace(contender=baseline), ())
    bound = _rate(runs, baseline_runs, baseline, lambda run: run.bound_s)
    wrote_all = all(run.events >= run.pods for run in (*runs, *baseline_runs))
    done = _rate(runs, baseline_runs, baseline, lambda run: run.done_s) if wrote_all else ["", ""]
    return {
        "Burst": f"{entry.workload}, {entry.nodes:,} nodes",
        "Contender": entry.contender,
        "Pods/s": bound[0],
        "Ratio": bound[1],
        "Pods/s to the last Event": done[0],
        "Its ratio": done[1],
        "Events": f"{events:,}",
        "CPU ms/pod": _per_pod(runs, lambda run: run.cpu_s),
        "Servers' CPU ms/pod": _per_pod(runs, lambda run: run.server_cpu_s),
    }


def _rate(
    runs: Sequence[Result],
    baseline_runs: Sequence[Result],
    baseline: Contender,
    seconds: Callable[[Result], float],
) -> list[str]:
    rates = [run.pods / seconds(run) for run in runs]
    shown = f"{median(rates):,.0f}" + (f" ({min(rates):,.0f}-{max(rates):,.0f})" if len(rates) > 1 else "")
    if not baseline_runs:
        return [shown, ""]
    ratio = median(rates) / median(run.pods / seconds(run) for run in baseline_runs)
    return [shown, f"{ratio:.0%} of the ceiling" if baseline is Contender.CEILING else f"{ratio:.2f}x"]


def _per_pod(runs: Sequence[Result], cpu_s: Callable[[Result], float]) -> str:
    milliseconds = median(1000 * cpu_s(run) / run.pods for run in runs)
    return f"{milliseconds:.2f}" if milliseconds else ""
