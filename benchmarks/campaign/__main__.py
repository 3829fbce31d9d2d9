"""Runs a range of seeds, and prints how often each kind of fault struck.

python -m benchmarks.campaign [--seeds 2000] [--first 0] [--processes 2]
python -m benchmarks.campaign --replay SEED
"""

import argparse
import asyncio
import logging
import signal
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from benchmarks.campaign.trial import Verdict, trial
from benchmarks.campaign.worlds import setup_of
from benchmarks.tables import print_table
from tonnage.sim.faults.kinds import Kind

_MOST_CPU_SECONDS = 60


class _Narrator(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"{asyncio.get_running_loop().time():8.2f}   {record.getMessage()}")


def replay(seed: int) -> list[Verdict]:
    """Prints the faults, then each change in the cluster among the controller's log lines."""
    print(*(f"--fault {fault}" for fault in setup_of(seed).scenario.faults), sep="\n")
    log = logging.getLogger("tonnage")
    log.addHandler(_Narrator())
    log.setLevel(logging.INFO)
    verdict = trial(seed, narrate=True)
    print(*verdict.violations, sep="\n")
    return [verdict]


def _limited_trial(seed: int) -> Verdict:
    """Runs a trial under a CPU limit, since a controller that spins would stop virtual time."""

    def give_up(*frame: object) -> None:
        raise SystemExit  # The event loop lets no other exception through.

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_CPU_SECONDS)
    try:
        return trial(seed)
    except SystemExit:
        return Verdict(seed, (f"it takes over {_MOST_CPU_SECONDS} CPU seconds",), {}, {}, _MOST_CPU_SECONDS)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def campaign(seeds: range, processes: int) -> list[Verdict]:
    verdicts = []
    with ProcessPoolExecutor(processes, initializer=logging.disable) as pool:
        for verdict in pool.map(_limited_trial, seeds):
            verdicts.append(verdict)
            if verdict.violations:
                print(f"seed {verdict.seed}: {verdict.violations[0]}")
                print(f"  python -m benchmarks.campaign --replay {verdict.seed}", flush=True)
    _summarise(verdicts)
    return verdicts


def _summarise(verdicts: list[Verdict]) -> None:
    struck = {kind: [count for each in verdicts if (count := each.fired.get(kind))] for kind in Kind}
    print_table(
        [
            {"Fault": f"`{kind}`", "Seeds": f"{len(n):,}", "Strikes": f"{sum(n):,}"}
            for kind, n in struck.items()
        ]
    )
    work = sum((Counter(each.work) for each in verdicts), Counter[str]())
    failed, cpu = sum(bool(each.violations) for each in verdicts), sum(each.cpu_seconds for each in verdicts)
    print(f"\n{len(verdicts):,} seeds, {failed:,} failed; {cpu / len(verdicts):.2f} CPU seconds a seed.")
    print(", ".join(f"{count:,} {what}" for what, count in work.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=2000, help="how many")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--replay", type=int, metavar="SEED", help="run one, and tell all that happens")
    args = parser.parse_args()
    if min(args.seeds, args.processes) < 1:
        parser.error("--seeds and --processes must be at least 1")
    seeds = range(args.first, args.first + args.seeds)
    verdicts = campaign(seeds, args.processes) if args.replay is None else replay(args.replay)
    sys.exit(any(each.violations for each in verdicts))


if __name__ == "__main__":
    main()
