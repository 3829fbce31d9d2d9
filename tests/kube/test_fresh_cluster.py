"""A whole control plane on which nothing of Tonnage's is installed yet."""

import asyncio
import json

import pytest
import yaml

from tests.kube.stage import Server, node, pod, running, staged, storage_class, until, volume, volume_claim
from tonnage.kube import install
from tonnage.kube.client.http import connect
from tonnage.kube.cluster import KubeCluster
from tonnage.kube.informers.watch import Pace, Watcher
from tonnage.model.errors import InputError
from tonnage.model.frozen import FrozenMap
from tonnage.model.plan import Placement
from tonnage.ports.errors import ConflictError


@pytest.fixture(scope="module")
def server(control_plane):
    control_plane.apply(install.rbac())
    return Server(control_plane, str(control_plane.kubeconfig_for("kube-system", "tonnage")))


def start(kubeconfig, **options):
    async def main():
        async with connect(str(kubeconfig)) as client:
            await KubeCluster(client, **options).watch(print, lambda: pytest.fail("it started"))

    with pytest.raises(InputError) as caught:
        asyncio.run(main())
    return str(caught.value)


def test_missing_rights_are_listed_at_the_start(server):
    message = start(server.plane.kubeconfig_for("default", "default"), karpenter=False)
    assert "not allowed to get, list, watch pods; create pods/binding;" in message
    assert "nodeclaims" not in message
    assert f"kubectl apply -f {install.RBAC}" in message


def test_refused_credentials_are_named_at_the_start(server, tmp_path):
    config = yaml.safe_load(server.plane.kubeconfig.read_text())
    config["users"][0]["user"]["token"] = "expired"
    (tmp_path / "config").write_text(json.dumps(config))
    assert "does not accept the credentials" in start(tmp_path / "config")


def test_scheduling_needs_no_crds_and_the_volume_controller_completes_its_binding(server):
    async def main():
        async with staged(server, karpenter=False, events=False) as stage:
            disks, here, db = (
                await stage.add(storage_class()),
                await stage.add(node()),
                await stage.add(pod()),
            )
            existing = await stage.add(volume(disks.name))
            winner, loser = [await stage.add(volume_claim(disks.name)) for _ in range(2)]
            placement = Placement(
                db.key, here.name, FrozenMap({winner.key: existing.name, loser.key: existing.name})
            )

            async def bind(claim, placement):
                # The controller writes to new volumes too.
                await stage.sees(existing, lambda seen: seen.available or seen.claim)
                await stage.cluster.bind_volumes([claim], placement)

            await bind(winner, placement)
            assert (await stage.sees(winner, lambda seen: seen.bound)).volume == existing.name
            with pytest.raises(ConflictError, match="belongs to"):
                await bind(loser, placement)
            await bind(loser, Placement(db.key, here.name))
            with pytest.raises(ConflictError, match="already being provisioned"):
                await bind(loser, Placement(db.key, "elsewhere"))
            await stage.cluster.bind(db, placement)
            await stage.sees(db, lambda seen: seen.node_name)
            assert b"Scheduled" not in await stage.admin.request("GET", "/api/v1/events")

    asyncio.run(main())


def test_a_watch_pages_and_outlives_the_servers_time_limit(server):
    path, changes = "/api/v1/namespaces/default/configmaps", []

    async def main():
        async with connect(str(server.plane.kubeconfig)) as admin:

            async def add(name, text=""):
                await admin.request(
                    "POST", path, {"metadata": {"name": name, "labels": {"a": "b"}}, "data": {"x": text}}
                )

            for name in "abc":
                await add(name)
            watcher = Watcher(
                admin,
                path,
                changes.append,
                params={"labelSelector": "a=b"},
                pace=Pace(page_size=2, watch_s=1),
            )
            async with running(watcher.run()):
                await watcher.synced.wait()
                await asyncio.sleep(1.2)
                await add("large", "x" * 1_000_000)
                await admin.request("DELETE", f"{path}/a")
                await until(lambda: changes[-1].gone)

    asyncio.run(main())
    assert [change.key.removeprefix("default/") for change in changes] == ["a", "b", "c", "large", "a"]


def test_missing_crds_are_named_at_the_start_but_overlays_may_come_later(server):
    assert "no CRD for NodePool, NodeClaim, AKSNodeClass" in start(server.kubeconfig)
    crds = {crd["spec"]["names"]["kind"]: json.dumps(crd) for crd in yaml.safe_load_all(install.crds())}
    overlays = crds.pop("NodeOverlay")
    server.plane.apply("\n---\n".join(crds.values()))
    overlay = {"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": "cheap"}}

    async def main():
        async with staged(server, pace=Pace(longest_pause_s=0.1)) as stage:
            assert stage.cluster.current
            server.plane.apply(overlays)
            seen = await stage.add(overlay | {"spec": {"requirements": [], "priceAdjustment": "-10%"}})
            assert seen.add_percent == -10

    try:
        asyncio.run(main())
    finally:
        server.plane.kubectl("delete", "crd", "--all")


def test_one_missing_right_stops_the_start_and_is_named(server):
    roles = install.rbac().replace(
        "[priorityclasses], verbs: [list, watch]", "[priorityclasses], verbs: [list]"
    )
    server.plane.apply(roles.replace("tonnage", "narrow"))
    message = start(server.plane.kubeconfig_for("kube-system", "narrow"), karpenter=False)
    assert "not allowed to watch priorityclasses.scheduling.k8s.io. Run `kubectl apply" in message


def test_stopping_at_any_moment_leaves_nothing_behind(server):
    async def main(turns):
        async with staged(server, karpenter=False) as stage:
            for _ in range(turns):
                await asyncio.sleep(0)
        assert not stage.cluster.current

    for turns in (0, 2, 4, 8, 16, 32, 64, 128):
        asyncio.run(main(turns))
