"""What stands in the way of a purchase: groups that cannot grow, blocked offerings and spent quotas."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from tonnage.decide.offerings.nodegroups.sources import why_inactive
from tonnage.model.market import Market
from tonnage.state.view import View
from tonnage.web.dashboard.bounds import paced, short

MOST_OBSTACLES = 40
_MOST_SIZES = 4
_NEARLY_SPENT = 0.8


class Obstacle(Struct, frozen=True):
    kind: str
    severe: bool  # It will not pass by itself.
    subject: str
    message: str


class Obstacles(Struct, frozen=True):
    rows: list[Obstacle]
    more: int


async def obstacles_in(view: View, market: Market) -> Obstacles:
    found = [*_of_groups(view), *_of_quotas(market), *await _of_offerings(market)]
    found.sort(key=lambda obstacle: not obstacle.severe)
    return Obstacles(found[:MOST_OBSTACLES], len(found[MOST_OBSTACLES:]))


def _of_groups(view: View) -> Iterator[Obstacle]:
    for name, group in sorted(view.groups.items()):
        if why := why_inactive(group):
            kind = "Missing group" if group.missing else "Unusable group"
            yield Obstacle(kind, True, short(name), short(f"it {why}"))
        elif group.template and not all(each.available for each in group.template.offerings):
            yield Obstacle(
                "Blocked group", False, short(name), short(f"it {group.fault or 'cannot grow now'}")
            )


def _of_quotas(market: Market) -> Iterator[Obstacle]:
    """Yields the nearly spent quotas. Unused ones are skipped, as most families have a limit of 0."""
    for _, quota in sorted(market.quotas.items()):
        if quota.used and quota.used >= _NEARLY_SPENT * quota.limit:
            message = f"{quota.used:,} of {quota.limit:,} vCPUs are in use"
            yield Obstacle("Azure quota", quota.used >= quota.limit, short(quota.name), message)


async def _of_offerings(market: Market) -> list[Obstacle]:
    """Returns an obstacle for each capacity type and zone, as one refusal may block hundreds of sizes."""
    blocked: defaultdict[tuple[str, str], set[tuple[int, str]]] = defaultdict(set)
    async for size in paced(size for sizes in market.instance_types.values() for size in sizes):
        for offering in size.offerings:
            if not offering.available:
                blocked[offering.capacity_type, offering.zone].add((size.vcpus, size.name))
    found = []
    for (capacity_type, zone), sizes in sorted(blocked.items()):
        names = ", ".join(name for _, name in sorted(sizes)[:_MOST_SIZES])
        rest = f" and {len(sizes) - _MOST_SIZES:,} more" if len(sizes) > _MOST_SIZES else ""
        subject = f"{capacity_type.capitalize()} in zone {zone}"
        found.append(Obstacle("Blocked offering", False, subject, f"not bought for now: {names}{rest}"))
    return found
