"""Lists a collection, then follows it through closed connections, outages and expired versions."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple, NoReturn, TypeVar

import msgspec
from msgspec import Raw, Struct

from tonnage.kube.client.errors import ApiError, ExpiredError, NotFoundError, refusal
from tonnage.kube.client.http import ApiClient, Params
from tonnage.state.avoidance import Backoff

log = logging.getLogger(__name__)
T = TypeVar("T")


class Change(NamedTuple):
    key: str  # "namespace/name", or the name alone.
    raw: bytes  # JSON. Listed objects may lack `kind`; a missed deletion has only its identity.
    gone: bool = False


class Pace(Struct, frozen=True, kw_only=True):
    page_size: int = 500
    watch_s: int = 50  # The server is asked to end each watch after this long, or up to a fifth more,
    silence_s: float = 75.0  # so a connection that is silent for longer is dead.
    catch_up_s: float = 0.5  # A resumed watch needs a moment to replay what was missed, or to refuse.
    first_pause_s: float = 0.2
    longest_pause_s: float = 15.0


USUAL = Pace()


class _Meta(Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(name="continue", default="")

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class _Object(Struct):
    metadata: _Meta


class Page(_Object):
    items: list[Raw] | None = None


class _Line(Struct):
    type: str
    object: Raw


async def pages(
    client: ApiClient, path: str, params: Params | None = None, size: int = USUAL.page_size
) -> AsyncIterator[Page]:
    """Yields the pages of one consistent listing, never from a stale cache."""
    query = {**(params or {}), "limit": size}
    while True:
        page = parse(path, await client.request("GET", path, params=query), Page)
        yield page
        if not page.metadata.next_page:
            return
        query["continue"] = page.metadata.next_page


async def list_all(client: ApiClient, path: str, params: Params | None = None) -> list[bytes]:
    return [bytes(item) async for page in pages(client, path, params) for item in page.items or ()]


def parse(path: str, answer: bytes | Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(answer, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ApiError(path, f"the answer is not from a Kubernetes API server ({error})") from error


class Watcher:
    """Hands each object to `deliver`, then each change. A name that is used again is first reported gone."""

    def __init__(
        self,
        client: ApiClient,
        path: str,
        deliver: Callable[[Change], None],
        *,
        params: Params | None = None,
        older_paths: Sequence[str] = (),
        optional: bool = False,
        pace: Pace = USUAL,
    ) -> None:
        """An `optional` kind counts as empty for as long as the server does not have it.

        `older_paths` are tried in turn, by each listing, where the server does not have `path`.
        """
        self._paths = (path, *older_paths)
        self._client, self._path, self._deliver = client, path, deliver
        self._params, self._optional, self._pace = params or {}, optional, pace
        self._known: dict[str, tuple[str, str]] = {}  # Key -> uid and version.
        self._expected: dict[str, str] = {}  # Uid -> key.
        self._version = ""
        self._failures = 0
        self.stale_since: float | None = time.monotonic()
        self.synced = asyncio.Event()  # Set once the first listing is delivered.

    @property
    def current(self) -> bool:
        """Whether what was delivered is up to date, as far as can be known."""
        return self.stale_since is None

    @current.setter
    def current(self, value: bool) -> None:
        self.stale_since = None if value else self.stale_since or time.monotonic()

    async def run(self) -> NoReturn:
        """Watches until cancelled, retrying every ApiError. Errors from `deliver` propagate."""
        try:
            while True:
                await self.sync()
                try:
                    await (self._follow() if self._version else asyncio.sleep(self._pace.longest_pause_s))
                except ApiError as error:
                    await self._recover(error)
        finally:
            self.current = False

    async def sync(self) -> None:
        """Lists, however many tries that takes, unless there is a version to go on from."""
        while not self._version:
            try:
                await self.relist()
            except ApiError as error:
                await self._recover(error)
            else:
                return

    def expect(self, key: str, uid: str) -> None:
        """Registers a new object, so it is reported gone even if its whole life falls in an outage."""
        if self._known.get(key, ("",))[0] != uid:
            self._expected[uid] = key

    async def relist(self) -> None:
        """Delivers what differs from what was delivered. Call it before `run` to see the first error."""
        missing, expected, version = set(self._known), list(self._expected), ""
        for path in self._paths:
            try:
                async for page in pages(self._client, path, self._params, self._pace.page_size):
                    version = page.metadata.resource_version
                    for item in page.items or ():
                        meta = parse(path, item, _Object).metadata
                        missing.discard(meta.key)
                        self._put(meta, item)
                self._path = path
                break
            except NotFoundError:
                if not self._optional and path == self._paths[-1]:
                    raise
        for key in sorted(missing):
            self._report_gone(key, self._known.pop(key)[0], version)
        for uid in expected:
            if (key := self._expected.pop(uid, "")) and key not in self._known:
                self._report_gone(key, uid, version)
        self._version, self.current = version, True
        self.synced.set()

    async def _follow(self) -> None:
        loop, pace = asyncio.get_running_loop(), self._pace
        query = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": random.randint(pace.watch_s, pace.watch_s * 6 // 5),
        }
        # A quick reconnection is no break, but one that hangs or is throttled is.
        timer = loop.call_later(4 * pace.catch_up_s, setattr, self, "current", False)
        began, version = loop.time(), self._version
        try:
            async with self._client.stream(self._path, query, silence_s=pace.silence_s) as lines:
                timer.cancel()
                timer = loop.call_later(pace.catch_up_s, self._caught_up)
                async for line in lines:
                    self._take(parse(self._path, line, _Line))
        finally:
            timer.cancel()
        if self._version == version and loop.time() - began < pace.catch_up_s:
            raise ApiError(f"watch {self._path}", "the server ended it at once")

    def _caught_up(self) -> None:
        if self._failures > 1:
            log.info("The watch of %s works again", self._path)
        self.current, self._failures = True, 0

    async def _recover(self, error: ApiError) -> None:
        self.current = False
        if isinstance(error, ExpiredError | NotFoundError):
            self._version = ""
        # A single failure is routine, so only repeats are warnings.
        log.log(logging.WARNING if self._failures else logging.DEBUG, "%s; trying again", error)
        self._failures += 1
        pause_s = Backoff(self._pace.first_pause_s, self._pace.longest_pause_s).seconds(self._failures)
        await asyncio.sleep(pause_s * random.uniform(0.5, 1.0))

    def _take(self, line: _Line) -> None:
        if line.type == "ERROR":
            raise refusal(f"watch {self._path}", bytes(line.object))
        meta = parse(self._path, line.object, _Object).metadata
        if line.type == "DELETED":
            if self._known.pop(meta.key, None):
                self._deliver(Change(meta.key, bytes(line.object), gone=True))
        elif line.type != "BOOKMARK":
            self._put(meta, line.object)
        self._version = meta.resource_version

    def _put(self, meta: _Meta, raw: Raw) -> None:
        key, now = meta.key, (meta.uid, meta.resource_version)
        before = self._known.get(key)
        self._expected.pop(meta.uid, None)
        if before == now:
            return
        if before and before[0] != meta.uid:
            self._report_gone(key, before[0], meta.resource_version)
        self._known[key] = now
        self._deliver(Change(key, bytes(raw)))

    def _report_gone(self, key: str, uid: str, version: str) -> None:
        namespace, _, name = key.rpartition("/")
        meta = {"name": name, "namespace": namespace, "uid": uid, "resourceVersion": version}
        self._deliver(Change(key, msgspec.json.encode({"metadata": meta}), gone=True))
