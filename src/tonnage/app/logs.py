"""The log of a long-running command: as text or JSON, from every library, and with no secret."""

import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from enum import StrEnum
from urllib.parse import quote_plus

from msgspec import structs

from tonnage.control.runtime.journal import Decision, Kind
from tonnage.model.secrets import HIDDEN, without_secrets
from tonnage.model.wording import printable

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


_DECISIONS = logging.getLogger("tonnage.decisions")
_NOT_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class _Handler(logging.Handler):
    def __init__(self, form: LogFormat, secrets: Secrets) -> None:
        super().__init__()
        self._render = self._as_json if form is LogFormat.JSON else self._as_text
        self._hide = secrets.hide

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = record.getMessage()
        except (TypeError, ValueError):  # The library's own report would print the arguments as they are.
            message = str(record.msg)
        trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else ""
        line = self._render(record, self._hide(message), self._hide(trace))
        try:
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()
        except OSError:
            return  # A full disk or a closed pipe must not stop the controllers.

    def _as_text(self, record: logging.LogRecord, message: str, trace: str) -> str:
        """Formats a line, escaped so that text from a cluster cannot forge one or drive the terminal."""
        head = f"{datetime.fromtimestamp(record.created, UTC):%Y-%m-%dT%H:%M:%SZ} {record.levelname:<7}"
        lines = [f"{head} {message}", *(f"  {line}" for line in trace.splitlines())]
        return "\n".join(printable(line) for line in lines)

    def _as_json(self, record: logging.LogRecord, message: str, trace: str) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry: dict[str, object] = {
            "time": at.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
        }
        for name, value in vars(record).items() if record.name.startswith("tonnage") else ():
            if name not in _NOT_FIELDS:
                entry.setdefault(name, value if isinstance(value, int | float) else self._hide(str(value)))
        return json.dumps(entry | {"traceback": trace} if trace else entry)


def log_to_stderr(level: int, form: LogFormat = LogFormat.TEXT) -> Secrets:
    """Sets up logging, and returns the secrets to hide, for the caller to add to. Libraries only warn."""
    secrets, root, own = Secrets(os.environ), logging.getLogger(), logging.getLogger("tonnage")
    handler = _Handler(form, secrets)
    root.handlers = [*(each for each in root.handlers if not isinstance(each, _Handler)), handler]
    own.handlers, own.propagate = [handler], False
    own.setLevel(level)
    _DECISIONS.disabled = form is LogFormat.TEXT  # There the controllers' own lines say the same.
    logging.captureWarnings(True)
    return secrets


def log_decision(decision: Decision) -> None:
    level = logging.DEBUG if decision.kind in (Kind.BOUND, Kind.REFUSED) else logging.INFO
    if _DECISIONS.isEnabledFor(level):
        fields = {name: value for name, value in structs.asdict(decision).items() if value and name != "at"}
        message = fields.pop("message", f"{decision.kind} {decision.subject}")
        _DECISIONS.log(level, "%s", message, extra=fields)
