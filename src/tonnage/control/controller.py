"""All the reconcilers, wired together under one owner."""

import asyncio

from tonnage.control.hub import Hub
from tonnage.control.lifecycle import Lifecycle
from tonnage.control.provisioner import Planner, Provisioner
from tonnage.control.scheduler import Scheduler
from tonnage.control.sweeper import Sweeper


class Controller:
    def __init__(self, hub: Hub, planner: Planner) -> None:
        self.hub = hub
        self.sweeper = Sweeper(hub)
        self.provisioner = Provisioner(hub, planner, placed=lambda: self.scheduler.wake())
        self.scheduler: Scheduler = Scheduler(hub, self.provisioner.trigger, self.sweeper.notice)
        self.lifecycle = Lifecycle(hub)

    async def run(self) -> None:
        """Until cancelled. If one part fails, the rest stop and the error reaches the caller."""
        parts = {
            "watch": self.hub.run,
            "schedule": self.scheduler.run,
            "bind": self.scheduler.binder.run,
            "provision": self.provisioner.run,
            "claim": self.provisioner.creator.run,
            "report": self.provisioner.reporter.run,
            "lifecycle": self.lifecycle.reconciler.run,
            "sweep": self.sweeper.run,
        }
        async with asyncio.TaskGroup() as owner:
            for name, part in parts.items():
                owner.create_task(part(), name=name)
