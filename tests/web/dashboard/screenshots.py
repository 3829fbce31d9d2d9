"""Pictures of both pages on the demo's workload: `python -m tests.web.dashboard.screenshots FOLDER`."""

import asyncio
import contextlib
import sys
from importlib import resources
from pathlib import Path

from msgspec import structs

from tests.web.dashboard.browser import Visit, find_chromium, launched, serving
from tonnage.cli.commands.demo import demo
from tonnage.cli.flags.offline import Offline
from tonnage.inputs.trace import read_trace
from tonnage.sim.clock import VirtualLoop
from tonnage.sim.simulation import SIMULATED, Scenario, Simulation
from tonnage.web.dashboard.routes import Dashboard
from tonnage.web.site import Source, make_app

MONDAY = 1767571200
BUSY_HOUR = 9.02


def demo_app(hours):
    """The dashboard of the real controllers, stopped that far into the demo's day."""
    examples = resources.files("tonnage") / "examples"
    given = Offline(files=[str(examples / "shop.yaml"), str(examples / "queues.yaml")])
    inputs = given.read()
    scenario = Scenario(
        objects=inputs.objects,
        market=inputs.market,
        trace=read_trace(str(examples / "jobs.csv")),
        config=structs.replace(SIMULATED, settings=given.settings()),
        start=MONDAY,
        seconds=hours * 3600,
        graceful=True,
    )

    async def play():
        simulation = Simulation(scenario)
        source = Source(simulation.controller.hub, context="demo-shop")
        dashboard = Dashboard(source)
        async with asyncio.TaskGroup() as owner:
            history = owner.create_task(dashboard.run())
            await simulation.run(lambda share: None)
            history.cancel()
        return make_app(source, dashboard.routes)

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(play())


def _down_to_nodes(page):
    box = page.locator("#nodes tbody tr").nth(5).bounding_box()
    return {"x": 0, "y": 0, "width": page.viewport_size["width"], "height": box["y"] + box["height"]}


def main(folder, hours=BUSY_HOUR):
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    demo(report=str(folder / "report.html"))
    app, program = (
        demo_app(float(hours)),
        find_chromium() or sys.exit("Install Chromium, or set TONNAGE_CHROMIUM"),
    )
    with serving(app) as url, launched(program) as browser:
        for name, address in {"dashboard": url, "report": (folder / "report.html").as_uri()}.items():
            for scheme in ("light", "dark"):
                with contextlib.closing(Visit(browser, color_scheme=scheme).page) as page:
                    page.goto(address)
                    page.locator(".chart .line").first.wait_for(state="attached")
                    page.screenshot(path=folder / f"{name}-{scheme}.png", full_page=True)
                    if (name, scheme) == ("dashboard", "light"):
                        page.screenshot(
                            path=folder / "dashboard.png", full_page=True, clip=_down_to_nodes(page)
                        )


if __name__ == "__main__":
    main(*sys.argv[1:])
