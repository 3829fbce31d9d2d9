"""Caches instance types by node class variant, and drops them when their inputs change."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable

from tonnage.model.market import InstanceType
from tonnage.model.pools import NodeClass

TTL = 23 * 3600  # Only evicts variants that nobody asks for.

Types = tuple[InstanceType, ...]


def variant_of(node_class: NodeClass, default_max_pods: int) -> NodeClass:
    """Returns the cache's key: the class with only the nine fields that shape instance types."""
    return NodeClass(
        name="",
        image_family=node_class.image_family,
        os_disk_gb=node_class.os_disk_gb,
        max_pods=node_class.max_pods or default_max_pods,
        encryption_at_host=node_class.encryption_at_host,
        secure_boot=node_class.vtpm or node_class.secure_boot,  # Either means trusted launch.
        gpu_driver=node_class.gpu_driver,
        artifact_streaming=node_class.artifact_streaming,
        fips=node_class.fips,
        local_dns=node_class.local_dns,
    )


class TypeCache:
    """Instance types by variant. The generation is not in the key, or each change would leave a copy."""

    def __init__(
        self,
        build: Callable[[NodeClass], Awaitable[Types]],
        generation: Callable[[], Hashable],
        now: Callable[[], float],
    ) -> None:
        self._build, self._generation, self._now = build, generation, now
        self._entries: dict[NodeClass, tuple[Types, float]] = {}
        self._entries_generation: Hashable = None
        self._building = asyncio.Lock()  # Misses queue here and so build once. Hits never do.

    def __len__(self) -> int:
        return len(self._entries)

    async def get(self, variant: NodeClass) -> Types:
        if (types := self._hit(variant)) is not None:
            return types
        async with self._building:
            if (types := self._hit(variant)) is not None:
                return types
            began_in = self._generation()
            types = await self._build(variant)
            # A build that raced a change serves its caller only: a retry might never catch up.
            if self._generation() == began_in:
                self._entries[variant] = types, self._now() + TTL
            return types

    def _hit(self, variant: NodeClass) -> Types | None:
        if (generation := self._generation()) != self._entries_generation:
            self._entries, self._entries_generation = {}, generation
        now = self._now()
        for unused in [key for key, (_, until) in self._entries.items() if until <= now]:
            del self._entries[unused]
        entry = self._entries.get(variant)
        return entry[0] if entry else None
