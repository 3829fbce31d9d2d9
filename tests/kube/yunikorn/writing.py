"""Writes a queues.yaml from the parts that a case cares about."""

from tonnage.kube.yunikorn.verdict import judge_queues


def text(*children, root="", partition=""):
    """Each part is the inside of a YAML flow mapping."""
    queues = ", ".join(f"{{{child}}}" for child in children)
    top = ", ".join(filter(None, ("name: root", f"queues: [{queues}]", root)))
    return f"partitions: [{{{', '.join(filter(None, (f'queues: [{{{top}}}]', partition)))}}}]"


def rules(*entries, queues=()):
    return text(*queues, partition=f"placementrules: [{', '.join(f'{{{entry}}}' for entry in entries)}]")


def limits(*entries):
    return f"limits: [{', '.join(f'{{{entry}}}' for entry in entries)}]"


def judge(written):
    return judge_queues(written.encode())


def loaded(written):
    verdict = judge(written)
    assert verdict.refusal is None
    return verdict.config
