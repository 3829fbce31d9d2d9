"""Stands by for the pools, groups and scheduler names that another installation of Tonnage owns."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec import structs

from tonnage.control.coexistence.ownership import ANOTHER_OWNS, Ceded
from tonnage.control.runtime.hub import Hub
from tonnage.model.coexistence import EVERY_POOL, GROUP, POOL, SCHEDULER, Duty, DutyList, Shares
from tonnage.ports.errors import PortError

log = logging.getLogger(__name__)

_REMIND_EVERY = 30 * 60  # Events expire.


class Duties(Protocol):
    every: float  # The seconds between renewals.

    async def take(self, wanted: frozenset[Duty], keep_groups: bool) -> Shares:
        """Takes or renews those of the wanted duties that no other has. `keep_groups`: and those it had."""


class Installations:
    """Await `look` before the hub runs, so that nothing of another's is changed."""

    def __init__(
        self, hub: Hub, duties: Duties, recall: Callable[[], Awaitable[None]], *, pools: bool, groups: bool
    ) -> None:
        """`recall` reads what the last owner remembered. `pools` and `groups` say what it buys from."""
        self._hub, self._duties, self._recall, self._has_groups = hub, duties, recall, groups
        settings = hub.config.settings
        self._named = {Duty(SCHEDULER, name) for name in settings.scheduler_names or ()}
        if pools:
            self._named |= {Duty(POOL, name) for name in settings.node_pools or [EVERY_POOL.name]}
        self._shares = Shares()
        self._turn = asyncio.Lock()
        self._told, self._told_at = "", -math.inf
        self.changed: Callable[[], None] = lambda: None
        hub.ownership.take_groups = self._try

    async def run(self) -> None:
        while True:
            if self._hub.synced.is_set():  # The pools must be known.
                self._tell()
            await asyncio.sleep(self._duties.every)
            await self._try()

    async def look(self) -> None:
        async with self._turn:
            ownership, before = self._hub.ownership, self._shares
            is_unlisted = self._has_groups and not ownership.listed_groups
            shares = await self._duties.take(self._wanted(), is_unlisted)
            # What was lost is left alone at once. What was gained waits for its last owner's record.
            if gained := {duty: name for duty, name in before.theirs.items() if duty not in shares.theirs}:
                self._settle(Shares(shares.ours.difference(gained), {**gained, **shares.theirs}))
                await self._recall()
            self._settle(shares)

    def added_to(self, ceded: Ceded) -> Ceded:
        """Returns what is ceded to other controllers, with all that this installation does not own."""
        ours, theirs = self._shares.ours, self._shares.theirs
        left = (self._wanted() - ours).union(theirs)
        names = {kind: frozenset(d.name for d in left if d.kind == kind) for kind in (POOL, GROUP, SCHEDULER)}
        return structs.replace(
            ceded,
            pools=ceded.pools or (ANOTHER_OWNS if EVERY_POOL in left else ""),
            named_pools=names[POOL],
            groups=None if ceded.groups is None else ceded.groups | names[GROUP],
            status_map=ceded.status_map or (bool(names[GROUP]) and not any(duty.is_group for duty in ours)),
            schedulers=ceded.schedulers | names[SCHEDULER],
            everything=bool(theirs) and not ours,
        )

    async def _try(self) -> None:
        try:
            await self.look()
        except PortError as error:  # The fence closes if this lasts.
            log.warning("renewing the duties: %s", error)
            self.changed()  # A group that is new stays ceded.

    def _wanted(self) -> frozenset[Duty]:
        groups = self._hub.ownership.listed_groups
        return frozenset(self._named | {Duty(GROUP, name.lower().partition("/")[0]) for name in groups})

    def _settle(self, shares: Shares) -> None:
        self._shares, theirs = shares, shares.theirs
        self._hub.ownership.standing_by = "; ".join(
            f"{owner} owns {', '.join(str(duty) for duty in sorted(theirs) if theirs[duty] == owner)}"
            for owner in sorted(set(theirs.values()))
        )
        self.changed()

    def _tell(self) -> None:
        hub, why = self._hub, self._hub.ownership.standing_by
        if why and (why != self._told or hub.now() >= self._told_at + _REMIND_EVERY):
            message = (
                f"Another Tonnage is running: {why}. This one stands by for that, and takes over when the "
                "other is gone. To have both work, give them different pools, groups and scheduler names"
            )
            log.warning("%s", message)
            self._told_at = hub.now()
            hub.cluster.announce(DutyList(), "StandingBy", message, warning=True)
            for _, pool in sorted(hub.view.pools.items()):
                if pool.left_because == ANOTHER_OWNS:
                    hub.cluster.announce(pool, "StandingBy", message, warning=True)
        elif self._told and not why:
            log.info("the other Tonnage is gone, so this one takes over")
            hub.cluster.announce(DutyList(), "TookOver", f"Tonnage has taken over. Until now, {self._told}")
        self._told = why
