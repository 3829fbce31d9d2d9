"""Budgets of work. They count steps, never seconds, so that a plan replays on any machine."""

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import TypeVar

import numpy as np

T = TypeVar("T")


class WorkWithdrawn(BaseException):
    """Ends a decision that nobody waits for. It is no `Exception`, so no handler takes it for a failure."""


class WorkBudget:
    """The work that one whole decision may do: all that it needs, until another thread withdraws it."""

    def __init__(self) -> None:
        self.is_withdrawn = False
        self.checkpoints = 0  # Shows another thread that it is getting on.

    def withdraw(self) -> None:
        self.is_withdrawn = True

    def run(self, decide: Callable[[], T]) -> T:
        """Once the budget is withdrawn, the decision's next `checkpoint` raises WorkWithdrawn."""
        context = copy_context()
        context.run(_budget.set, self)
        return context.run(decide)


_budget: ContextVar[WorkBudget | None] = ContextVar("budget", default=None)


def checkpoint() -> None:
    """Raises if the work was withdrawn. Call it in every long loop; it never changes a decision."""
    if budget := _budget.get():
        budget.checkpoints += 1
        if budget.is_withdrawn:
            raise WorkWithdrawn


class Effort:
    """What one solve may do before it settles for what it has. A unit is about a microsecond."""

    def __init__(self, units: float) -> None:
        self.left = units
        self.rng = np.random.default_rng(0)

    def spend(self, units: float) -> None:
        checkpoint()
        self.left -= units

    @property
    def spent(self) -> bool:
        return self.left <= 0
