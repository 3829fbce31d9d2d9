"""Who may read the web port."""

import base64
import binascii
import hashlib
import hmac
import ipaddress
import logging
import re
from pathlib import Path

import webencodings

from tonnage.model.errors import InputError

log = logging.getLogger(__name__)

_LONGEST = 4096
_TOKEN = re.compile(rb"[!-~]+")
_HOST = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<name>[^:\[\]]+))(?::\d*)?")


class TokenFile:
    """The web port's token, reread on each request so that a rotated Secret needs no restart."""

    def __init__(self, path: str) -> None:
        self._path, self._fault = Path(path), ""
        self._read()

    def admits(self, authorization: str) -> bool:
        """Whether the header has the token. An empty file admits nobody, not even the old token."""
        try:
            token, self._fault = self._read(), ""
        except InputError as error:
            if str(error) != self._fault:
                log.warning("the web port refuses everyone for now: %s", error)
            self._fault = str(error)
            return False
        # Digests are compared, so that the time taken tells nothing of the length either.
        return hmac.compare_digest(
            *(hashlib.sha256(each).digest() for each in (token, _offered(authorization)))
        )

    def _read(self) -> bytes:
        try:
            if self._path.exists() and not self._path.is_file():  # Reading a pipe would stop the process.
                raise self._refusal("is not a regular file", "Give a file that holds the token")
            with self._path.open("rb") as file:
                content = file.read(_LONGEST + 1)
        except OSError as error:
            raise self._refusal(
                f"cannot be read ({error.strerror})", "Give a file that holds the token"
            ) from None
        token: bytes = webencodings.decode(content, "utf-8")[0].encode().strip()
        if len(content) > _LONGEST or not _TOKEN.fullmatch(token):
            problem = f"must hold one word of at most {_LONGEST} ASCII characters" if token else "is empty"
            raise self._refusal(problem, "Make one with `openssl rand -hex 32`")
        return token

    def _refusal(self, problem: str, remedy: str) -> InputError:
        return InputError(f"{self._path} {problem}", remedy, field="--web-token-file")


def _offered(authorization: str) -> bytes:
    """Returns the header's bearer token or, from a browser, the password of any user."""
    scheme, _, value = authorization.encode(errors="replace").strip().partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(value.strip(), validate=True).partition(b":")[2]
        except binascii.Error:
            return b""
    return value.strip() if scheme.lower() == b"bearer" else b""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"


def host_of(header: str) -> str:
    """A Host header without its port. Empty if it is malformed."""
    found = _HOST.fullmatch(header)
    return (found["v6"] or found["name"]).lower() if found else ""
