"""Lets several commands take the same flags, declared once as the fields of a dataclass."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def takes(flags: type) -> Callable[[Command], Command]:
    """Passes `flags` to a command as its first parameter. Inherited flags come last in its help."""
    shared = inspect.signature(flags).parameters
    inherited = {name for base in flags.__mro__[1:] for name in inspect.get_annotations(base)} or set(shared)

    def decorate(command: Command) -> Command:
        _, *own = inspect.signature(command).parameters.values()

        @functools.wraps(command)
        def with_flags(**values: Any) -> None:
            command(flags(**{name: values.pop(name) for name in shared if name in values}), **values)

        parameters = [*shared.values(), *(each.replace(kind=each.KEYWORD_ONLY) for each in own)]
        parameters.sort(key=lambda each: each.name in inherited)
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_flags

    return decorate
