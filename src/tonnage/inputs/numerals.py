"""Numbers as spreadsheets write them, where `1,234` may be one and a bit or over a thousand."""

import re
from decimal import Decimal

POINT, COMMA = ".", ","
_MAX_LENGTH = 64


def _pattern(decimal_mark: str, grouping_mark: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?P<gap>[{grouping_mark}\s'\u2019])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*"
    return re.compile(
        rf"(?P<sign>[-+]?)(?=[{decimal_mark}]?[0-9])(?P<whole>{grouped}|[0-9]*)"
        rf"(?:[{decimal_mark}](?P<fraction>[0-9]*))?(?P<exponent>[eE][-+]?[0-9]{{1,3}})?"
    )


_PATTERNS = {POINT: _pattern(POINT, COMMA), COMMA: _pattern(COMMA, POINT)}
_DOLLARS = re.compile(r"\A(?:US\$|USD|\$)\s*|\s?(?:US\$|USD|\$)\Z", re.IGNORECASE)


def readings(text: str) -> dict[str, Decimal]:
    """Returns the value of `text` under each decimal mark that fits. Empty if it is not a number."""
    if len(text) > _MAX_LENGTH:
        return {}
    found = {}
    for mark, pattern in _PATTERNS.items():
        if parts := pattern.fullmatch(text.replace("\N{MINUS SIGN}", "-")):
            whole = parts["whole"].replace(parts["gap"] or " ", "")
            found[mark] = Decimal(
                f"{parts['sign']}{whole}.{parts['fraction'] or ''}{parts['exponent'] or ''}"
            )
    return found


def without_dollars(text: str) -> str:
    return _DOLLARS.sub("", text, count=1)
