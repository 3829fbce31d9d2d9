"""Bids for the Lease from a thread with its own loop and connections, which no other work can hold up."""

import asyncio
import contextlib
import logging
import secrets
import socket
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager

from tonnage.kube.client.http import ApiClient
from tonnage.kube.client.lease import Candidate, Terms, steady_clock

log = logging.getLogger(__name__)

_HUNG_SECONDS = 120.0  # A leader whose controllers stand still for this long makes way.
_BEAT_SECONDS = 1.0
_LONGEST_OUTAGE_SECONDS = 300.0  # After this long the fault may be ours, and a new process may mend it.

Connect = Callable[[], AbstractAsyncContextManager[ApiClient]]


class LeadershipLostError(Exception):
    """The Lease was lost. What the process knows may be outdated, so it must restart."""


class Leadership:
    def __init__(self, terms: Terms, connect: Connect) -> None:
        self.candidate = Candidate(terms, f"{socket.gethostname()}_{secrets.token_hex(4)}")
        self._connect = connect
        self.won = asyncio.Event()
        self._over: Future[None] = Future()
        self._beat_at = steady_clock()

    def bar(self, method: str, path: str) -> str:
        return "" if self.candidate.leads else f"this replica does not hold {self.candidate.terms}"

    @contextlib.asynccontextmanager
    async def bidding(self) -> AsyncIterator[None]:
        """Campaigns for the Lease during the block, and releases it once nothing can write any more."""
        main, stop = asyncio.get_running_loop(), Future[None]()

        def won() -> None:
            main.call_soon_threadsafe(self.won.set)

        def bid() -> None:
            try:
                self._over.set_result(asyncio.run(self._bid(won, stop)))
            except Exception as error:
                self._over.set_exception(error)

        self._over.set_running_or_notify_cancel()
        thread = threading.Thread(target=bid, name="lease")
        thread.start()
        try:
            yield
        except* LeadershipLostError:
            await self._hand_back()
            raise
        finally:
            with contextlib.suppress(Exception):  # The thread cancels it if it ends first.
                stop.set_result(None)
            thread.join()

    async def guard(self, is_blind: Callable[[], bool] = lambda: False) -> None:
        """Raises once the Lease is lost. A leader whose view stays stale lets it lapse, as if hung."""
        over = asyncio.wrap_future(self._over)
        while not over.done():
            self._beat_at = self._beat_at if is_blind() else steady_clock()
            await asyncio.wait([over], timeout=_BEAT_SECONDS)
        over.result()
        candidate = self.candidate
        other = candidate.holder not in ("", candidate.identity)
        why = f"{candidate.holder} holds it" if other else "it was not renewed in time"
        raise LeadershipLostError(f"lost {candidate.terms}, as {why}")

    async def _hand_back(self) -> None:
        """Releases the Lease once the API server is back; a restart sooner would back off and await it."""
        candidate, terms = self.candidate, self.candidate.terms
        if candidate.holder != candidate.identity:
            return
        log.warning("%s has lapsed, so all work has stopped. Exiting once the API server answers", terms)
        await asyncio.sleep(terms.duration - terms.renew_deadline)  # For the writes that are on their way.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_OUTAGE_SECONDS), self._connect() as client:
                while not await candidate.release(client):  # noqa: ASYNC110 (only the server can tell)
                    await asyncio.sleep(terms.retry_period)

    async def _bid(self, won: Callable[[], None], stop: Future[None]) -> None:
        async with self._connect() as client:
            campaign = asyncio.create_task(self.candidate.campaign(client, won), name="campaign")
            stopped = asyncio.wrap_future(stop)
            while not (campaign.done() or stopped.done() or self._is_hung):
                await asyncio.wait([campaign, stopped], timeout=_BEAT_SECONDS, return_when="FIRST_COMPLETED")
            campaign.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await campaign
            if stopped.done():
                await self.candidate.release(client)
            stopped.cancel()

    @property
    def _is_hung(self) -> bool:
        return self.candidate.leads and steady_clock() > self._beat_at + _HUNG_SECONDS
