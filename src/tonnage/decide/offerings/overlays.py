"""NodeOverlays: the operator's corrections to prices and extended resources."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tonnage.model.pools import NodeOverlay
from tonnage.state.table import Ints, Mask, NodeTable

_PRICE = ""  # Among the things that an overlay sets; no resource has this name.


class Overlaid(Struct):
    usd_per_hour: NDArray[np.float64]
    capacity: list[dict[str, int]]  # By row: the extended resources that overlays add.
    warnings: list[str]


def apply_overlays(
    overlays: Sequence[NodeOverlay], table: NodeTable, size_ids: Ints, usd: Sequence[float]
) -> Overlaid:
    """Applies overlays, heaviest first. Of two equally heavy ones that collide, the later name wins."""
    listed = np.array(usd, dtype=np.float64)
    result = Overlaid(listed.copy(), [{} for _ in usd], [])
    kept: list[tuple[NodeOverlay, dict[str, Mask]]] = []
    for overlay in sorted(overlays, key=lambda overlay: (overlay.weight, overlay.name), reverse=True):
        matched = table.meets_all(overlay.requirements)
        whole_sizes = np.isin(size_ids, size_ids[matched])
        touched = dict.fromkeys(overlay.capacity, whole_sizes)
        if (repriced := _reprice(overlay, listed)) is not None:
            touched[_PRICE] = matched
        if other := next(
            (o for o, theirs in kept if o.weight == overlay.weight and _collide(touched, theirs)), None
        ):
            result.warnings.append(
                f"NodeOverlay/{overlay.name} is not applied: it collides with {other.name}, which has the "
                "same weight. Give one of them a higher weight."
            )
            continue
        if repriced is not None:
            for _, theirs in kept:
                matched = matched & ~theirs.get(_PRICE, np.False_)
            result.usd_per_hour[matched] = repriced[matched]
        for row in np.flatnonzero(whole_sizes) if overlay.capacity else ():
            result.capacity[row] = {**overlay.capacity, **result.capacity[row]}
        kept.append((overlay, touched))
    return result


def _collide(ours: dict[str, Mask], theirs: dict[str, Mask]) -> bool:
    return any((rows & theirs[what]).any() for what, rows in ours.items() if what in theirs)


def _reprice(overlay: NodeOverlay, listed: NDArray[np.float64]) -> NDArray[np.float64] | None:
    if overlay.usd_per_hour is not None:
        return np.full(len(listed), overlay.usd_per_hour)
    if overlay.add_usd_per_hour is not None:
        return np.maximum(listed + overlay.add_usd_per_hour, 0)
    if overlay.add_percent is not None:
        return np.maximum(listed * (1 + overlay.add_percent / 100), 0)
    return None
