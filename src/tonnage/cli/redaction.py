"""Takes secrets out of text, by their values where those are known and by their shapes where not."""

import re
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import quote_plus

from tonnage.model.secrets import HIDDEN, without_secrets

_SHORTEST = 6  # Hiding "msi" or "true" everywhere would hide no secret, and garble the rest.
_SECRET_VARIABLE = re.compile(r"(SECRET|PASSWORD|TOKEN)$")


class Secrets:
    def __init__(self, environ: Mapping[str, str]) -> None:
        given = [value for name, value in environ.items() if _SECRET_VARIABLE.search(name)]
        # Asked for each text, as tokens are renewed.
        self.sources: list[Callable[[], Iterable[str]]] = [lambda: given]

    def hide(self, text: str) -> str:
        known = {each.strip() for source in self.sources for each in source()}
        for secret in sorted(known, key=len, reverse=True):
            if len(secret) >= _SHORTEST:
                text = text.replace(secret, HIDDEN).replace(quote_plus(secret), HIDDEN)
        return without_secrets(text)
