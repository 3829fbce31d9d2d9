"""Rechecks purchase limits, as concurrent plans may each count on the same room under one."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tonnage.decide.offerings.batch import OfferCache
from tonnage.decide.offerings.limits import Outlook, allowance
from tonnage.decide.settings import Settings
from tonnage.model.labels import CAPACITY_TYPE, INSTANCE_TYPE, ZONE
from tonnage.model.market import Market
from tonnage.model.plan import Launch
from tonnage.model.resources import CPU
from tonnage.state.view import View


def still_affordable(
    view: View, market: Market, settings: Settings, launches: Sequence[Launch], cache: OfferCache
) -> bool:
    """Whether limits, caps and quota allow all of them, beside the claims that the view has by now."""
    if not launches:
        return True
    offers = cache.offers(view, market, [], settings)
    growth: Counter[str] = Counter()
    rows = []
    for launch in launches:
        same = offers.of_pool(launch.claim.group or launch.pool) & (
            offers.in_group == bool(launch.claim.group)
        )
        for key in (INSTANCE_TYPE, ZONE, CAPACITY_TYPE):
            same &= (
                offers.table.column(key).among([value]) if (value := launch.claim.labels.get(key)) else True
            )
        if not same.any():
            return False
        rows.append(int(same.argmax()))
        growth[launch.pool] += launch.claim.capacity.get(CPU, 0)
    allowed = allowance(view, market, offers, len(rows), Outlook(growth))
    return bool(np.all(allowed.cost[:, rows].sum(axis=1) <= allowed.left))
