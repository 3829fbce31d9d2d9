"""Keeps time on unneeded nodes, and starts removing those whose time is up."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping, Sequence

from tonnage.control.background import Thinker
from tonnage.control.groups import marks
from tonnage.control.groups.drain import Drain
from tonnage.control.groups.link import Link
from tonnage.control.groups.metrics import Metrics
from tonnage.control.hub import Hub
from tonnage.control.supervisor import DecisionError, surviving
from tonnage.decide.budgets import deletions_left
from tonnage.decide.groups.removals import calm_times, choose
from tonnage.decide.groups.unneeded import NO_PLACE, Survey, Unneeded, identity_of, survey
from tonnage.model.plan import Stay

log = logging.getLogger(__name__)


class Shrinker:
    def __init__(
        self, hub: Hub, link: Link, metrics: Metrics, grown_at: Mapping[str, float], think: Thinker
    ) -> None:
        self._hub, self._grown_at, self._think = hub, grown_at, think
        self._policy = hub.config.settings.groups
        self._since: dict[str, float] = {}
        self._was: dict[str, tuple[object, bool]] = {}  # Its identity, and whether it was ready.
        self._resting: dict[str, tuple[float, Stay]] = {}
        self._deleted_at: dict[str, float] = {}  # By group, as is the next.
        self._failed_at: dict[str, float] = {}
        self.going: dict[str, Unneeded] = {}
        self.candidates: list[Unneeded] = []
        self.stays: dict[str, Stay] = {}
        self.in_cooldown = False
        self._drain = Drain(hub, link, metrics, self.going)

    async def scan(self, owner: asyncio.TaskGroup, *, halted: bool) -> None:
        hub = self._hub
        found = None
        if self._policy.scale_down_enabled and hub.may_act and not halted:
            with contextlib.suppress(DecisionError), surviving(hub):
                found = await self._survey(hub.now())
        if found is None:
            self._since, self.candidates, self.stays = {}, [], {}  # Nobody saw that they stayed unneeded.
        else:
            removals = self._decide(found, hub.now())
            self.going.update((each.node, each) for each in removals)
            hub.view.scaling_down.update(self.going)
            batches: dict[str, list[Unneeded]] = {}
            for each in removals:  # A group's empty nodes go in one write.
                batches.setdefault(f"node {each.node}" if each.pods else f"group {each.group}", []).append(
                    each
                )
            for name, batch in batches.items():
                owner.create_task(self._remove(batch), name=f"remove {name}")
        if hub.cluster.current:
            await marks.tidy(hub, {each.node: self._since[each.node] for each in self.candidates}, self.going)

    async def _survey(self, now: float) -> Survey:
        """Without the nodes that have gone, or been taken by a move, while it was made."""
        view, policy, since, going = self._hub.view, self._policy, dict(self._since), list(self.going)
        self._resting = {name: entry for name, entry in self._resting.items() if entry[0] > now}
        resting = {name: stay for name, (_, stay) in self._resting.items()}
        found = await self._think(
            view, lambda seen: survey(seen, now, policy, since=since, going=going, resting=resting)
        )
        unneeded = [
            each
            for each in found.unneeded
            if identity_of(view, each.node) == each.identity and each.node not in view.moving
        ]
        return Survey(unneeded, found.stays)

    def _decide(self, found: Survey, now: float) -> list[Unneeded]:
        view, policy = self._hub.view, self._policy
        for name, stay in found.stays.items():
            if stay.reason == NO_PLACE:
                self._resting.setdefault(name, (now + policy.unremovable_node_recheck_timeout, stay))
        self._since = {
            each.node: self._since.get(each.node, now)
            if self._was.get(each.node) == (each.identity, each.ready)
            else now
            for each in found.unneeded
        }
        self._was = {each.node: (each.identity, each.ready) for each in found.unneeded}
        calm_at = calm_times(view, policy, self._grown_at, self._deleted_at, self._failed_at)
        going = list(self.going.values())
        deletions, _ = deletions_left(view, self._hub.config.settings.caps, now)
        choice = choose(
            view,
            found.unneeded,
            now,
            policy,
            since=self._since,
            calm_at=calm_at,
            going=going,
            deletions=deletions + len(going),
        )
        before, self.stays = self.stays, found.stays | choice.stays
        for name, stay in self.stays.items():
            if name not in before or before[name].reason != stay.reason:
                log.debug("node %s stays: %s", name, stay.message)
        self.candidates = choice.candidates
        self.in_cooldown = any(now < at for at in calm_at.values())
        return choice.removals

    async def _remove(self, batch: Sequence[Unneeded]) -> None:
        """The next scan opens the nodes that stay, and starts their clocks again."""
        removed, failed = await self._drain.remove(batch)
        if removed:
            self._deleted_at[batch[0].group] = self._hub.now()
        if failed:
            self._failed_at[batch[0].group] = self._hub.now()
        for each in batch:
            del self.going[each.node]
            self._hub.view.scaling_down.discard(each.node)
            self._since.pop(each.node, None)
