"""Solves under the spot share cap, which depends on the size that the plan itself gives a pool."""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from msgspec import structs

from tonnage.decide.offerings.limits import AS_IT_IS, SPOT_SHARE, Outlook
from tonnage.decide.placement.draft import Draft
from tonnage.model.labels import SPOT
from tonnage.model.resources import CPU

T = TypeVar("T")
_GUESSES = 3
_LIKE_VALUE = 1.25  # The ratio of prices per core.


def with_growth(solve: Callable[[Outlook], T], draft_of: Callable[[T], Draft], base: Outlook = AS_IT_IS) -> T:
    """Solves for the pools as they are, which is always safe, and again for the size that they then reach.

    A later result stands only if it buys all the cores that it counted on.
    """
    safe = solve(base)
    first = draft_of(safe)
    offerings, asks = first.offerings, first.offerings.ties.asks
    pools = {limit.owner for limit in offerings.allowance.limits if limit.resource == SPOT_SHARE}
    if not pools or not (first.unplaced(asks) or _pays_for_spreading(first)):
        return safe
    guess = _requested(first)
    for pool in pools:
        offers = offerings.offers.of_pool(pool)
        hopeful = (ask for ask in first.unplaced(asks) if np.any(offerings.choices(ask).able & offers))
        guess[pool] += sum(ask.spec.requests.get(CPU, 0) for ask in hopeful)
    for _ in range(_GUESSES if any(guess.values()) else 0):
        result = solve(structs.replace(base, growth=guess))
        draft = draft_of(result)
        if _has_grown(draft, guess):
            return result if draft.score(asks) < first.score(asks) else safe
        guess &= _requested(draft)
    return safe


def _pays_for_spreading(draft: Draft) -> bool:
    """Whether spreading costs enough to solve again. Among many sizes of like value it does not."""
    bought = [draft.offerings.offers.all[node.offer] for node in draft.nodes.values()]
    per_core = [offer.offering.usd_per_hour / max(offer.capacity.get(CPU, 0), 1) for offer in bought]
    on_demand = any(offer.offering.capacity_type != SPOT for offer in bought)
    return len(bought) > 1 and (on_demand or max(per_core) > _LIKE_VALUE * min(per_core))


def _requested(draft: Draft) -> Counter[str]:
    """By pool, the millicores of the pods on new nodes: the least that any packing of them buys."""
    millicores: Counter[str] = Counter()
    for step in draft.steps:
        if node := draft.nodes.get(step.row):
            millicores[draft.offerings.offers.all[node.offer].pool.name] += step.ask.spec.requests.get(CPU, 0)
    return millicores


def _has_grown(draft: Draft, guess: Counter[str]) -> bool:
    bought = [draft.offerings.offers.all[node.offer] for node in draft.nodes.values()]
    return all(
        sum(offer.capacity.get(CPU, 0) for offer in bought if offer.pool.name == pool) >= guess[pool]
        for pool in {offer.pool.name for offer in bought if offer.offering.capacity_type == SPOT}
    )
