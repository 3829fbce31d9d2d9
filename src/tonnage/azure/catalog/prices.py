"""Hourly Linux prices: from Azure's retail list, or else from the built-in table."""

import asyncio
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from urllib.parse import urlsplit

import aiohttp
import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from tonnage.azure.catalog.builtin import builtin_catalog
from tonnage.azure.catalog.regions import USUAL_REGION
from tonnage.azure.catalog.sizes import UNKNOWN_PRICE, Size
from tonnage.azure.client.wire import Wire
from tonnage.azure.settings import Account
from tonnage.model.frozen import FrozenMap
from tonnage.ports.errors import PortError

_API_VERSION = "2023-01-01-preview"
_FETCH_SECONDS = 90
_TRIES_A_PAGE = 3
_LONGEST_WAIT = 10
_SPOT_NOTE = "live on-demand prices; spot prices are assumed, as Azure listed none"


class Prices(Struct, frozen=True):
    """Hourly prices, by lower-case size name."""

    on_demand: FrozenMap[float]
    spot: FrozenMap[float]
    note: str = ""

    def applied_to(self, size: Size) -> Size:
        name = size.name.lower()
        spot = None if size.spot_usd_per_hour is None else self.spot.get(name, UNKNOWN_PRICE)
        return replace(size, usd_per_hour=self.on_demand.get(name, UNKNOWN_PRICE), spot_usd_per_hour=spot)

    def updated_by(self, fresh: "Prices") -> "Prices":
        """Returns the prices with newer ones applied. An empty spot table keeps the old one."""
        return fresh if fresh.spot else Prices(fresh.on_demand, self.spot, self.note and _SPOT_NOTE)


class Item(Wire, frozen=True):
    arm_sku_name: str = ""
    retail_price: float = 0
    sku_name: str = ""
    meter_name: str = ""
    product_name: str = ""
    effective_start_date: str = ""
    is_primary_meter_region: bool = True


class _Page(Struct):
    items: list[Item] = field(name="Items")
    next_link: str | None = field(default=None, name="NextPageLink")


@cache
def fallback_prices(region: str = USUAL_REGION) -> Prices:
    catalog = builtin_catalog(region)
    sizes = {size.name.lower(): size for size in catalog.sizes}
    return Prices(
        FrozenMap({name: size.usd_per_hour for name, size in sizes.items()}),
        FrozenMap({name: size.spot_usd_per_hour or size.usd_per_hour for name, size in sizes.items()}),
        catalog.price_note,
    )


def prices_of(items: Iterable[Item], now: float) -> Prices:
    """Picks a price for each size: the newest in force, then the primary meter's, then the highest."""
    today = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def rank(item: Item) -> tuple[bool, str, bool, float]:
        start = item.effective_start_date
        return start <= today, start, item.is_primary_meter_region, item.retail_price

    on_demand: dict[str, float] = {}
    spot: dict[str, float] = {}
    for item in sorted(filter(_is_linux_vm, items), key=rank):
        table = spot if item.sku_name.endswith(" Spot") else on_demand
        table[item.arm_sku_name.lower()] = min(item.retail_price, UNKNOWN_PRICE)
    return Prices(FrozenMap(on_demand), FrozenMap(spot))


async def fetch_prices(account: Account, now: float) -> Prices:
    """Fetches the retail prices. If any page fails, the whole fetch does."""
    if not account.prices_endpoint:
        return fallback_prices()
    try:
        async with (
            asyncio.timeout(_FETCH_SECONDS),
            aiohttp.ClientSession(trust_env=not account.emulated) as session,
        ):
            prices = prices_of(await _items(session, account), now)
    except (aiohttp.ClientError, OSError, ValueError, msgspec.MsgspecError) as error:
        raise PortError(f"reading prices: {str(error) or 'no answer in time'}") from None
    if not prices.on_demand:
        raise PortError(f"reading prices: Azure lists none for {account.region}")
    return prices


def _is_linux_vm(item: Item) -> bool:
    product = item.product_name
    other = product.endswith(" Windows") or "cloudservices" in product.replace(" ", "").lower()
    # Taken at its word, a price of 0 would win every plan.
    return item.retail_price > 0 and not other and not item.meter_name.endswith(" Low Priority")


async def _items(session: aiohttp.ClientSession, account: Account) -> list[Item]:
    terms = {
        "priceType": "Consumption",
        "currencyCode": "USD",
        "serviceFamily": "Compute",
        "serviceName": "Virtual Machines",
        "armRegionName": account.region,
    }
    wanted = " and ".join(f"{name} eq '{value}'" for name, value in terms.items())
    url = account.prices_endpoint.removesuffix("/api/retail/prices") + "/api/retail/prices"
    page = await _page(session, url, {"api-version": _API_VERSION, "$filter": wanted})
    items = page.items
    while page.next_link:
        if urlsplit(page.next_link).hostname != urlsplit(url).hostname:
            raise PortError("reading prices: the next page is on another host")
        page = await _page(session, page.next_link, None)
        items += page.items
    return items


async def _page(session: aiohttp.ClientSession, url: str, params: dict[str, str] | None) -> _Page:
    for tries_left in reversed(range(_TRIES_A_PAGE)):
        async with session.get(url, params=params, allow_redirects=False) as response:
            if response.status == 200:
                return msgspec.json.decode(await response.read(), type=_Page)
        wait = response.headers.get("Retry-After", "")
        if not (tries_left and response.status == 429 and wait.isdecimal() and int(wait) <= _LONGEST_WAIT):
            break
        await asyncio.sleep(int(wait))
    raise PortError(f"reading prices: HTTP {response.status}")
