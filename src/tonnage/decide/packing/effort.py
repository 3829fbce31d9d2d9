"""A budget of work. It counts steps, never seconds, so that a plan replays on any machine."""

import numpy as np


class Effort:
    """One unit is about a microsecond on a small server."""

    def __init__(self, units: float) -> None:
        self.left = units
        self.rng = np.random.default_rng(0)

    def spend(self, units: float) -> None:
        self.left -= units

    @property
    def spent(self) -> bool:
        return self.left <= 0
