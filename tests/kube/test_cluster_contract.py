"""What the controllers may rely on, in memory and on a real API server alike."""

import pytest
from msgspec.structs import replace

from tests.build import amounts, need
from tests.kube.stage import (
    Stage,
    api_server,
    claim,
    node,
    node_class,
    on_stage,
    pod,
    pod_group,
    pod_template,
    pool,
    provisioning_request,
    storage_class,
    unique,
    volume,
    volume_claim,
)
from tests.kube.wire import manifest as manifest_of
from tonnage.control.nodeclaim.conditions import without
from tonnage.decide.disruption.deadlines import noted_deadline
from tonnage.decide.disruption.drifted import noted_drift
from tonnage.model.frozen import FrozenMap
from tonnage.model.gangs import GroupPhase, RequestState
from tonnage.model.labels import DRAIN_DEADLINE
from tonnage.model.nodes import Condition, NodeClaim, OwnerRef
from tonnage.model.plan import Placement, Reason, Wait
from tonnage.model.pods import Phase, Pod
from tonnage.model.stamps import POOL_HASH
from tonnage.model.taints import DISRUPTED, UNREGISTERED, Effect, Taint
from tonnage.ports.errors import ConflictError, EvictionRefusedError

READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
NOON = 1_800_000_000.0


@pytest.fixture(scope="module", params=["memory", "ours", "upstream"])
def server(request):
    if request.param == "memory":
        yield None
    else:
        with api_server(request, request.param) as running:
            yield running


def as_written(obj):
    """Without what the server assigns."""
    return replace(obj, uid="", version=0, created_at=None)


@on_stage
async def test_a_watch_delivers_everything_before_it_is_synced_and_claims_last(stage):
    objects = [await stage.cluster.create_claim(claim())]
    objects += [await stage.add(make()) for make in (pod, node, pool, node_class, storage_class)]
    async with Stage(stage.cluster).watched() as second:
        assert [second.now(obj) for obj in objects] == objects
        are_claims = [isinstance(event.obj, NodeClaim) for event in second.events]
        assert are_claims == sorted(are_claims)
        assert stage.cluster.current


@on_stage
async def test_a_bind_can_be_repeated_but_not_moved(stage):
    waiting, here, there = await stage.add(pod()), await stage.add(node()), await stage.add(node())
    for _ in range(2):
        await stage.cluster.bind(waiting, Placement(waiting.key, here.name))
    with pytest.raises(ConflictError):
        await stage.cluster.bind(waiting, Placement(waiting.key, there.name))
    await stage.settle()
    assert stage.now(waiting).node_name == here.name


@on_stage
async def test_nothing_meant_for_a_pod_reaches_its_successor(stage):
    manifest, here = pod(), await stage.add(node())
    first = await stage.add(manifest)
    await stage.remove(manifest)
    for comes_back in (False, True):
        second = await stage.add(manifest) if comes_back else None
        with pytest.raises(ConflictError):
            await stage.cluster.bind(first, Placement(first.key, here.name))
        await stage.cluster.mark_waiting(first, Wait(first.key, Reason.RESOURCES, "too big"))
        await stage.cluster.nominate(first, here.name)
        await stage.cluster.evict(first)
        await stage.cluster.fail(first, "Late", "too late")
        await stage.settle()
        assert stage.now(first) == second


@on_stage
async def test_a_waiting_pod_is_marked_once_and_unmarked_by_its_bind(stage):
    waiting, here = await stage.add(pod()), await stage.add(node())
    for _ in range(3):
        await stage.cluster.mark_waiting(waiting, Wait(waiting.key, Reason.RESOURCES, "too big"))
    await stage.cluster.bind(waiting, Placement(waiting.key, here.name))
    await stage.cluster.mark_waiting(waiting, Wait(waiting.key, Reason.TAINT, "said too late"))
    await stage.cluster.nominate(waiting, "too-late")
    await stage.settle()
    states = [event.obj for event in stage.events if event.obj.key == waiting.key]
    assert [state.unschedulable for state in states] == [False, True, False]


@on_stage
async def test_a_gated_pod_is_not_marked_unschedulable(stage):
    binds_together = await stage.add(pod(schedulingGates=[{"name": "example.com/hold"}]))
    await stage.cluster.mark_waiting(
        binds_together, Wait(binds_together.key, Reason.SCHEDULING_GATE, "gated")
    )
    await stage.settle()
    assert stage.now(binds_together) == binds_together


@on_stage
async def test_a_nomination_can_be_moved_and_withdrawn(stage):
    waiting = await stage.add(pod())
    for name in ("a", "b", ""):
        await stage.cluster.nominate(waiting, name)
        await stage.settle()
        assert stage.now(waiting).nominated_node == name


@on_stage
async def test_steering_a_pod_is_safe_to_repeat_and_leaves_it_like_its_replicas(stage):
    waiting = await stage.add(pod(tolerations=[{"key": "team", "operator": "Exists"}]))
    for value in ("a", "a", "b"):
        await stage.cluster.steer(waiting, value)
    await stage.settle()
    assert (stage.now(waiting).steered_to, stage.now(waiting).spec) == (("a", "b"), waiting.spec)


@on_stage
async def test_an_evicted_pod_leaves(stage):
    here = await stage.add(node())
    running = await stage.add(pod(nodeName=here.name, status={"phase": "Running"}))
    for _ in range(2):
        await stage.cluster.evict(running)
    await stage.settle()
    assert stage.now(running) is None or stage.now(running).deleted_at


@on_stage
async def test_volumes_are_reserved_or_ordered_and_that_can_be_repeated(stage):
    disks, here = await stage.add(storage_class()), await stage.add(node())
    existing = await stage.add(volume(disks.name))
    claims = [await stage.add(volume_claim(disks.name)) for _ in range(2)]
    placement = Placement("default/db", here.name, FrozenMap({claims[0].key: existing.name}))
    for _ in range(2):
        await stage.cluster.bind_volumes(claims, placement)
    assert (await stage.sees(existing, lambda seen: seen.claim)).claim == claims[0].key
    await stage.sees(claims[1], lambda seen: seen.bound or seen.selected_node == here.name)
    with pytest.raises(ConflictError):
        await stage.cluster.bind_volumes([replace(claims[1], name="absent")], placement)


@on_stage
async def test_a_new_claim_is_whole_from_its_first_event(stage):
    owner = await stage.add(pool())
    wanted = claim(
        labels={"karpenter.sh/nodepool": owner.name, "team": "a"},
        annotations={"example.com/note": "x,y=z"},
        requirements=[
            need("karpenter.azure.com/sku-family", "Exists"),
            need("karpenter.azure.com/sku-cpu", "Gte", 2),
        ],
        min_values={"karpenter.azure.com/sku-family": 2},
        requests=amounts(1.25, 0.3, {"pods": 3, "nvidia.com/gpu": 1}),
        taints=[Taint("gpu", Effect.NO_SCHEDULE, "yes")],
        startup_taints=[Taint("example.com/cni", Effect.NO_EXECUTE)],
        expire_after=720 * 3600,
        termination_grace=90,
        planned_pods=["default/a", "shop/b"],
        attach_limits={"disk.csi.azure.com": 4},
        owner=OwnerRef(owner.name, owner.uid),
    )
    stored = await stage.cluster.create_claim(wanted)
    await stage.sees(stored)
    assert next(event.obj for event in stage.events if event.obj.key == wanted.key) == stored
    assert as_written(stored) == wanted
    assert await stage.cluster.create_claim(wanted) == stored
    assert stored in await stage.cluster.read_claims()


@on_stage
async def test_a_claim_can_be_created_with_a_status(stage):
    wanted = claim(provider_id="azure:///vm", launched_at=NOON)
    assert as_written(await stage.cluster.create_claim(wanted)) == wanted


@on_stage
async def test_each_step_of_a_claims_life_reads_back_as_it_was_written(stage):
    steps = [
        {"conditions": (Condition("Launched", None, "Throttled", "Azure is busy"),)},
        {"labels": FrozenMap(size="larger"), "capacity": amounts(4, 16, {"example.com/fpga": 1})},
        {"launched_at": NOON, "conditions": (), "provider_id": "azure:///vm", "image_id": "ubuntu"},
        {"capacity": amounts(4, 15), "attach_limits": FrozenMap({"disk.csi.azure.com": 8})},
        {"registered_at": NOON + 60, "node_name": "vm", "annotations": FrozenMap(note="x")},
        {"initialized_at": NOON + 90, "planned_pods": (), "last_pod_event_at": NOON + 95},
        {"conditions": (Condition("Drifted", True), Condition("Drained", False, "Stuck", "a budget"))},
        {"conditions": (), "annotations": FrozenMap(), "labels": FrozenMap()},
    ]
    stored = await stage.cluster.create_claim(claim(planned_pods=["default/a"]))
    for step in steps:
        old, new = stored, replace(stored, **step)
        stored = await stage.cluster.update(old, new)
        assert replace(stored, version=old.version) == new
        assert stored.version > old.version
    await stage.sees(stored, lambda seen: seen == stored)


@on_stage
async def test_a_node_reads_back_as_it_was_written(stage):
    owner = await stage.cluster.create_claim(claim())
    old = await stage.add(
        node({"labels": {"a": "1", "b": "2"}}, taints=[{"key": UNREGISTERED.key, "effect": "NoExecute"}])
    )
    new = replace(
        old,
        labels=FrozenMap(b="3", c=""),
        annotations=FrozenMap(note="x"),
        taints=(DISRUPTED,),
        cordoned=True,
        finalized=True,
        owner=OwnerRef(owner.name, owner.uid),
    )
    stored = await stage.cluster.update(old, new)
    assert as_written(stored) == as_written(new)
    assert as_written(await stage.cluster.update(stored, replace(old, version=stored.version))) == as_written(
        old
    )


@on_stage
async def test_an_update_from_a_stale_or_vanished_object_is_a_conflict(stage):
    for old in (await stage.add(node()), await stage.cluster.create_claim(claim(finalized=False))):
        stored = await stage.cluster.update(old, replace(old, labels=FrozenMap(by="first")))
        for new in (old, replace(old, labels=FrozenMap(by="second"))):
            with pytest.raises(ConflictError):
                await stage.cluster.update(old, new)
        await stage.cluster.delete(stored)
        with pytest.raises(ConflictError):
            await stage.cluster.update(stored, replace(stored, finalized=True))


@on_stage
async def test_a_finalizer_holds_a_deletion_until_it_is_removed(stage):
    held = node({"finalizers": ["karpenter.sh/termination"]})
    for obj in (await stage.add(held), await stage.cluster.create_claim(claim())):
        for _ in range(2):
            await stage.cluster.delete(obj)
        going = await stage.sees(obj, lambda seen: seen.deleted_at)
        last = {"conditions": (Condition("Drained", True),)} if isinstance(obj, NodeClaim) else {}
        assert not (await stage.cluster.update(going, replace(going, finalized=False, **last))).finalized
        await stage.sees_gone(obj)
        await stage.cluster.delete(obj)


@on_stage
async def test_a_deletion_spares_a_successor(stage):
    manifest = node()
    first = await stage.add(manifest)
    await stage.remove(manifest)
    second = await stage.add(manifest)
    await stage.cluster.delete(first)
    await stage.settle(node)
    assert stage.now(second) == second


@on_stage
async def test_a_node_class_takes_annotations_and_a_finalizer(stage):
    manifest = node_class()
    old = await stage.add(manifest)
    new = replace(old, annotations=FrozenMap({"tonnage.sh/note": "x"}), finalized=True)
    await stage.cluster.update_class(old, new)
    await stage.sees(old, lambda seen: seen == new)
    await stage.cluster.update_class(new, old)
    await stage.sees(old, lambda seen: seen == old)
    await stage.remove(manifest)
    await stage.cluster.update_class(old, new)


@on_stage
async def test_the_pods_on_a_node_are_read_directly(stage):
    here, _ = await stage.add(pod(nodeName=(name := unique("node")))), await stage.add(pod(nodeName="other"))
    assert await stage.cluster.read_pods_on(name) == [here]


@on_stage
async def test_a_node_without_pods_has_no_volumes_attached(stage):
    assert list(await stage.cluster.attached_volumes(await stage.add(node()))) == []


@on_stage
async def test_what_pods_refer_to_is_delivered_before_them(stage):
    await stage.add(pod())
    named = [manifest_of(kind, name=unique("late")) for kind in ("Namespace", "PriorityClass")]
    referred = [await stage.add(obj) for obj in (*named, pod_group(), pod_group(volcano=True))]
    async with Stage(stage.cluster).watched() as second:
        delivered = [event.obj for event in second.events]
    first_pod = next(place for place, obj in enumerate(delivered) if isinstance(obj, Pod))
    assert all(obj in delivered[:first_pod] for obj in referred)


@on_stage
async def test_a_gated_pod_cannot_be_bound(stage):
    binds_together, here = (
        await stage.add(pod(schedulingGates=[{"name": "example.com/hold"}])),
        await stage.add(node()),
    )
    with pytest.raises(ConflictError):
        await stage.cluster.bind(binds_together, Placement(binds_together.key, here.name))


@on_stage
async def test_a_budget_refuses_dry_runs_too_and_a_dry_run_evicts_nothing(stage):
    here, guarded, free = await stage.add(node()), {"app": unique("db")}, {"app": unique("web")}
    db, web = [
        await stage.add(pod({"labels": labels}, READY, nodeName=here.name)) for labels in (guarded, free)
    ]
    await stage.guard(guarded, allowed=0)
    await stage.guard(free, allowed=1)
    for dry_run in (True, False):
        with pytest.raises(EvictionRefusedError):
            await stage.cluster.evict(db, dry_run=dry_run)
    await stage.cluster.evict(web, dry_run=True)
    await stage.settle()
    assert (stage.now(db), stage.now(web)) == (db, web)
    await stage.cluster.evict(web, grace_seconds=0)
    await stage.sees_gone(web)


@on_stage
async def test_an_evicted_pod_takes_the_grace_that_it_is_given(stage):
    stage.cluster.graceful = True  # As a real one always is.
    here = await stage.add(node())
    running = await stage.add(pod(None, READY, nodeName=here.name, terminationGracePeriodSeconds=9000))
    await stage.cluster.evict(running)
    own = (await stage.sees(running, lambda seen: seen.deleted_at)).deleted_at
    await stage.cluster.evict(running, grace_seconds=3000)
    cut = (await stage.sees(running, lambda seen: seen.deleted_at != own)).deleted_at
    assert own - cut == pytest.approx(6000, abs=600)


@on_stage
async def test_only_a_pod_that_still_waits_can_be_failed(stage):
    waiting, bound, here = await stage.add(pod()), await stage.add(pod()), await stage.add(node())
    await stage.cluster.bind(bound, Placement(bound.key, here.name))
    for _ in range(2):
        await stage.cluster.fail(waiting, "ResourceReservationTimeout", "no room")
    with pytest.raises(ConflictError):
        await stage.cluster.fail(bound, "ResourceReservationTimeout", "no room")
    await stage.settle()
    assert (stage.now(waiting).phase, stage.now(bound).finished) == (Phase.FAILED, False)


@on_stage
async def test_only_volcanos_pod_group_is_given_a_phase(stage):
    manifest = pod_group(minMember=2)
    namesake = pod_group(volcano=True, minMember=3) | {"metadata": manifest["metadata"]}
    plain, volcano = await stage.add(manifest), await stage.add(namesake)
    for phase in (GroupPhase.INQUEUE, GroupPhase.RUNNING):
        for group in (plain, volcano, volcano):
            await stage.cluster.report_pod_group(group, phase)
        await stage.sees(volcano, lambda seen, phase=phase: seen == replace(volcano, phase=phase))
    await stage.settle(pod_group)
    assert stage.now(plain) == plain
    await stage.remove(namesake)
    await stage.cluster.report_pod_group(volcano, GroupPhase.PENDING)


@on_stage
async def test_a_provisioning_request_goes_through_its_states_and_an_end_is_final(stage):
    template = pod_template()
    request = await stage.book(provisioning_request(template), template)
    assert (request.state, request.pod_sets[0].min_member) == (RequestState.NEW, 2)
    for state in (RequestState.ACCEPTED, RequestState.PROVISIONED, RequestState.EXPIRED, RequestState.FAILED):
        for _ in range(2):
            await stage.cluster.report_request(request, state, "Because", "of this")
        seen = await stage.sees(request, lambda seen, state=state: seen.state is state)
        assert (seen.provisioned_at is None) == (state is RequestState.ACCEPTED)
    await stage.cluster.report_request(request, RequestState.PROVISIONED, "Late", "said too late")
    later = pod_template()
    await stage.book(provisioning_request(later), later)
    assert stage.now(request).state is RequestState.FAILED


@on_stage
async def test_a_direct_deletion_passes_a_budget_and_spares_a_successor(stage):
    labels, host = {"app": unique("app")}, await stage.add(node())
    guarded = await stage.add(pod({"labels": labels}, READY, nodeName=host.name))
    await stage.guard(labels, 0)
    stage.cluster.graceful = True
    await stage.cluster.delete_pod(replace(guarded, uid="an-earlier-one"), 0)
    await stage.settle()
    assert stage.now(guarded).deleted_at is None
    await stage.cluster.delete_pod(guarded, 3000)
    first = await stage.sees(guarded, lambda seen: seen.deleted_at)
    await stage.cluster.delete_pod(guarded, 1000)
    await stage.sees(guarded, lambda seen: seen.deleted_at < first.deleted_at - 1500)
    for _ in range(2):
        await stage.cluster.delete_pod(guarded, 0)
    await stage.sees_gone(guarded)


@on_stage
async def test_drift_and_a_deadline_are_written_and_drift_is_taken_back(stage):
    stored = await stage.cluster.create_claim(claim(launched_at=NOON))
    drifted = (Condition("Drifted", True, "NodePoolDrifted", "it has another template"),)
    marks = FrozenMap({POOL_HASH: "v1:abc", DRAIN_DEADLINE: "2027-01-15T08:00:00Z"})
    stored = await stage.cluster.update(stored, replace(stored, conditions=drifted, annotations=marks))
    assert (drifted[0] in stored.conditions, stored.annotations, noted_deadline(stored)) == (
        True,
        marks,
        NOON,
    )
    stored = await stage.cluster.update(stored, replace(stored, conditions=without(stored, "Drifted")))
    assert (noted_drift(stored), stored.launched_at) == (None, NOON)
