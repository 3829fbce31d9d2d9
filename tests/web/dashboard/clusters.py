"""Clusters for the pages to show, held still."""

from types import SimpleNamespace

from tests.build import node, pod, pods
from tonnage.control.runtime.config import Config
from tonnage.control.runtime.hub import Hub
from tonnage.control.runtime.journal import Kind
from tonnage.model.frozen import EMPTY, FrozenMap
from tonnage.model.groups import NodeGroup
from tonnage.model.labels import INSTANCE_TYPE, NODE_POOL
from tonnage.model.market import InstanceType, Market, Offering, Quota
from tonnage.model.objects import Event
from tonnage.model.plan import Reason, Wait
from tonnage.model.pods import GangRequest, Submission, TaskGroup
from tonnage.model.queues import Acl, Queue, QueueConfig
from tonnage.web.dashboard.routes import FRESH_SECONDS, Dashboard
from tonnage.web.site import Role, Source, Standing, make_app

NOW = 1767600000.0
HOSTILE = "</script><!--<img src=x onerror=alert(1)>"


def size(name, usd_per_hour, *, blocked=False):
    offerings = (
        Offering(zone="eastus-1", capacity_type="on-demand", usd_per_hour=usd_per_hour, labels=EMPTY),
        Offering(
            zone="eastus-2", capacity_type="spot", usd_per_hour=0.01, labels=EMPTY, available=not blocked
        ),
    )
    return InstanceType(
        name=name,
        quota_family="d",
        vcpus=4,
        labels=EMPTY,
        capacity=EMPTY,
        allocatable=EMPTY,
        offerings=offerings,
    )


def market(*sizes, **fields):
    return Market(instance_types=FrozenMap({"default": sizes}), **fields)


def priced(name, size="small", pool="general", **fields):
    return node(name, labels={INSTANCE_TYPE: size, NODE_POOL: pool}, created_at=NOW - 7200, **fields)


def queues(*leaves):
    root = Queue(path="root", is_parent=True, submit_acl=Acl(frozenset("*")))
    return QueueConfig(queues=FrozenMap({queue.path: queue for queue in (root, *leaves)}))


def gang(name, members, queue):
    request = GangRequest((TaskGroup(name="worker", min_member=members, spec=pod("any").spec),))
    return Submission(app_id=name, queue=queue, task="worker", gang=request)


class Site:
    """A hub with no controllers, whose clock and standing the test moves."""

    def __init__(self, *objects, sizes=(size("small", 0.25), size("large", 2.0))):  # noqa: B008
        self.now, self.standing = NOW, Standing(Role.ACTIVE)
        self.hub = Hub(SimpleNamespace(current=True), Config(), lambda: self.now)
        self.hub.market = market(*sizes)
        self.add(*objects)
        self.hub.synced.set()
        self.source = Source(self.hub, lambda: self.standing, context="test")
        self.dashboard = Dashboard(self.source)

    def add(self, *objects):
        for obj in objects:
            self.hub.deliver(Event(obj))
        self.now += FRESH_SECONDS

    def explain(self, waiting, reason, message, fix=""):
        self.hub.journal.waits.update((each.key, Wait(each.key, reason, message, fix)) for each in waiting)

    def app(self, **options):
        return make_app(self.source, self.dashboard.routes, **options)


def troubled():
    """Something in every panel."""
    etl = Queue(path="root.etl", guaranteed=FrozenMap({"cpu": 2000}), max=FrozenMap({"cpu": 3000}))
    in_etl = Submission(queue="root.etl")
    over_quota = pods("load", 5, 2, submission=in_etl, created_at=NOW - 600)
    members = pods("train", 2, submission=gang("train", 4, "root.ml"), created_at=NOW - 60)
    site = Site(
        queues(etl, Queue(path="root.ml")),
        priced("cheap"),
        priced("dear", "large"),
        priced("broken", ready=False),
        pod("running", 3, 4, node_name="dear", submission=in_etl),
        *over_quota,
        *members,
        NodeGroup(name="wrok", min_size=0, max_size=5, missing=True, nearest="work"),
    )
    quotas = FrozenMap({"cores": Quota("cores", 95, 100), "idle": Quota("idle", 0, 0)})
    site.hub.market = market(size("small", 0.25, blocked=True), size("large", 2.0), quotas=quotas)
    site.explain(over_quota, Reason.QUEUE_QUOTA, "root.etl uses 3 of 3 cores", "Raise its maximum")
    site.explain(members, Reason.GANG_NO_ROOM, "no size holds its members")
    site.hub.journal.record(Kind.BOUGHT, "dear", "PendingPods", "for 1 pod", 2.0)
    site.hub.journal.record(Kind.BOUND, "default/running", "Scheduled", "to dear")
    return site


def huge():
    """5,000 nodes, and too many of all else too."""
    leaves = [Queue(path=f"root.team{n}", max=FrozenMap({"cpu": 8000})) for n in range(1000)]
    nodes = [priced(f"node-{n:04}", f"size{n % 50}", f"pool{n % 7}") for n in range(5000)]
    running = [
        pod(f"run-{n}", n % 4 + 1, node_name=each.name, scheduler_name="other")
        for n, each in enumerate(nodes)
    ]
    waiting = [
        pod(f"wait-{n}", submission=Submission(queue=f"root.team{n % 900 + 100}")) for n in range(5000)
    ]
    groups = [NodeGroup(name=f"group{n}", min_size=0, max_size=1, missing=True) for n in range(200)]
    sizes = [size(f"size{n}", (n + 1) / 10, blocked=True) for n in range(50)]
    site = Site(queues(*leaves), *nodes, *running, *waiting, *groups, sizes=sizes)
    site.explain(waiting, Reason.RESOURCES, "long " * 1000)
    for kind in Kind:
        for each in waiting[:600]:
            site.hub.journal.record(kind, each.key, "Reason", "a message of the usual length, with numbers")
    return site
