"""Nodes that no pod asks for: those that bring a group up to its minimum."""

from collections.abc import Iterator

import numpy as np
from msgspec import structs

from tonnage.decide.capacity.group_claims import sizes, zone_counts
from tonnage.decide.offerings.batch import OfferCache
from tonnage.decide.offerings.limits import allowance
from tonnage.decide.placement.launches import free_names, launch_of
from tonnage.decide.settings import Settings
from tonnage.model.market import Market
from tonnage.model.plan import Launch, Purpose
from tonnage.state.view import View


def short_groups(view: View, settings: Settings) -> dict[str, int]:
    """How many nodes each group lacks, if minimums are enforced."""
    if not settings.groups.enforce_node_group_min_size:
        return {}
    size = sizes(view)
    return {name: lack for name, group in view.groups.items() if (lack := group.min_size - size[name]) > 0}


def top_ups(view: View, market: Market, settings: Settings, cache: OfferCache) -> Iterator[Launch]:
    """Yields the launches that bring groups to their minimums, within cluster totals and Azure quota."""
    short = short_groups(view, settings)
    offers, in_zone = cache.offers(view, market, [], settings), zone_counts(view)
    allowed = allowance(view, market, offers, sum(short.values()))
    left = allowed.left.copy()
    for name, lack in sorted(short.items()):
        rows = np.flatnonzero(offers.of_pool(name) & offers.in_group & offers.available).tolist()
        by_zone, names = {offers.all[row].offering.zone: row for row in rows}, free_names(name, view)
        for _ in range(lack if rows else 0):
            zone = min(by_zone, key=in_zone[name].__getitem__)
            if (allowed.cost[:, by_zone[zone]] > left).any():
                break
            left -= allowed.cost[:, by_zone[zone]]
            in_zone[name][zone] += 1
            launch = launch_of(offers, by_zone[zone], next(names), [], [offers.all[by_zone[zone]].size.name])
            yield structs.replace(launch, purpose=Purpose.GROUP_MINIMUM)
