"""Hides the node class of pools and claims that Tonnage must leave alone, so no decision changes them."""

from collections.abc import Collection, Iterator
from typing import TypeVar

from msgspec import structs

from tonnage.decide.settings import Settings
from tonnage.model.nodes import NodeClaim
from tonnage.model.pools import NodePool
from tonnage.model.wording import nearest, show_value

T = TypeVar("T")

NOT_NAMED = "--node-pool does not name it"


def as_owned(obj: T, settings: Settings, objection: str = "") -> T:
    """Returns the object as decisions should see it. With an `objection`, every pool is left alone."""
    if isinstance(obj, NodePool) and obj.node_class:
        if why := objection if settings.names_pool(obj.name) else NOT_NAMED:
            return structs.replace(obj, node_class="", left_because=why)
    elif isinstance(obj, NodeClaim) and obj.node_class and (objection or not settings.names_pool(obj.pool)):
        return structs.replace(obj, node_class="")
    return obj


def unknown_pools(settings: Settings, pools: Collection[str]) -> Iterator[str]:
    for name in sorted((settings.node_pools or frozenset()).difference(pools)):
        hint = f"The nearest is {near}" if (near := nearest(name, pools, likeness=0.5)) else "Check the name"
        yield f"--node-pool: there is no NodePool {show_value(name)}. {hint}."
