"""The operator's choices that shape a decision."""

from msgspec import Struct


class Settings(Struct, frozen=True, kw_only=True):
    preferences: bool = True  # Whether to meet pods' preferences where that is possible.
    surcharge_usd_per_hour: float = 0  # Per node, on top of its price: OS disk, licences.
    first_fit: bool = False  # Buy as the baseline would, to compare whole runs against it.
    yardsticks: bool = False  # Work out the lower bound and the baseline. A live loop has no use for them.
