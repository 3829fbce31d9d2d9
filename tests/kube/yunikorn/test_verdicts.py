import pytest

from tests.kube.yunikorn.writing import judge, limits, rules, text
from tonnage.model.errors import InputError

GUID = "3f2504e0-4f89-41d3-9a0c-0305e82c3301"
ONE = "maxapplications: 1"


def amount(written, name="memory"):
    return text(f"name: a, resources: {{max: {{{name}: {written}}}}}")


def nested(outer, inner):
    return text(f"name: a, {outer}, queues: [{{name: b, queues: [{{name: c, {inner}}}]}}]")


INVALID = {
    "broken YAML": ("partitions:\n- queues:\n  - submitacl: *\n", "not valid YAML"),
    "a repeated key": (text("name: a, name: b"), '"name" is given twice'),
    "a key in camel case": (
        text("name: a, maxApplications: 1"),
        "queue root.a: maxApplications: unknown field. Write maxapplications",
    ),
    "a negative cap": (text("name: a, maxapplications: -1"), "0 or more"),
    "a quoted cap": (text("name: a, maxapplications: '1'"), "Remove the quotes"),
    "a quoted flag": (text("name: a, parent: 'true'"), "Remove the quotes"),
    "text for a list": (text(root=limits("users: ana")), "must be a list"),
    "twin partitions": ("partitions: [{queues: []}, {name: Default, queues: []}]", 'two are named "default"'),
    "no queues": ("partitions: [{name: gpu}]", "partition gpu: queues: is missing"),
    "a guarantee on root": (text(root="resources: {guaranteed: {}}"), "the root has the whole cluster"),
    "two lists of root limits": (
        text(root=limits(f"users: [a], {ONE}"), partition=limits(f"users: [b], {ONE}")),
        "differ from those",
    ),
    "three ACL fields": (text("name: a, submitacl: a b c"), "queue root.a: submitacl"),
    "a limit for nobody": (text(root=limits(ONE)), "names no user"),
    "an illegal user": (text(root=limits(f"users: [a b], {ONE}")), "not a user name"),
    "an illegal group": (text(root=limits(f"groups: [a/b], {ONE}")), "not a group name"),
    "a group twice": (text(root=limits(f"groups: [a, a], {ONE}")), "two limits"),
    "a name after the wildcard": (text(root=limits(f"users: ['*', a], {ONE}")), "comes after"),
    "only the wildcard group": (text(root=limits(f"groups: ['*'], {ONE}")), "no named group"),
    "a limit of zeros": (text(root=limits("users: [a], maxresources: {vcore: 0}")), "only zeros"),
    "a limit with no bound": (text(root=limits("users: [a]")), "no bound"),
    "a limit over the cap": (
        text(f"name: a, {ONE}, " + limits("users: [a], maxapplications: 2")),
        "above the queue's 1",
    ),
    "a limit over the max": (
        text("name: a, resources: {max: {vcore: 1}}, " + limits("users: [a], maxresources: {vcore: 1001m}")),
        "vcore 1001m is above the 1 of",
    ),
    "a dot in a name": (text("name: a.b"), "not a queue name"),
    "a long name": (text(f"name: {'a' * 65}"), "not a queue name"),
    "no name": (text("parent: true"), "not a queue name"),
    "twins": (text("name: a", "name: A"), "ignoring case"),
    **{
        f"the quantity {bad}": (amount(bad), "not a quantity")
        for bad in ("1.5", "-1", "1e3", "1K", "1m", "''", "1GB", "~")
    },
    "an overflow": (amount("8Ei"), "too large"),
    "an overflow of millicores": (amount("10P", "vcore"), "too large"),
    "a guarantee over the max": (
        text("name: a, resources: {max: {pods: 1}, guaranteed: {pods: 2}}"),
        "of its max",
    ),
    "a max over the grandparent's": (
        nested("resources: {max: {pods: 1}}", "resources: {max: {pods: 2}}"),
        "queue root.a.b.c: resources.max",
    ),
    "guarantees over the grandparent's": (
        nested("resources: {guaranteed: {pods: 1}}", "resources: {guaranteed: {pods: 2}}"),
        "queue root.a: its children",
    ),
    "guarantees over an inherited max": (
        nested("resources: {max: {pods: 1}}", "resources: {guaranteed: {pods: 2}}"),
        "queue root.a.b: its children",
    ),
    "an illegal parent rule": (rules("name: user, parent: {name: a-b}"), "placementrules[0].parent.name"),
    "a filter of no type": (rules("name: user, filter: {type: maybe}"), "allow or deny"),
    "a pattern that is not RE2": (
        rules("name: user, filter: {groups: ['(?=a)']}"),
        "not a regular expression",
    ),
    "neither name nor pattern": (rules("name: user, filter: {users: [a b]}"), "not a user name or a"),
    "a full path under a parent": (
        rules("name: fixed, value: root.a, create: true, parent: {name: fixed, value: b}"),
        "full path",
    ),
    "a fixed parent": (rules("name: fixed, value: a", queues=["name: a, parent: true"]), "which is a parent"),
    "a parent without the flag": (
        rules("name: user, parent: {name: fixed, value: a}", queues=["name: a, queues: [{name: b}]"]),
        "parent: true",
    ),
    "a missing fixed queue": (rules("name: fixed, value: a"), "create: true"),
    "a fixed queue under a leaf": (
        rules("name: fixed, value: a.b, create: true", queues=["name: a"]),
        "under the leaf",
    ),
    "a node sort in capitals": (text(partition="nodesortpolicy: {type: Fair}"), "fair or binpacking"),
    "a negative weight": (text(partition="nodesortpolicy: {resourceweights: {vcore: -1}}"), "negative"),
    "a child without a cap": (text("name: a", root=ONE), "queue root.a: maxapplications: is not set"),
    "a limit over the wildcard's above": (
        nested(
            limits("users: ['*'], maxresources: {pods: 1}"), limits("users: [a], maxresources: {pods: 2}")
        ),
        "that user a has in root.a",
    ),
    "a limit that drops the cap above": (
        nested(limits(f"groups: [g], {ONE}"), limits("groups: [g], maxresources: {pods: 2}")),
        "group g is capped at 1",
    ),
    "a bomb of aliases": (
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30)),
        "more than 500,000",
    ),
    "deep nesting": ("- " * 100_000, "levels deep"),
    "deep nesting through aliases": (
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(500)),
        "levels deep",
    ),
    "an alias of itself": ("partitions: &p [*p]", "no finished anchor"),
    "a huge file": (" " * 9_000_000, "larger than 8 MiB"),
}

REFUSED = {
    "an unknown rule": (rules("name: PrimaryGroup"), 'no rule "PrimaryGroup"'),
    "the recovery rule": (rules("name: recovery"), 'no rule "recovery"'),
    "a tag rule without a tag": (rules("name: tag"), "value: is missing"),
    "a fixed rule without a queue": (rules("name: fixed, create: true"), "value: is missing"),
    "an illegal fixed queue": (rules("name: fixed, create: true, value: a b"), "not a queue's path"),
    "a full path under a dynamic parent": (
        rules("name: fixed, value: root.a, parent: {name: user}"),
        "full path",
    ),
    "a bad amount in a template": (
        text(root="childtemplate: {resources: {max: {vcore: 1.5}}}"),
        "queue root: childtemplate.resources.max.vcore",
    ),
    "two spaces in an ACL": (text("name: a, submitacl: 'a  b'"), "more than one space"),
    "no default partition": ("partitions: [{name: gpu, queues: []}]", "none is named default"),
}

WARNED = {
    "cpu for vcore": (
        amount(4, "cpu"),
        "queue root.a: resources.max.cpu: matches no pod, so it has no effect. Write vcore",
    ),
    "memory without a unit": (amount(4096), "in bytes"),
    "a max of zeros": (amount(0), "counts as not set"),
    "another partition": ("partitions: [{queues: []}, {name: gpu, queues: []}]", "partition gpu: is ignored"),
    "a resolver": (text(partition="usergroupresolver: {type: os}"), "not looked up"),
    "a back-off": (text(root="properties: {application.unschedasks.backoff: 5}"), "has no effect"),
    "a bad property value": (text(root="properties: {application.sort.policy: Fair}"), "the default holds"),
    "a misspelt property": (text(root="properties: {preemption.polcy: fence}"), "meant preemption.policy"),
    "a template on a leaf": (text(f"name: a, childtemplate: {{{ONE}}}"), "on a leaf"),
    "a tag that nothing has": (rules("name: tag, value: team"), 'the tag "team"'),
    "a wildcard in a list": (text(root="submitacl: 'a,*'"), '"*" is not a user name, so it is left out'),
    "a GUID in a limit": (text(root=limits(f"groups: [{GUID}], {ONE}")), "YuniKorn would refuse"),
    "a GUID in a filter": (rules(f"name: user, filter: {{users: [{GUID}]}}"), "YuniKorn would refuse"),
    "a service account in an ACL": (
        text(root="submitacl: 'system:serviceaccount:a:b'"),
        "YuniKorn would ignore",
    ),
    "Deny": (rules("name: user, filter: {type: Deny}"), "for allow"),
    "a fixed queue with capitals": (rules("name: fixed, value: ETL", queues=["name: ETL"]), "would refuse"),
    "a fixed queue that only begins like root": (
        rules("name: fixed, value: rootless", queues=["name: rootless"]),
        "would refuse",
    ),
    "a second document": (f"{text()}\n---\n{text()}", "only the first"),
}

SOUND = {
    "a limit of its own beats the wildcard's": nested(
        limits("users: [a], maxresources: {pods: 5}", "users: ['*'], maxresources: {pods: 1}"),
        limits("users: [a], maxresources: {pods: 2}"),
    ),
    "bounds on different resources": nested("resources: {max: {pods: 1}}", "resources: {max: {vcore: 2}}"),
    "the same limits twice": text(root=limits(f"users: [a], {ONE}"), partition=limits(f"users: [a], {ONE}")),
    "a fixed leaf that has children": rules("name: fixed, value: a", queues=["name: a, queues: [{name: b}]"]),
    "a chain that starts dynamic": rules("name: fixed, value: a, parent: {name: user}"),
    "a checksum and a closing marker": f"---\nchecksum: AB12\n{text()}\n---\n",
}


@pytest.mark.parametrize(("written", "words"), INVALID.values(), ids=list(INVALID))
def test_invalid(written, words):
    with pytest.raises(InputError) as caught:
        judge(written)
    assert words in str(caught.value)


@pytest.mark.parametrize(("written", "words"), REFUSED.values(), ids=list(REFUSED))
def test_valid_but_refused_on_load(written, words):
    verdict = judge(written)
    assert verdict.config is None
    assert words in str(verdict.refusal)


@pytest.mark.parametrize(("written", "words"), WARNED.values(), ids=list(WARNED))
def test_loaded_with_one_warning(written, words):
    verdict = judge(written)
    (warning,) = verdict.warnings
    assert verdict.config
    assert words in str(warning)


@pytest.mark.parametrize("written", SOUND.values(), ids=list(SOUND))
def test_loaded_in_silence(written):
    verdict = judge(written)
    assert verdict.config
    assert not verdict.warnings
