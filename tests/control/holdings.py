"""Counts what an object keeps alive, by the attribute that holds it."""

import asyncio
import gc
import logging
import types
from collections import Counter, deque

import numpy as np
from msgspec import Struct

_SHARED = (type, types.ModuleType, types.CodeType, asyncio.AbstractEventLoop, logging.Logger)


def holdings(*roots, outside=()):
    """Each object and each entry counts as one. A deque with a `maxlen` cannot grow, and is passed over."""
    found, seen = Counter(), set(map(id, outside))
    left = deque((root, "") for root in roots)
    while left:
        obj, holder = left.popleft()
        if id(obj) in seen or isinstance(obj, _SHARED) or (isinstance(obj, deque) and obj.maxlen):
            continue
        seen.add(id(obj))
        if isinstance(obj, dict | list | set | deque):
            found[holder] += 1 + len(obj)
        elif isinstance(obj, np.ndarray):
            found[holder] += obj.size
        if isinstance(obj, types.FunctionType):
            left += ((cell, holder) for cell in obj.__closure__ or ())
        elif type(obj).__module__.startswith("tonnage.") and hasattr(obj, "__dict__"):
            left += ((value, f"{type(obj).__name__}.{name}") for name, value in vars(obj).items())
        elif isinstance(obj, Struct) and not obj.__struct_config__.frozen:
            left += ((getattr(obj, name), f"{type(obj).__name__}.{name}") for name in obj.__struct_fields__)
        else:
            holder = obj.__qualname__ if isinstance(obj, types.CoroutineType) else holder
            left += ((each, holder) for each in gc.get_referents(obj))
    return found
