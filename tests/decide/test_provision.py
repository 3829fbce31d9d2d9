"""One plan buys for static pools, pending pods and buffers."""

from msgspec import structs

from tests.build import pod, pool
from tests.decide.capacity.test_headroom import buffer
from tests.random_cluster import small_market
from tonnage.decide.capacity.static import roster
from tonnage.decide.provision import plan, project
from tonnage.decide.settings import Settings
from tonnage.model.frozen import FrozenMap
from tonnage.model.plan import Purpose
from tonnage.state.view import View

MARKET = small_market()


def planned(*objects, market=MARKET, **settings):
    return plan(View(objects), market, 0, Settings(**settings))


def selling(sizes):
    """A market in which the other sizes are avoided."""
    on_sale = FrozenMap({"default": tuple(sizes)})
    return structs.replace(MARKET, instance_types=on_sale, last_resort=MARKET.instance_types)


def test_each_launch_says_what_it_is_for_and_the_projected_view_calls_for_no_more():
    fixed = pool("fixed", replicas=1)
    view = View([fixed, pool(), pod("large", 7), buffer(1, 7)])
    result = plan(view, MARKET, 0, Settings())
    purposes = [launch.purpose for launch in result.launches]
    assert purposes == [Purpose.STATIC_POOL, Purpose.PENDING_PODS, Purpose.HEADROOM]
    after = project(view, result)
    assert [roster(each, MARKET, fixed, 0).surplus for each in (view, after)] == [-1, 0]
    assert (list(after.holds), list(after.headroom)) == (["default/large"], [result.launches[2].name])
    assert plan(after, MARKET, 0, Settings()).launches == ()


def test_a_static_pool_takes_an_avoided_offering_only_if_it_would_stay_short():
    (cheapest,) = planned(pool(replicas=1)).launches
    others = [size for size in MARKET.instance_types["default"] if size.name != cheapest.instance_type]
    (dearer,) = planned(pool(replicas=1), market=selling(others)).launches
    assert dearer.instance_type != cheapest.instance_type
    result = planned(pool(replicas=1), market=selling([]))
    assert (result.launches, result.held_up) == ((cheapest,), {})
    assert planned(pool(), pod("p"), market=selling([])).launches == ()


def test_a_static_pool_that_stays_short_says_why_and_is_planned_again():
    result = planned(pool(replicas=3, limits={"nodes": 2}))
    assert (len(result.launches), result.changes_at) == (2, 30)
    assert "limit" in result.held_up["default"]
