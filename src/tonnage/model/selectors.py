"""Requirements on labels, and the selectors built from them."""

from collections.abc import Iterable, Mapping
from enum import StrEnum

from msgspec import Struct

# Stands for `matchFields` on a node's name. No label key can contain angle brackets.
NODE_NAME = "<metadata.name>"


class Operator(StrEnum):
    IN = "In"
    NOT_IN = "NotIn"
    EXISTS = "Exists"
    DOES_NOT_EXIST = "DoesNotExist"
    GT = "Gt"
    LT = "Lt"
    GTE = "Gte"  # Karpenter only, as is the next.
    LTE = "Lte"


class Requirement(Struct, frozen=True, cache_hash=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def allows(self, value: str | None) -> bool:
        """Whether a label with this value, or an absent one, meets the requirement."""
        match self.operator:
            case Operator.IN:
                return value in self.values
            case Operator.NOT_IN:
                return value not in self.values
            case Operator.EXISTS:
                return value is not None
            case Operator.DOES_NOT_EXIST:
                return value is None
        have, bound = _integer(value), _integer(self.values[0])
        if have is None or bound is None:
            return False
        match self.operator:
            case Operator.GT:
                return have > bound
            case Operator.LT:
                return have < bound
            case Operator.GTE:
                return have >= bound
            case Operator.LTE:
                return have <= bound

    def __str__(self) -> str:
        key = "metadata.name" if self.key == NODE_NAME else self.key
        if self.operator is Operator.IN and len(self.values) == 1:
            return f"{key}={self.values[0]}"
        return (
            f"{key} {self.operator} [{', '.join(self.values)}]" if self.values else f"{key} {self.operator}"
        )


def _integer(text: str | None) -> int | None:
    """Reads a label as Kubernetes does: an optional sign, then digits that fit 64 bits."""
    digits = text[1:] if text and text[0] in "+-" else text
    if not (text and digits and digits.isascii() and digits.isdigit() and len(digits) < 64):
        return None
    return number if -(2**63) <= (number := int(text)) < 2**63 else None


# All requirements must hold, so the empty selector matches everything.
Selector = tuple[Requirement, ...]
# One term must hold, so no terms match nothing.
NodeSelector = tuple[Selector, ...]


def matches(selector: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(requirement.allows(labels.get(requirement.key)) for requirement in selector)


def equal_to(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, Operator.IN, (value,)) for key, value in sorted(labels.items()))


def show_selector(selector: Selector) -> str:
    return ", ".join(map(str, selector)) or "any labels"
