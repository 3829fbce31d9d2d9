"""`tonnage demo`."""

from importlib import resources

from tonnage.cli import options
from tonnage.cli.console import say
from tonnage.cli.options import Format
from tonnage.cli.simulate import simulate


def demo(output: options.Output = Format.TABLE) -> None:
    """Simulate a day of a bundled example, beside first fit."""
    with resources.as_file(resources.files("tonnage") / "examples") as folder:
        manifests, trace = folder / "shop.yaml", folder / "jobs.csv"
        say("A day of an invented web shop, with its ETL and training jobs, starting from no nodes.")
        simulate(files=[str(manifests)], trace=str(trace), length="24h", compare=True, output=output)
        say(f"To see the first purchase and why: tonnage plan -f {manifests}")
