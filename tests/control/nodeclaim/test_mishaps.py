"""One object going wrong costs no node that is in use, no endless purchases, and holds up no other."""

from asyncio import sleep

from msgspec import structs

from tests.build import daemon_set, need, node, pod, pods, pool
from tests.control.harness import World, virtual
from tests.decide.planning import DISKS, open_claim
from tonnage.model.labels import DO_NOT_DISRUPT
from tonnage.model.nodes import Node, NodeClaim
from tonnage.model.pods import Owner, Pod
from tonnage.model.pools import NodeClass
from tonnage.model.selectors import NODE_NAME
from tonnage.model.taints import DISRUPTED, UNREGISTERED, Toleration
from tonnage.ports.errors import PortError

POOL = pool()
UP = 95


def refusing(is_refused):
    async def stand_in(real, subject, *rest, **options):
        if is_refused(subject):
            raise PortError("refused")
        return await real(subject, *rest, **options)

    return stand_in


@virtual
async def test_a_protected_pod_that_tolerates_everything_keeps_its_vm():
    async with World(
        POOL, pod("p", tolerations=[Toleration()], annotations={DO_NOT_DISRUPT: "true"})
    ) as world:
        await sleep(UP)
        await world.cluster.delete(world.claims[0])
        await sleep(3600)
        assert (len(world.cloud.vms), "FailedDraining" in world.reasons()) == (1, True)


@virtual
async def test_an_eviction_that_fails_keeps_only_its_own_pod():
    world = World(POOL, pods("p", 3, 0.1))
    world.intercept(world.cluster, "evict", refusing(lambda subject: subject.name == "p-0"))
    async with world:
        await sleep(UP)
        await world.cluster.delete(world.claims[0])
        await sleep(60)
        assert list(world.cluster.all(Pod)) == ["default/p-0"]


@virtual
async def test_a_pod_that_can_never_be_bound_keeps_no_node_and_tries_ever_less_often():
    world = World(POOL, pod("p"))
    world.intercept(world.cluster, "bind", refusing(lambda subject: True))
    async with world:
        await sleep(7200)
        assert (world.cloud.launched, world.nodes) == (4, [])
        assert "it gets no room until 02:" in world.controller.provisioner.waits["default/p"].message


@virtual
async def test_an_empty_node_whose_writes_fail_holds_up_no_other():
    async with World(POOL, pods("p", 4, 7)) as world:
        await sleep(UP)
        faulty = min(claim.name for claim in world.claims)
        world.intercept(world.cluster, "update", refusing(lambda subject: subject.name == faulty))
        for key in list(world.cluster.all(Pod)):
            world.cluster.remove(Pod, key)
        await sleep(300)
        assert list(world.cloud.vms) == [faulty]


@virtual
async def test_doubt_about_one_class_stops_no_other_and_ends_with_the_doubt():
    other = pool("other", node_class="other")
    world, doubted = World(POOL, other, NodeClass(name="other"), pod("p")), {"default", "other"}
    world.intercept(world.cloud, "inspect", refusing(lambda subject: subject.name in doubted))
    async with world:
        await sleep(30)
        assert world.claims == []
        doubted.remove("default")
        await sleep(UP + 15)
        assert world.pod("p").node_name


@virtual
async def test_a_pod_that_lands_on_a_leaked_vm_as_it_is_collected_keeps_it():
    async with World(pool(consolidate_after=None), pod("p")) as world:
        await sleep(UP)
        world.cluster.remove(Pod, "default/p")
        world.cluster.remove(NodeClaim, world.claims[0].name)

        async def land_a_pod(update, old, new):
            if DISRUPTED in new.taints and DISRUPTED not in old.taints:
                world.cluster.put(pod("late", node_name=old.name))
            return await update(old, new)

        world.intercept(world.cluster, "update", land_a_pod)
        await sleep(3600)
        assert (len(world.cloud.vms), world.nodes[0].taints, world.pod("late").name) == (1, (), "late")


@virtual
async def test_a_claim_whose_node_is_removed_by_force_is_given_up():
    async with World(pool(consolidate_after=None), pod("p")) as world:
        await sleep(UP)
        world.cluster.remove(Pod, "default/p")
        world.cluster.remove(Node, world.nodes[0].name)
        await sleep(800)
        assert len(world.cloud.vms) == 1
        await sleep(200)
        assert (world.claims, world.cloud.vms) == ([], {})


@virtual
async def test_a_node_that_joins_again_is_registered_again(expect_violation):
    async with World(POOL, pod("p")) as world:
        await sleep(UP)
        [before] = world.nodes
        expect_violation(f"node {before.name} was deleted under default/p")  # By this test.
        world.cluster.remove(Node, before.name)
        world.cluster.put(structs.replace(before, uid="", taints=(UNREGISTERED,), finalized=False))
        await sleep(3600)
        assert (world.nodes[0].taints, world.nodes[0].finalized) == ((), True)


@virtual
async def test_a_deleted_node_whose_claim_and_vm_were_removed_by_hand_loses_its_finalizer():
    async with World(POOL, pod("p")) as world:
        await sleep(UP)
        [claim] = world.claims
        world.cluster.remove(Pod, "default/p")
        world.cluster.remove(NodeClaim, claim.name)
        await world.cloud.delete(claim)
        await world.cluster.delete(world.nodes[0])
        await sleep(130)
        assert world.nodes == []


@virtual
async def test_a_daemons_pod_gets_its_volume():
    here = ((need(NODE_NAME, "In", "a"),),)
    daemon = pod("agent-x", owner=Owner("DaemonSet", "agent"), node_affinity=here, volume_claims=["d"])
    async with World(node("a"), DISKS, open_claim("d"), daemon_set("agent", 1), daemon) as world:
        await sleep(5)
        assert world.pod("agent-x").node_name == "a"
