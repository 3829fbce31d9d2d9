"""One instance for each distinct value, for as long as anything uses it."""

import sys
from collections import deque
from collections.abc import Hashable
from typing import TypeVar, cast

H = TypeVar("H", bound=Hashable)

_LOOKS_PER_VALUE = 3  # So at most about a third of what it holds is out of use.


class Interner:
    """Shares equal values. Each new one checks a few old ones for disuse, so no sweep is long.

    Text cannot be referred to weakly, so use is told from the count of references. A wrong count would cost
    memory, and change no result.
    """

    def __init__(self) -> None:
        self._known: dict[Hashable, Hashable] = {}
        self._rota: deque[Hashable] = deque()
        self._add(object())
        self._own_references = self._references_to_next()

    def __len__(self) -> int:
        return len(self._known)

    def __call__(self, value: H) -> H:
        if (known := self._known.get(value)) is not None:
            return cast(H, known)
        self._add(value)
        for _ in range(_LOOKS_PER_VALUE):  # `value` is in use here, so the rota never runs out.
            if self._references_to_next() > self._own_references:
                self._rota.rotate(-1)
            else:
                del self._known[self._rota.popleft()]
        return value

    def _add(self, value: Hashable) -> None:
        self._known[value] = value
        self._rota.append(value)

    def _references_to_next(self) -> int:
        return sys.getrefcount(self._rota[0])
