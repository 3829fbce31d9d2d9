"""The errors that a call to the API server can raise."""

import msgspec
from msgspec import Struct

from tonnage.ports.errors import ConflictError, EvictionRefusedError, PortError, UnansweredError


class ApiError(PortError):
    """`status` is the HTTP status, or 0 if no answer came. `detail` is the server's own message."""

    def __init__(self, call: str, detail: str, status: int = 0) -> None:
        super().__init__(f"{call}: {detail} (HTTP {status})" if status else f"{call}: {detail}")
        self.status, self.detail = status, detail


class UnreachableError(ApiError, UnansweredError):
    """No whole answer came, so a write may or may not have happened."""


class ServerError(ApiError, UnansweredError):
    """The server, or a proxy before it, failed or gave up waiting. That does not undo a write."""


class UnauthorizedError(ApiError):
    """The server does not accept the credentials, even fresh ones."""


class ForbiddenError(ApiError):
    """RBAC or an admission rule says no."""


class NotFoundError(ApiError, ConflictError):
    """The object, or its whole kind, is not there."""


class ChangedError(ApiError, ConflictError):
    """A precondition failed, or the name is taken."""


class ExpiredError(ApiError):
    """The server cannot go on from this resource version: list again."""


class ThrottledError(ApiError):
    """The server asked for a longer wait than one call allows."""


class DisruptionBudgetError(ApiError, EvictionRefusedError):
    """A PodDisruptionBudget refused an eviction. It has throttling's status, but is not retried."""


class _Cause(Struct):
    reason: str = ""


class _Details(Struct):
    causes: list[_Cause] | None = None


class _Status(Struct):
    code: int = 0
    message: str = ""
    details: _Details | None = None


_BY_STATUS: dict[int, type[ApiError]] = {
    401: UnauthorizedError,
    403: ForbiddenError,
    404: NotFoundError,
    409: ChangedError,
    410: ExpiredError,
    429: ThrottledError,
}


def refusal(call: str, body: bytes, status: int = 0) -> ApiError:
    """Returns the error for an answer's body. Inside a watch, only the body holds the status."""
    try:
        told = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError):  # Plain text, or a proxy's page.
        told = _Status(message=" ".join(body[:200].decode(errors="replace").split()))
    status = status or told.code
    causes = {cause.reason for cause in (told.details and told.details.causes) or ()}
    kind = _BY_STATUS.get(status, ServerError if status >= 500 else ApiError)
    if status == 429 and ("DisruptionBudget" in causes or "disruption budget" in told.message):
        kind = DisruptionBudgetError
    elif "ResourceVersionTooLarge" in causes:  # As after etcd was restored from a backup.
        kind = ExpiredError
    return kind(call, told.message or "no reason given", status)
