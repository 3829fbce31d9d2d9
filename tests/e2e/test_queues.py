"""Queues, gangs and preemption on a real API server. The tests play the jobs' operators."""

import asyncio
import json

import pytest

from tests.e2e.relay import relayed
from tests.e2e.world import (
    BUDGETS,
    CLAIMS,
    NODES,
    POD_GROUPS,
    PODS,
    World,
    conditions,
    gang_annotations,
    shared_plane,
    task_group,
)
from tests.kube.foreign_crds import FOREIGN_CRDS
from tests.live import eventually
from tonnage.kube import install

SIZE = "Standard_D4s_v5"
WHOLE_NODE, CRUMB = {"cpu": "3"}, {"cpu": "100m"}
TAKE_OVER = "--scheduler-name=yunikorn"
VOLCANO = "scheduling.volcano.sh/v1beta1"
OBJECTS = """
apiVersion: v1
kind: Namespace
metadata: {name: yunikorn}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 1000}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent-but-polite}
value: 1000
preemptionPolicy: Never
"""


@pytest.fixture(scope="module")
def plane(binaries, tmp_path_factory):
    crds = f"{install.crds()}\n---\n{FOREIGN_CRDS}"
    with shared_plane(binaries, tmp_path_factory.mktemp("plane"), crds=crds) as running:
        running.apply(OBJECTS)
        yield running


@pytest.fixture
def play(plane, tmp_path):
    set_queues(plane, queue("etl"), queue("web"))
    return World(plane, tmp_path).play


def queue(name, *, most=None, guaranteed=None):
    resources = {
        kind: {"vcore": cores} for kind, cores in (("max", most), ("guaranteed", guaranteed)) if cores
    }
    return {"name": name, "resources": resources, "properties": {"preemption.delay": "1s"}}


def set_queues(plane, *queues, rules=({"name": "provided"},)):
    root = {"name": "root", "submitacl": "*", "queues": queues}
    partition = {"name": "default", "placementrules": rules, "queues": [root]}
    metadata = {"name": "yunikorn-configs", "namespace": "yunikorn"}
    data = {"queues.yaml": json.dumps({"partitions": [partition]})}
    plane.apply(json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))


async def add_queued(world, name, queue, requests=WHOLE_NODE, *, labels=None, **fields):
    labels = {"applicationId": name, "queue": f"root.{queue}", **(labels or {})}
    await world.add_pod(name, requests, labels=labels, **fields)


async def add_gang(world, name, members, **parameters):
    pods = [f"{name}-{number}" for number in range(members)]
    annotations = gang_annotations("worker", [task_group("worker", members)], **parameters)
    for pod in pods:
        await add_queued(world, pod, "etl", labels={"applicationId": name}, annotations=annotations)
    return pods


async def later_pod_runs(world, name="later"):
    """Shows that Tonnage has dealt with all that came before, so that what has not happened will not."""
    await add_queued(world, name, "web", CRUMB)
    await world.runs_on(name)


class SparkJob:
    """As the Kubeflow operator writes it: only the driver describes the gang."""

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.driver, self.executors = f"{name}-driver", [f"{name}-exec-{number}" for number in (1, 2)]

    async def submit(self):
        groups = [task_group("spark-driver", 1), task_group("spark-executor", len(self.executors))]
        await self._add(self.driver, "driver", groups)

    async def run_to_its_end(self):
        await self.world.runs_on(self.driver)
        for pod in self.executors:
            await self._add(pod, "executor")
        await self.world.all_run(*self.executors)
        await self.world.finish(*self.executors, self.driver)

    async def _add(self, pod, role, groups=()):
        labels = {"spark-app-selector": f"spark-{self.name}", "spark-role": role, "queue": "root.etl"}
        annotations = gang_annotations(f"spark-{role}", groups)
        await self.world.add_pod(
            pod, WHOLE_NODE, labels=labels, annotations=annotations, schedulerName="yunikorn"
        )


def test_a_spark_job_goes_from_zero_nodes_to_finished_with_room_held_for_its_executors(play):
    async def scenario(world):
        await world.add_pool(SIZE)
        job = SparkJob(world, "pi")
        await job.submit()
        world.start(TAKE_OVER)
        await world.runs_on(job.driver)
        assert (len(await world.listed(NODES)), [*await world.listed(PODS)]) == (3, [job.driver])

        # It finds the executors' nodes neither free nor removed as empty.
        await add_queued(world, "rival", "web")
        await world.runs_on("rival")
        assert len(world.made) == len(world.azure.vms) == 4

        await job.run_to_its_end()
        await world.finish("rival")
        await world.until(world.is_empty, "the nodes to go")
        assert len(world.made) == 4

    play(scenario)


def test_a_ray_cluster_starts_only_once_its_last_node_is_up(play):
    async def scenario(world):
        orders, last_may_boot = [], asyncio.Event()

        async def hold_the_third(method, path, phase):
            if (method, phase) == ("PUT", "before"):
                orders.append(path)
                if len(orders) == 3:
                    await last_may_boot.wait()

        async def two_are_up():
            claims = (await world.listed(CLAIMS)).values()
            return (
                sum(conditions(each).get("Initialized", {}).get("status") == "True" for each in claims) == 2
            )

        world.emulator.intercept.append(hold_the_third)
        await world.add_pool(SIZE)
        groups = [task_group("headgroup", 1), task_group("small-group", 2)]
        pods = {"ray-head": "headgroup", "ray-worker-a": "small-group", "ray-worker-b": "small-group"}
        for pod, group in pods.items():
            labels = {"applicationId": "ray", "ray.io/cluster": "ray", "ray.io/group": group}
            annotations = gang_annotations(group, groups)
            await add_queued(
                world, pod, "etl", labels=labels, annotations=annotations, schedulerName="yunikorn"
            )
        world.start(TAKE_OVER)
        await world.until(two_are_up, "two of the three nodes")
        await later_pod_runs(world)
        assert await world.bound() == {"later"}

        last_may_boot.set()
        await world.all_run(*pods)
        await world.finish(*pods, "later")
        await world.until(world.is_empty, "the nodes to go")
        assert len(world.made) == 3

    play(scenario)


def test_two_spark_jobs_with_room_for_one_finish_in_turn(play):
    async def scenario(world):
        sizes = []
        world.azure.on_boot.append(lambda vm: sizes.append(len(world.azure.vms)))
        await world.add_pool(SIZE, limits={"cpu": "16"})  # Four nodes: both drivers would fit.
        first, second = SparkJob(world, "a"), SparkJob(world, "b")
        await first.submit()
        await second.submit()
        world.start(TAKE_OVER)
        await world.runs_on(first.driver)
        await world.waits(second.driver)
        await later_pod_runs(world)
        assert (await world.bound(), len(world.made)) == ({first.driver, "later"}, 3)
        await first.run_to_its_end()
        await second.run_to_its_end()
        assert max(sizes) <= 4

    play(scenario)


def test_pods_over_quota_buy_nothing_until_a_valid_config_lets_them(play, plane):
    async def scenario(world):
        set_queues(plane, queue("etl", most="4"), queue("web"))
        await world.add_pool(SIZE)
        for pod in ("etl-0", "etl-1", "etl-2"):
            await add_queued(world, pod, "etl")
        world.start()
        await world.runs_on("etl-0")
        await world.waits("etl-1", "root.etl")
        await add_queued(world, "web", "web")
        await world.runs_on("web")
        assert len(world.made) == 2

        set_queues(plane, queue("etl", most="100", guaranteed="200"), queue("web"))
        await world.until(lambda: "guaranteed" in world.log, "the refusal, with its cause")
        await add_queued(world, "web-after-refusal", "web")
        await world.runs_on("web-after-refusal")
        assert (await world.bound(), len(world.made)) == ({"etl-0", "web", "web-after-refusal"}, 3)

        set_queues(plane, queue("etl", most="6"), queue("web"))
        await world.runs_on("etl-1")
        await world.waits("etl-2", "root.etl")
        assert (len(world.made), len(world.runs)) == (4, 1)

    play(scenario)


def killing_at(world, *suffixes):
    """An `on_write` that kills Tonnage at its first POST to each of these paths, and the list of kills."""
    kills = []

    def on_write(request, sent, status, answer):
        step = next((suffix for suffix in suffixes if request.path.endswith(suffix)), None)
        if request.method == "POST" and status < 300 and step and step not in kills:
            world.runs[-1].kill()
            kills.append(step)

    return on_write, kills


@pytest.mark.slow
def test_a_gang_cut_short_while_buying_and_between_two_binds_is_completed_first(play):
    async def scenario(world):
        await world.add_pool(SIZE, limits={"cpu": "12"})
        gang = await add_gang(world, "job", 3)
        on_write, kills = killing_at(world, CLAIMS, "/binding")
        async with relayed(world, on_write):
            world.start()
            await eventually(lambda: len(kills) == 1, "the first claim")
            assert (len(await world.listed(CLAIMS)), await world.bound()) == (1, set())
            world.start()
            await eventually(lambda: len(kills) == 2, "the first bind")
            assert len(await world.bound()) == 1

            await add_queued(world, "rival", "web", priorityClassName="urgent-but-polite")
            world.start()
            await world.all_run(*gang)
            await world.waits("rival")
        assert len(world.made) == 3

    play(scenario)


@pytest.mark.slow
def test_a_half_bound_gang_that_cannot_be_completed_is_undone(play):
    async def scenario(world):
        for name in ("a", "b"):
            world.azure.plant_vm(name, labels={})
        gang = await add_gang(world, "job", 2, hard_after=3)
        on_write, kills = killing_at(world, "/binding")
        await eventually(lambda: _open_nodes(world, 2), "both nodes")
        async with relayed(world, on_write):
            world.start("--scheduler-only")
            await eventually(lambda: kills, "the first bind")
            [early] = await world.bound()
            for name in ("a", "b"):
                await world.patch(f"{NODES}/{name}", {"spec": {"unschedulable": True}})
            world.start("--scheduler-only")
            [late] = set(gang) - {early}
            await world.until(lambda: world.phases_are({late: "Failed"}), "one to go and the other to fail")

    play(scenario)


@pytest.mark.slow
def test_a_hard_gang_that_gets_only_part_of_its_nodes_fails_and_gives_them_back(play):
    async def scenario(world):
        async def quota_for_one(method, path, phase):
            if method == "PUT":  # Too late for Tonnage to have read it.
                world.azure.set_quota(world.azure.size(SIZE).quota_family, 4)

        world.emulator.intercept.append(quota_for_one)
        await world.add_pool(SIZE)
        gang = await add_gang(world, "job", 2, hard_after=3)
        world.start()
        await world.until(lambda: world.phases_are(dict.fromkeys(gang, "Failed")), "the gang to fail")
        reasons = {pod["status"]["reason"] for pod in (await world.listed(PODS)).values()}
        assert (reasons, await world.bound()) == ({"ResourceReservationTimeout"}, set())
        await world.until(world.is_empty, "its node to go")
        assert len(world.made) == 1

    play(scenario)


def test_a_volcano_pod_group_waits_for_its_last_member(play):
    async def scenario(world):
        async def phase_is(phase):
            return (await world.listed(POD_GROUPS))["mpi"].get("status", {}).get("phase") == phase

        async def add_member(name):
            annotations = {"scheduling.k8s.io/group-name": "mpi"}
            await world.add_pod(name, WHOLE_NODE, annotations=annotations, schedulerName="volcano")

        await world.add_pool(SIZE)
        spec = {"minMember": 2, "queue": "etl"}
        group = {"apiVersion": VOLCANO, "kind": "PodGroup", "metadata": {"name": "mpi"}, "spec": spec}
        await world.create(POD_GROUPS, group)
        world.start("--scheduler-name=volcano")
        await world.until(lambda: phase_is("Inqueue"), "Inqueue, before which Volcano creates no pod")
        await add_member("mpi-0")
        await world.waits("mpi-0")
        await add_queued(world, "web", "web")
        await world.runs_on("web")
        assert (await world.bound(), len(world.made)) == ({"web"}, 1)

        await add_member("mpi-1")
        await world.all_run("mpi-0", "mpi-1")
        await world.until(lambda: phase_is("Running"), "the phase Running")
        assert len(world.made) == 3

    play(scenario)


@pytest.mark.parametrize("ground", ["priority", "guarantee"])
def test_preemption_evicts_and_waits_for_a_disruption_budget(play, plane, ground):
    async def scenario(world):
        async def budget_counts_its_pod():
            return (await world.listed(BUDGETS))["guard"].get("status", {}).get("currentHealthy") == 1

        def on_write(request, sent, status, answer):
            if request.path.endswith("/eviction") and "dryRun" not in json.dumps(
                [sent, request.query_string]
            ):
                evictions.append((sent["metadata"]["name"], status))

        evictions = []
        set_queues(plane, queue("etl"), queue("web", guaranteed="6" if ground == "guarantee" else None))
        claim = {"priorityClassName": "urgent"} if ground == "priority" else {}
        for name in ("guarded", "spare"):
            world.azure.plant_vm(f"under-{name}", labels={})
            await add_queued(world, name, "etl", nodeName=f"under-{name}")
            await world.runs_on(name)
        spec = {"minAvailable": 1, "selector": {"matchLabels": {"applicationId": "guarded"}}}
        await world.create(BUDGETS, {"metadata": {"name": "guard"}, "spec": spec})
        await eventually(budget_counts_its_pod, "the budget's status")
        async with relayed(world, on_write):
            world.start("--scheduler-only")
            for name in ("web-0", "web-1"):
                await add_queued(world, name, "web", **claim)
            assert await world.runs_on("web-0") == "under-spare"
            await world.waits("web-1")
            assert {name for name, _ in evictions} == {"spare"}

            await world.delete(f"{BUDGETS}/guard")
            assert await world.runs_on("web-1") == "under-guarded"
        assert set(evictions) == {("spare", 201), ("guarded", 201)}

    play(scenario)


async def _open_nodes(world, wanted):
    return sum(not node["spec"].get("taints") for node in (await world.listed(NODES)).values()) == wanted


def test_a_tenant_gets_neither_past_its_resource_quota_nor_into_another_users_queue(plane, play):
    quotas = "/api/v1/namespaces/default/resourcequotas"

    async def scenario(world):
        filtered = {"name": "provided", "filter": {"type": "allow", "users": ["ada", "bob"]}}
        set_queues(
            plane, queue("etl", most=1), queue("web"), rules=[filtered, {"name": "fixed", "value": "etl"}]
        )
        await world.add_pool(SIZE)
        await world.create(quotas, {"metadata": {"name": "small"}, "spec": {"hard": {"cpu": "4"}}})
        try:
            claimed = {"yunikorn.apache.org/user.info": '{"user": "ada"}'}
            gang = gang_annotations("worker", [task_group("worker", 2)])
            await add_queued(world, "driver", "web", annotations=gang | claimed)
            world.start()
            await world.waits("driver", "ResourceQuota default/small allows 4 of requests.cpu")
            assert not world.made
        finally:
            await world.delete(f"{quotas}/small")
        await world.waits("driver", "root.etl may use")

    play(scenario)
