"""Runs the ways of arranging pods that suit a batch, and keeps the best result."""

from collections.abc import Sequence

from tonnage.decide.arrange.draft import Draft
from tonnage.decide.arrange.first_fit import first_fit
from tonnage.decide.arrange.greedy import fill_existing
from tonnage.decide.arrange.items import separating_rules
from tonnage.decide.arrange.optimise import optimise
from tonnage.decide.arrange.search import MOST_PODS, search
from tonnage.decide.arrange.settle import settle
from tonnage.decide.fit.asks import Ask
from tonnage.decide.supply.shop import Shop


class Arrangement:
    def __init__(self, shop: Shop, asks: Sequence[Ask], *, only_first_fit: bool = False) -> None:
        self.shop = shop
        self._asks = asks
        self._base = Draft(shop)
        fill_existing(self._base, shop.ties.groups(asks))
        self.rest = self._base.unplaced(asks)  # The pods that found no room on what exists.
        self.baseline: Draft | None = None  # First fit for `rest`, if it had to be worked out.
        self.proven = False  # Whether every arrangement was considered.
        self.best = self._choose(only_first_fit)

    def _choose(self, only_first_fit: bool) -> Draft:
        shop, asks = self.shop, self._asks
        if not self.rest:
            return settle(shop, self._base.layout(), asks)
        if only_first_fit:
            return settle(shop, self._first_fit().layout(), asks)
        drafts = []
        contenders = [
            ask for ask in asks if shop.choices(ask).buyable.any() or self._base.fit.suitable(ask.shape).any()
        ]
        waiting = self._base.unplaced(contenders)
        if len(waiting) <= MOST_PODS:
            # With few pods in all, who gets the room that exists is searched too.
            whole = len(contenders) <= MOST_PODS
            start = Draft(shop, budgets=False) if whole else self._base.copy(budgets=False)
            found = search(start, contenders if whole else waiting)
            drafts.append(settle(shop, found.layout, asks))
            self.proven = found.exhaustive and found.layout.same_outcome(drafts[0].layout())
            if self.proven:
                return drafts[0]
        apart = separating_rules(shop, preferences=shop.preferences)
        drafts.append(settle(shop, optimise(self._base, self.rest, apart), asks))
        hard = separating_rules(shop, preferences=False)
        if shop.allowance.budgets and hard != apart and drafts[-1].unplaced(waiting):
            # Placing pods outranks preferences, and keeping pods apart may be what exhausts the budgets.
            drafts.append(settle(shop, optimise(self._base, self.rest, hard), asks))
        if self._first_fit().score(asks) < min(draft.score(asks) for draft in drafts):
            drafts.append(settle(shop, self._first_fit().layout(), asks))
        return min(drafts, key=lambda draft: draft.score(asks))

    def _first_fit(self) -> Draft:
        if self.baseline is None:
            self.baseline = self._base.copy()
            first_fit(self.baseline, self.rest)
        return self.baseline
