"""A node to be bought, whose size stays open while pods join it."""

from collections.abc import Mapping
from operator import le

import numpy as np
from msgspec import Struct, structs

from tonnage.decide.offerings.batch import Shop, Taste
from tonnage.state.table import Ints, Mask


class NewNode(Struct, frozen=True, gc=False):
    """Each pod narrows the offers that could hold them all. Those are listed only when asked for."""

    shop: Shop
    cell: int
    among: Mask  # The offers that it could be when empty.
    load: tuple[int, ...]
    tastes: Mapping[Taste, int]  # How many of its pods have each.
    offer: int = -1  # The best one that the budgets allow.
    regret: int = 0  # On that offer.

    @classmethod
    def empty(cls, shop: Shop, cell: int) -> "NewNode":
        return cls(shop, cell, shop.cells[cell], (0,) * len(shop.resources), {})

    @property
    def able(self) -> Ints:
        """The offers that hold its pods, cheapest first."""
        holds, offers = self.among.copy(), self.shop.offers
        for room, amount in zip(self.shop.room, self.load, strict=True):
            holds &= room >= amount
        for taste in self.tastes:
            holds &= taste.welcome
        able = holds.nonzero()[0]
        return able[offers.flexible(able)] if offers.has_min_values else able

    def regrets_on(self, offers: Ints) -> Ints:
        """Summed over its pods."""
        each = (pods * taste.regret[offers] for taste, pods in self.tastes.items())
        return sum(each, np.zeros(len(offers), dtype=np.int64))

    def with_pod(self, taste: Taste, load: tuple[int, ...]) -> "NewNode":
        """On the offer that it has, whether or not that `still_holds` it."""
        tastes = {**self.tastes, taste: self.tastes.get(taste, 0) + 1}
        regret = self.regret + taste.regret.item(self.offer)
        return NewNode(self.shop, self.cell, self.among, load, tastes, self.offer, regret)

    def still_holds(self, newcomer: Taste) -> bool:
        shop, offer = self.shop, self.offer
        if (
            offer < 0
            or not newcomer.welcome[offer]
            or not all(map(le, self.load, shop.rooms.by_offer[offer]))
        ):
            return False
        return not shop.offers.has_min_values or offer in self.able

    def as_offer(self, offer: int) -> "NewNode":
        regret = sum(pods * taste.regret.item(offer) for taste, pods in self.tastes.items())
        return structs.replace(self, offer=offer, regret=regret)
