"""The error that bad input ends in."""

_LONGEST_PLACE, _LONGEST_SENTENCE = 600, 1200


class InputError(Exception):
    """Names the file, the object, the field and the remedy. Inner code raises; outer code adds the place."""

    def __init__(self, problem: str, remedy: str, *, file: str = "", obj: str = "", field: str = "") -> None:
        super().__init__(problem, remedy)
        self.problem, self.remedy = problem, remedy
        self.file, self.obj, self.field = file, obj, field

    def within(self, *, file: str = "", obj: str = "", field: str = "") -> "InputError":
        """The same error as seen from further out: `field` is put in front of the path known so far."""
        joint = "." if field and self.field and not self.field.startswith("[") else ""
        path = f"{field}{joint}{self.field}"
        return InputError(self.problem, self.remedy, file=self.file or file, obj=self.obj or obj, field=path)

    def __str__(self) -> str:
        place = [_abridged(part, _LONGEST_PLACE) for part in (self.file, self.obj, self.field) if part]
        problem, remedy = (_abridged(part, _LONGEST_SENTENCE) for part in (self.problem, self.remedy))
        return ": ".join([*place, f"{problem}. {remedy}."])


def _abridged(text: str, most: int) -> str:
    """Shortens long text, as a key or a name from the input could otherwise bury the cause."""
    return text if len(text) <= most else f"{text[: most // 2]}...{text[-most // 4 :]}"
