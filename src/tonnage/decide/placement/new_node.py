"""A node to be bought, whose size stays open while pods join it."""

from collections.abc import Mapping
from operator import le

import numpy as np
from msgspec import Struct, structs

from tonnage.decide.offerings.batch import Offerings, Preference
from tonnage.state.table import Ints, Mask


class NewNode(Struct, frozen=True, gc=False):
    """Each pod narrows the offers that could hold them all. Those are listed only when asked for."""

    offerings: Offerings
    cell: int
    among: Mask  # The offers that it could be when empty.
    load: tuple[int, ...]
    preferences_of: Mapping[Preference, int]  # How many of its pods have each.
    offer: int = -1  # The best one that the limits allow.
    penalty: int = 0  # On that offer.

    @classmethod
    def empty(cls, offerings: Offerings, cell: int) -> "NewNode":
        return cls(offerings, cell, offerings.cells[cell], (0,) * len(offerings.resources), {})

    @property
    def able(self) -> Ints:
        """The offers that hold its pods, cheapest first."""
        holds, offers = self.among.copy(), self.offerings.offers
        for room, amount in zip(self.offerings.room, self.load, strict=True):
            holds &= room >= amount
        for preference in self.preferences_of:
            holds &= preference.welcome
        able = holds.nonzero()[0]
        return able[offers.flexible(able)] if offers.has_min_values else able

    def penalties_on(self, offers: Ints) -> Ints:
        """Summed over its pods."""
        each = (pods * preference.penalty[offers] for preference, pods in self.preferences_of.items())
        return sum(each, np.zeros(len(offers), dtype=np.int64))

    def with_pod(self, preference: Preference, load: tuple[int, ...]) -> "NewNode":
        """On the offer that it has, whether or not that `still_holds` it."""
        preferences_of = {**self.preferences_of, preference: self.preferences_of.get(preference, 0) + 1}
        penalty = self.penalty + preference.penalty.item(self.offer)
        return NewNode(self.offerings, self.cell, self.among, load, preferences_of, self.offer, penalty)

    def still_holds(self, newcomer: Preference) -> bool:
        offerings, offer = self.offerings, self.offer
        if (
            offer < 0
            or not newcomer.welcome[offer]
            or not all(map(le, self.load, offerings.rooms.by_offer[offer]))
        ):
            return False
        return not offerings.offers.has_min_values or offer in self.able

    def as_offer(self, offer: int) -> "NewNode":
        penalty = sum(
            pods * preference.penalty.item(offer) for preference, pods in self.preferences_of.items()
        )
        return structs.replace(self, offer=offer, penalty=penalty)
