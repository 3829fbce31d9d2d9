"""From a valid configuration to the model. What YuniKorn finds wrong only at this point is raised."""

from msgspec.structs import replace

from tonnage.kube.wire.schema import Report
from tonnage.kube.yunikorn.amounts import as_on_pods, load_resources
from tonnage.kube.yunikorn.names import load_acl
from tonnage.kube.yunikorn.properties import load_policy
from tonnage.kube.yunikorn.rules import load_rule
from tonnage.kube.yunikorn.spec import FileSpec, NodeSortSpec, QueueSpec, TemplateSpec, at, at_queue
from tonnage.kube.yunikorn.validation import DEFAULT_PARTITION, name_of, root_of
from tonnage.model.errors import InputError
from tonnage.model.frozen import FrozenMap
from tonnage.model.queues import PRIORITY_PREEMPTION, Limit, NodeSort, Policy, Queue, QueueConfig, Template


def load(spec: FileSpec, warn: Report) -> QueueConfig:
    partitions = {name_of(partition): partition for partition in spec.partitions}
    if (partition := partitions.pop(DEFAULT_PARTITION, None)) is None:
        problem = f"none is named {DEFAULT_PARTITION}, the only one that pods reach"
        raise InputError(problem, f"Name one {DEFAULT_PARTITION}", field="partitions")
    for name in partitions:
        problem = f"is ignored, as pods only reach the partition {DEFAULT_PARTITION}"
        warn(InputError(problem, "Move its queues there, or remove it", obj=f"partition {name}"))
    if (resolver := partition.user_group_resolver.type) in ("os", "ldap", "test"):
        problem = f"groups are not looked up through {resolver}: they come from the pod's user annotation"
        warn(InputError(problem, "Run tonnage webhook, which writes it", field="usergroupresolver.type"))

    config = QueueConfig(
        queues=_load_tree(root_of(partition), warn),
        preemption=partition.preemption.enabled,
        quota_preemption=partition.preemption.quota_preemption_enabled,
        node_sort=_load_node_sort(partition.node_sort_policy, warn),
    )
    rules = []
    for index, rule in enumerate(partition.placement_rules):
        with at(warn, field=f"placementrules[{index}]") as note:
            rules.append(load_rule(rule, note))
    return replace(config, rules=tuple(rules) or config.rules)


def _load_tree(root: QueueSpec, warn: Report) -> FrozenMap[Queue]:
    queues: dict[str, Queue] = {}
    templates: dict[str, Template] = {}  # The one that applies below each queue.
    for written, spec in root.walk():
        path = written.lower()
        above = path.rpartition(".")[0]
        with at_queue(warn, written) as note:
            queue = _load_queue(path, spec, queues[above].policy if above else None, note)
        inherited = templates.get(above, Template())
        templates[path] = _with_own_opt_in(queue.template or inherited, queue.policy)
        if queue.is_parent and (queue.template or templates[path] != inherited):
            queue = replace(queue, template=templates[path])
        queues[path] = queue
    return FrozenMap(queues)


def _with_own_opt_in(template: Template, parent: Policy) -> Template:
    """Passes Tonnage's priority-preemption property to dynamic queues, unless their template sets it."""
    if PRIORITY_PREEMPTION in template.policy.properties:
        return template
    return replace(template, policy=replace(template.policy, priority_preemption=parent.priority_preemption))


def _load_queue(path: str, spec: QueueSpec, parent: Policy | None, warn: Report) -> Queue:
    is_parent = spec.parent or bool(spec.queues)
    acls = {}
    for field, text in spec.acls():
        with at(warn, field=field) as note:
            acls[field] = load_acl(text, note)
    with at(warn, field="childtemplate") as note:
        template = _load_template(spec.child_template, note)
        if template and not is_parent:
            note(InputError("has no effect on a leaf", "Give the queue parent: true"))
    return Queue(
        path=path,
        is_parent=is_parent,
        max=load_resources(spec.resources.max, "resources.max", warn),
        guaranteed=load_resources(spec.resources.guaranteed, "resources.guaranteed", warn),
        max_applications=spec.max_applications,
        submit_acl=acls["submitacl"],
        admin_acl=acls["adminacl"],
        limits=tuple(
            Limit(
                users=limit.users,
                groups=limit.groups,
                resources=load_resources(limit.max_resources, f"limits[{index}].maxresources", warn),
                applications=limit.max_applications,
            )
            for index, limit in enumerate(spec.limits)
        ),
        policy=load_policy(spec.properties, parent, warn),
        template=template if is_parent else None,
    )


def _load_template(spec: TemplateSpec, warn: Report) -> Template | None:
    if not (spec.max_applications or spec.properties or spec.resources.max or spec.resources.guaranteed):
        return None
    return Template(
        max=load_resources(spec.resources.max, "resources.max", warn),
        guaranteed=load_resources(spec.resources.guaranteed, "resources.guaranteed", warn),
        max_applications=spec.max_applications,
        policy=load_policy(spec.properties, None, warn),
    )


def _load_node_sort(spec: NodeSortSpec, warn: Report) -> NodeSort | None:
    if not (spec.type or spec.resource_weights):
        return None
    fair, field = spec.type != "binpacking", "nodesortpolicy.resourceweights"
    weights = as_on_pods(spec.resource_weights, field, warn)
    if any(weights.values()):
        return NodeSort(fair, weights)
    if spec.resource_weights:
        warn(InputError("weighs nothing, so vcore and memory count equally", "Add a weight", field=field))
    return NodeSort(fair)
