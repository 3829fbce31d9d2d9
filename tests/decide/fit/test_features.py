"""Pods that need a feature which their node must declare."""

from tests.build import node, pod, pool
from tests.decide.planning import binds, planned, waits
from tests.random_cluster import small_market
from tonnage.decide.provision import plan, project
from tonnage.decide.settings import Settings
from tonnage.model.labels import NODE_POOL
from tonnage.model.nodes import HOST_NETWORK_USERS, RESTART_ALL
from tonnage.model.plan import Reason
from tonnage.state.view import View

NEEDY = pod("p", features=[RESTART_ALL])


def test_only_a_node_that_declares_it_will_do():
    assert waits(planned(node("old"), NEEDY, pod("plain"))) == {"p": Reason.NODE_FEATURE}
    assert binds(planned(node("old", 2), node("new", features=[RESTART_ALL]), NEEDY)) == {"p": "new"}


def test_one_node_is_bought_for_a_feature_that_is_on_by_default():
    result = planned(pool(), node("old"), NEEDY)
    assert len(result.launches) == 1
    after = project(View([pool(), node("old"), NEEDY]), result)
    again = plan(after, small_market(), 0, Settings())
    assert (again.launches, again.released) == ((), ())


def test_any_other_feature_is_bought_only_from_a_pool_whose_nodes_have_it():
    needy = pod("p", 3, features=[HOST_NETWORK_USERS])
    assert waits(planned(pool(), needy)) == {"p": Reason.NODE_FEATURE}
    small = node("a", 1, labels={NODE_POOL: "able"}, features=[HOST_NETWORK_USERS])
    result = plan(View([pool(weight=9), pool("able"), small, needy]), small_market(), 0, Settings())
    assert [launch.pool for launch in result.launches] == ["able"]
