"""Makes headroom yield to real pods that wait for a limit, a cap or Azure quota."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from tonnage.decide.fit.asks import prefilter
from tonnage.decide.fit.rules import all_pass
from tonnage.decide.offerings.limits import LIMIT_REASONS, PER_SCALE_UP, SPOT_SHARE, Outlook, allowance
from tonnage.decide.offerings.offers import Offers
from tonnage.model.labels import CAPACITY_TYPE, INSTANCE_TYPE
from tonnage.model.market import Market
from tonnage.model.plan import Reason, Wait
from tonnage.model.pods import Pod
from tonnage.state.table import CEILING, Mask
from tonnage.state.view import View

_AT_A_LIMIT = (*LIMIT_REASONS, Reason.GANG_NO_ROOM, Reason.RESERVED)


def starved(view: View, waits: Iterable[Wait]) -> list[Pod]:
    keys = (wait.pod for wait in waits if wait.reason in _AT_A_LIMIT)
    return [pod for key in keys if (pod := view.unplaced.get(key))]


def set_aside(view: View, market: Market, offers: Offers, pods: Iterable[Pod]) -> Outlook:
    """Sets aside what these pods need of each limit, except for a pod that exceeds a whole limit."""
    asks, _ = prefilter(pods, view.storage)
    allowed = allowance(view, market, offers, CEILING)
    whole = np.array([min(each.limit, CEILING) for each in allowed.limits], dtype=np.int64)
    possible = (allowed.cost <= whole[:, None]).all(axis=0)
    examples, needs = {ask.shape: ask for ask in asks}, np.zeros(len(allowed.limits))
    for shape, count in Counter(ask.shape for ask in asks).items():
        costs = allowed.cost[:, all_pass(offers.checks(examples[shape]), offers.on_sale_to(shape) & possible)]
        least = np.where(costs > 0, costs, np.inf).min(axis=1, initial=np.inf)
        needs += np.where(np.isfinite(least), least, 0) * count
    shared = [limit.resource != SPOT_SHARE and limit.owner != PER_SCALE_UP for limit in allowed.limits]
    needs *= shared
    barred: Mask = np.logical_or.reduce(allowed.cost[needs > allowed.left] > 0)
    for kept in view.reservations:
        barred |= np.array(
            [o.size.name in kept.sizes and o.pool.name in kept.pools for o in offers.all], bool
        )
    return Outlook(owed=dict(zip(allowed.limits, map(int, needs), strict=True)), spoken_for=barred)


def in_the_way(view: View, offers: Offers, outlook: Outlook, idle: Iterable[str]) -> list[str]:
    """Returns the idle nodes whose removal would free some of what was set aside."""
    if (barred := outlook.spoken_for) is None:
        return []
    drawing = (offers.all[index] for index in np.flatnonzero(barred))
    kinds = {(offer.pool.name, offer.size.name, offer.offering.capacity_type) for offer in drawing}
    groups = {offers.all[index].pool.name for index in np.flatnonzero(barred & offers.in_group)}
    return [
        each.name
        for each in filter(None, map(view.machine, idle))
        if each.group in groups
        or (each.pool, each.labels.get(INSTANCE_TYPE), each.labels.get(CAPACITY_TYPE)) in kinds
    ]
