"""`tonnage demo`."""

from importlib import resources

from tonnage.cli.commands.simulate import simulate
from tonnage.cli.flags import options
from tonnage.cli.flags.options import Format
from tonnage.cli.render.console import say
from tonnage.cli.render.report_file import Report
from tonnage.cli.render.simulate_report import Baseline


def demo(report: Report = None, output: options.Output = Format.TABLE) -> None:
    """Simulate a day of a bundled example, beside buying for every pending pod."""
    with resources.as_file(resources.files("tonnage") / "examples") as folder:
        manifests, queues, trace = (str(folder / name) for name in ("shop.yaml", "queues.yaml", "jobs.csv"))
        say("A day of an invented web shop, with queues of ETL, reports and training, from no nodes.")
        simulate(
            files=[manifests, queues],
            trace=trace,
            length="24h",
            baseline=Baseline.BLIND,
            report=report,
            output=output,
        )
        say(f"To see the first purchase and why: tonnage plan -f {manifests}")
