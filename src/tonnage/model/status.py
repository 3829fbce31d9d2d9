"""What Tonnage reports on pools and node classes, in the fields that Karpenter uses."""

from msgspec import Struct

from tonnage.model.frozen import EMPTY
from tonnage.model.nodes import Condition
from tonnage.model.resources import Resources
from tonnage.model.selectors import Selector


class PoolStatus(Struct, frozen=True, kw_only=True):
    nodes: int = 0
    resources: Resources = EMPTY  # Summed capacity.
    conditions: tuple[Condition, ...] = ()


class Image(Struct, frozen=True):
    id: str
    requirements: Selector = ()


class ClassStatus(Struct, frozen=True, kw_only=True):
    images: tuple[Image, ...] = ()
    kubernetes_version: str = ""
    conditions: tuple[Condition, ...] = ()  # Ready among them.

    @property
    def fault(self) -> Condition | None:
        """The first condition that keeps the class from being used."""
        return next((condition for condition in self.conditions if condition.status is not True), None)
