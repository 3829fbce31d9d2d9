"""Applications, with their pods as requests and allocations."""

import msgspec

from tonnage.control.runtime.background import Pace
from tonnage.control.runtime.hub import Hub
from tonnage.model.plan import Reason
from tonnage.model.pods import Pod
from tonnage.state.queues.accounts import Amounts, add
from tonnage.state.queues.applications import Application
from tonnage.state.queues.gangs import REST, Gang, Seat
from tonnage.web.reading import requests_of
from tonnage.web.yunikorn.units import PARTITION, Json, nanoseconds, present, resources

POD_WORK = 8


def described(pod: Pod) -> Json:
    """What requests and both kinds of allocation share."""
    tags = {f"kubernetes.io/label/{key}": value for key, value in pod.labels.items()}
    return {
        "allocationKey": pod.uid,
        "allocationTags": {
            "kubernetes.io/meta/namespace": pod.namespace,
            "kubernetes.io/meta/podName": pod.name,
            **tags,
        },
        "resource": resources(requests_of([pod])),
        "priority": str(pod.spec.priority),
    }


def allocation(pod: Pod, application: Application, node: str) -> Json:
    """Describes a bound pod. Its start time stands for the bind time, which the cluster does not keep."""
    asked, started = nanoseconds(pod.created_at), nanoseconds(pod.started_at)
    delay = None if asked is None or started is None else started - asked
    return _member(pod, application) | present(nodeId=node, allocationTime=started, allocationDelay=delay)


def _member(pod: Pod, application: Application) -> Json:
    return described(pod) | present(
        applicationId=application.name,
        requestTime=nanoseconds(pod.created_at),
        taskGroupName=pod.submission.task,
        originator=pod.key == application.first.key,
    )


def _request(hub: Hub, pod: Pod, application: Application) -> Json:
    wait, hold = hub.journal.waits.get(pod.key), hub.view.holds.get(pod.key)
    return _member(pod, application) | present(
        allocationLog=wait and [{"message": f"{wait.reason}: {wait.message}"}],
        schedulingAttempted=wait is not None,
        triggeredPreemption=bool(hold and hold.after),
        triggeredScaleUp=bool(wait and wait.reason is Reason.NODE_STARTING),
    )


async def show(hub: Hub, application: Application, pace: Pace) -> Json:
    """Describes an application. Pods are encoded one by one, as it may have all of the cluster's."""
    allocations, requests, starts, priorities, held_on = [], [], [], [], set()
    used: Amounts = {}
    pending: Amounts = {}
    async for piece in pace.through(application.pods.values(), POD_WORK):
        for pod, seat in piece:
            placement = hub.view.assumed.get(pod.key) or hub.view.holds.get(pod.key)
            node = placement.node if placement else pod.node_name
            if seat is Seat.HELD and node:
                held_on.add(node)
            if seat in (Seat.BOUND, Seat.LEAVING):
                add(used, requests_of([pod]))
                allocations.append(msgspec.Raw(msgspec.json.encode(allocation(pod, application, node))))
                starts += [] if pod.started_at is None else [pod.started_at]
            elif seat is not Seat.SUCCEEDED and not pod.is_stand_in:
                add(pending, requests_of([pod]))
                requests.append(msgspec.Raw(msgspec.json.encode(_request(hub, pod, application))))
                priorities.append(pod.spec.priority)
    await pace.after(POD_WORK)
    first = application.first
    user, groups = hub.view.ledger.user_of(first)
    return {
        "applicationID": application.name,
        "partition": PARTITION,
        "queueName": application.queue,
        "applicationState": application.state,
    } | present(
        user=user,
        groups=groups,
        usedResource=resources(used),
        pendingResource=resources(pending),
        submissionTime=nanoseconds(first.created_at),
        startTime=round(min(starts, default=0) * 1000),
        requests=requests,
        allocations=allocations,
        rejectedMessage=application.rejection,
        placeholderData=application.gang and _placeholders(application.gang),
        hasReserved=bool(held_on),
        reservations=sorted(held_on),
        maxRequestPriority=max(priorities, default=0),
    )


def _placeholders(gang: Gang) -> list[Json]:
    """Describes a gang's stand-ins as placeholders, as Tonnage makes no placeholder pods."""
    return [
        present(
            taskGroupName=group.name,
            count=group.min_member,
            minResource=resources(group.spec.requests),
            replaced=min(gang.served(group.name), group.min_member),
        )
        for group in gang.terms.stand_ins
        if group.name != REST
    ]
