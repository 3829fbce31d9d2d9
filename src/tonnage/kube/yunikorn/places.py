"""Says where in a queues.yaml an error or a warning arose."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from tonnage.kube.wire.schema import Report
from tonnage.model.errors import InputError


def inside(error: InputError, outer: str = "", *, file: str = "") -> InputError:
    """Adds an outer place to an error. Unlike `InputError.within`, it keeps the inner object too."""
    obj = ": ".join(filter(None, (outer, error.obj)))
    return InputError(error.problem, error.remedy, file=error.file or file, obj=obj, field=error.field)


@contextmanager
def at(warn: Report, obj: str = "", *, field: str = "") -> Iterator[Report]:
    """Puts the place on any error, and gives a way to warn that does the same."""
    try:
        yield lambda note: warn(inside(note.within(field=field), obj))
    except InputError as error:
        raise inside(error.within(field=field), obj) from None


def at_queue(warn: Report, path: str) -> AbstractContextManager[Report]:
    return at(warn, f"queue {path}")
