"""How many more nodes each spot size in each zone may give a pool.

A limit for each of thousands of offerings would swamp the packer, so they are dealt out over a few. A node
draws one n-th of its limit where n more are allowed, which keeps every offering within its own share.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tonnage.decide.offerings.nodegroups.sources import GroupPool
from tonnage.decide.offerings.offers import Offers
from tonnage.model.labels import CAPACITY_TYPE, INSTANCE_TYPE, SPOT, ZONE
from tonnage.model.resources import CPU
from tonnage.state.machines import Machine
from tonnage.state.table import Ints

_MOST_NODES = 1000  # Of one offering in one plan.
WHOLE = _MOST_NODES**2  # Large enough that rounding an n-th down never lets one more through.
_FEWEST_LIMITS, _MOST_LIMITS = 12, 64


def spot_draws(
    machines: Sequence[Machine], offers: Offers, share: float, growth: Mapping[str, int]
) -> Iterator[tuple[str, Ints]]:
    """For each limit, its pool and what each offer draws. `growth` has the millicores that pools gain."""
    is_spot = offers.table.column(CAPACITY_TYPE).among([SPOT])
    cores = np.maximum(offers.capacity(CPU), 1)
    limits = min(max(math.ceil(2 / share), _FEWEST_LIMITS), _MOST_LIMITS)
    for pool_id, (pool, _) in enumerate(offers.stock.pools):
        rows = np.flatnonzero(is_spot & offers.available & (offers.pool_ids == pool_id))
        if isinstance(pool, GroupPool) or not len(rows):
            continue
        members = [machine for machine in machines if machine.pool == pool.name]
        allowed = share * (sum(each.capacity.get(CPU, 0) for each in members) + growth.get(pool.name, 0))
        have = Counter(
            (labels.get(INSTANCE_TYPE), labels.get(ZONE))
            for labels in (machine.labels for machine in members)
            if labels.get(CAPACITY_TYPE) == SPOT
        )
        # Offerings of like value for money are the packer's alternatives, so they get different limits.
        numbers: dict[tuple[str, str], int] = {}
        draws = np.zeros((limits, len(offers)), dtype=np.int64)
        for row in rows[np.argsort(offers.price[rows] / cores[rows], kind="stable")].tolist():
            offering = offers.all[row].size.name, offers.all[row].offering.zone
            more = min(max(int(allowed / cores[row] + 1e-9), 1) - have[offering], _MOST_NODES)
            number = numbers.setdefault(offering, len(numbers) % limits)
            draws[number, row] = WHOLE // more if more > 0 else WHOLE + 1
        yield from ((pool.name, cost) for cost in draws[: len(numbers)])
