"""Builders for queues, and for the pods and gangs that are submitted to them."""

from tests.build import amounts, frozen, pod
from tonnage.model.frozen import FrozenMap
from tonnage.model.gangs import PodGroup
from tonnage.model.pods import GangRequest, GroupRef, Phase, PodDisruptionBudget, Submission, TaskGroup
from tonnage.model.queues import ANYONE, ROOT, Acl, Policy, Queue, QueueConfig
from tonnage.model.selectors import equal_to

OPEN = Acl(frozenset({ANYONE}))


def queue(name, most=0, guaranteed=0, **fields):
    """`most` and `guaranteed` are cores. Takes the fields of both `Queue` and `Policy`."""
    policy = Policy(**{key: fields.pop(key) for key in list(fields) if key in Policy.__struct_fields__})
    cores = {"max": amounts(most, 0), "guaranteed": amounts(guaranteed, 0)}
    return Queue(path=f"{ROOT}.{name}", policy=policy, **frozen({**cores, **fields}))


def tree(*queues, acl=OPEN, **fields):
    root = Queue(path=ROOT, is_parent=True, submit_acl=acl)
    return QueueConfig(queues=FrozenMap({each.path: each for each in (root, *queues)}), **frozen(fields))


def job(name, into="a", cpu=1, gib=0, *, on="", **fields):
    """A pod that asks for the queue `into`, and runs `on` a node. Also takes the fields of `Submission`."""
    asked = {key: fields.pop(key) for key in list(fields) if key in Submission.__struct_fields__}
    submission = Submission(queue=f"{ROOT}.{into}", **frozen(asked))
    running = {"node_name": on, "phase": Phase.RUNNING, "ready": True} if on else {}
    return pod(name, cpu, gib, submission=submission, **{**running, **fields})


def task_groups(*, hard=True, timeout=900, **tasks):
    """Each task is (members, cores of each)."""
    groups = (TaskGroup(name=name, min_member=n, spec=pod("", cpu).spec) for name, (n, cpu) in tasks.items())
    return GangRequest(tuple(groups), hard, timeout)


def member(name, request, task="work", cpu=1, **fields):
    return job(name, cpu=cpu, **{"app_id": "g", "gang": request, "task": task, **fields})


def pod_group(size, name="g", **fields):
    return PodGroup(namespace="default", name=name, min_member=size, **frozen(fields))


def grouped(name, group="g", **fields):
    return job(name, pod_group=GroupRef(group), **fields)


def budget(app, **fields):
    return PodDisruptionBudget(namespace="default", name=app, selector=equal_to({"app": app}), **fields)
