"""Deletes named instances, and finds out what became of a deletion whose outcome was unknown."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Sequence

from tonnage.control.groups.link import Link
from tonnage.control.groups.roster import reborn
from tonnage.control.hub import Hub
from tonnage.control.signals import backoff, severity
from tonnage.decide.groups.stock import is_active, why_inactive
from tonnage.model.groups import InstanceState, NodeGroup
from tonnage.ports import PortError

log = logging.getLogger(__name__)

_PATIENCE = 120.0


class NotDeletedError(Exception):
    """The instances stay, as far as can be known."""


def spare(group: NodeGroup) -> int:
    """How many instances it has above its minimum."""
    return min(len(_staying(group)), group.target or 0) - group.min_size


async def delete(
    hub: Hub,
    link: Link,
    name: str,
    provider_ids: Sequence[str],
    *,
    still: Callable[[], bool],
    force: bool = False,
) -> None:
    """Each try reads the group and asks whether they should `still` go. `force` crosses the minimum."""
    give_up_at, refusal = hub.now() + _PATIENCE, ""
    judged, wanted = hub.view.groups.get(name), set(map(str.lower, provider_ids))
    nodes = [node.name for node in hub.view.nodes.values() if node.provider_id.lower() in wanted]
    for failures in itertools.count(1):
        try:
            for node in nodes:
                await hub.confirm_pods_on(node)
            async with link.turn(name):
                group = await link.read(name)
                if not is_active(group):
                    raise NotDeletedError(f"node group {name} {why_inactive(group)}")
                if not reborn(judged, group).isdisjoint(wanted):
                    raise NotDeletedError("an instance's ID now belongs to another VM")
                staying = _staying(group)
                if not (left := [staying[key] for key in map(str.lower, provider_ids) if key in staying]):
                    return
                if len(left) > spare(group) and not force:
                    raise NotDeletedError(
                        f"node group {name} would fall below its minimum of {group.min_size}"
                    )
                if not still():
                    raise NotDeletedError("an instance has come into use")
                if refusal and hub.now() >= give_up_at:
                    raise NotDeletedError(f"Azure did not accept the deletion: {refusal}")
                await link.remove(group, left, 0 if force else group.min_size)
                return
        except PortError as error:
            log.log(severity(error), "deleting instances of node group %s: %s", name, error)
            if name not in hub.view.groups or hub.now() >= give_up_at:
                raise NotDeletedError(str(error)) from None
            refusal = str(error)
        await asyncio.sleep(backoff(failures))


def _staying(group: NodeGroup) -> dict[str, str]:
    instances = (each for each in group.instances if each.state is not InstanceState.DELETING)
    return {each.provider_id.lower(): each.provider_id for each in instances}
