"""Task groups, PodGroups and ProvisioningRequests, each restated as a gang's terms."""

from msgspec import structs

from tonnage.model.frozen import FrozenMap
from tonnage.model.gangs import LONGEST_TIMEOUT, MOST_MEMBERS, MOST_TASKS, PodGroup, ProvisioningRequest
from tonnage.model.pods import GangRequest, Pod, PodSpec, TaskGroup
from tonnage.state.queues.gangs import REST, Style, Terms, covers

USUAL_TIMEOUT, BOOKED_FOR = 900.0, 600.0
_MOST_PIECES = 1000


def bounded(terms: Terms) -> Terms:
    """Caps the time-out, and turns the terms of too large a gang into a refusal that costs nothing."""
    timeout, members = min(terms.timeout, LONGEST_TIMEOUT), max(terms.members, sum(terms.minima.values()))
    if len(terms.minima) > MOST_TASKS:
        fault = f"has more task groups than the limit of {MOST_TASKS}"
    elif members > MOST_MEMBERS:
        fault = f"has {members:,} members, above the limit of {MOST_MEMBERS:,}"
    else:
        return structs.replace(terms, timeout=timeout)
    return Terms(style=terms.style, timeout=timeout, minima=FrozenMap(), fault=fault, is_too_large=True)


def of_task_groups(request: GangRequest, first: PodSpec) -> Terms:
    """Returns the terms of task groups. Stand-ins inherit the priority of the application's first pod."""
    inherited = {
        "priority": first.priority,
        "priority_class": first.priority_class,
        "has_deadline": first.has_deadline,
        "preempts": first.preempts,
        "scheduler_name": first.scheduler_name,
    }
    return Terms(
        style=Style.HARD if request.hard else Style.SOFT,
        timeout=request.timeout,
        minima=FrozenMap({group.name: group.min_member for group in request.groups}),
        stand_ins=tuple(
            structs.replace(group, spec=structs.replace(group.spec, **inherited)) for group in request.groups
        ),
    )


def of_pod_group(group: PodGroup | None, first: Pod) -> Terms:
    if group is None:
        name = first.submission.pod_group.name if first.submission.pod_group else ""
        fault = f"PodGroup {name} does not exist"
        return Terms(style=Style.POD_GROUP, timeout=USUAL_TIMEOUT, minima=FrozenMap(), fault=fault)
    return Terms(
        style=Style.POD_GROUP,
        timeout=group.timeout or USUAL_TIMEOUT,
        # As in Volcano, a job that can start with fewer than its tasks' minima is not held to them.
        minima=group.min_task_members
        if group.min_member >= sum(group.min_task_members.values())
        else FrozenMap(),
        members=max(group.min_member, 1),
        stand_ins=_pieces(group, first.spec),
        min_resources=group.min_resources,
    )


def of_provisioning_request(request: ProvisioningRequest) -> Terms:
    counts: dict[tuple[PodSpec, FrozenMap[str]], int] = {}  # Consumers cannot tell equal pod sets apart.
    for each in request.pod_sets:
        kind = (
            structs.replace(each.spec, preempts=False, gates=(), scheduler_name=PodSpec().scheduler_name),
            each.labels,
        )
        counts[kind] = counts.get(kind, 0) + each.min_member
    groups = tuple(
        TaskGroup(name=f"set {number}", min_member=members, spec=spec, labels=labels)
        for number, ((spec, labels), members) in enumerate(counts.items())
    )
    return Terms(
        style=Style.PROVISIONING_REQUEST,
        timeout=BOOKED_FOR,
        minima=FrozenMap({group.name: group.min_member for group in groups}),
        stand_ins=groups,
        buys=request.buys,
        fault=request.fault,
    )


def task_of(pod: Pod, terms: Terms) -> str:
    if pod.is_stand_in:
        return terms.stand_ins[int(pod.name.split(":")[2])].name
    if terms.style is not Style.PROVISIONING_REQUEST:
        return pod.submission.task

    def unlike(group: TaskGroup) -> tuple[bool, bool, bool]:
        spec = group.spec
        same_labels = group.labels.items() <= pod.labels.items()
        return (
            spec.requests != pod.spec.requests,
            spec.node_selector != pod.spec.node_selector,
            not same_labels,
        )

    sets = [group for group in terms.stand_ins if covers(group.spec, pod.spec)]
    return min(sets, key=unlike).name if sets else ""


def _pieces(group: PodGroup, first: PodSpec) -> tuple[TaskGroup, ...]:
    """Cuts minResources, which has no shape, into equal pieces that are no larger than the first pod."""
    wanted = {
        name: amount for name, amount in group.min_resources.items() if amount and name in first.requests
    }
    if not wanted:
        return ()
    pieces = min(max(-(-amount // first.requests[name]) for name, amount in wanted.items()), _MOST_PIECES)
    spec = PodSpec(
        requests=FrozenMap({name: amount // pieces for name, amount in wanted.items() if amount >= pieces}),
        priority=first.priority,
        priority_class=first.priority_class,
        has_deadline=first.has_deadline,
        preempts=first.preempts,
        scheduler_name=first.scheduler_name,
        node_selector=first.node_selector,
        node_affinity=first.node_affinity,
        tolerations=first.tolerations,
        features=first.features,
    )
    return (TaskGroup(name=REST, min_member=pieces, spec=spec),)
