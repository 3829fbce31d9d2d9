"""Tracks which nodes have changed, or gained or lost room, whatever the cause."""

import numpy as np

from tonnage.model.resources import CPU, GPUS, MEMORY, PODS
from tonnage.state.fleet import Fleet
from tonnage.state.table import Ints, Row

_USUAL = frozenset({CPU, MEMORY, PODS, *GPUS})
_MANY = 32  # Pods can ask for ever-new resources that no node has.


class RowWatch:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.resources = set(_USUAL)  # Those that are compared.
        self._rows: list[Row | None] = []
        self._stage = fleet.stage[:0]
        self._free: dict[str, Ints] = {}

    def take_changed(self) -> list[int]:
        """Returns the rows that have changed since the last call."""
        fleet, changed = self._fleet, self._changed()
        self._rows, self._stage = fleet.table.rows.copy(), fleet.stage.copy()
        if len(self.resources) > _MANY:  # A node that gains one of the others has changed anyway.
            self.resources &= _USUAL | {name for row in self._rows if row for name in row.room}
        self._free = {name: fleet.table.free(name).copy() for name in self.resources}
        return changed

    def _changed(self) -> list[int]:
        table = self._fleet.table
        if len(table) != len(self._rows):
            return list(range(len(table)))
        changed = self._fleet.stage != self._stage
        for name, free in self._free.items():
            changed |= table.free(name) != free
        if table.rows != self._rows:
            changed |= [
                now is not was and now != was for now, was in zip(table.rows, self._rows, strict=True)
            ]
        return np.flatnonzero(changed).tolist()
