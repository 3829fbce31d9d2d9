"""Collects warnings, and says each one once however many objects earn it."""

from tonnage.model.errors import InputError


class Notes:
    def __init__(self) -> None:
        self._places: dict[tuple[str, str, str], set[tuple[str, str]]] = {}

    def add(self, note: InputError) -> None:
        """Adds a warning, which like an error has a place, a problem and a remedy."""
        self._places.setdefault((note.field, note.problem, note.remedy), set()).add((note.file, note.obj))

    def lines(self) -> tuple[str, ...]:
        lines = []
        for (field, problem, remedy), places in self._places.items():
            file, obj = min(places)
            if len(places) > 1:
                obj = f"{obj} and {len(places) - 1:,} more".lstrip()
            lines.append(str(InputError(problem, remedy, file=file, obj=obj, field=field)))
        return tuple(sorted(lines))
