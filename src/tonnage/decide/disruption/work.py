"""Which pods hold work that an eviction would throw away. Saving money evicts none of them."""

from tonnage.model.autoscaler_marks import SAFE_TO_EVICT
from tonnage.model.plan import Stay
from tonnage.model.pods import Pod

# By the label that its operator sets. The application's state is in this pod, even if the pod is restarted.
_COORDINATORS = {
    ("spark-role", "driver"): "a Spark driver",
    ("ray.io/node-type", "head"): "a Ray head",
    ("component", "jobmanager"): "a Flink JobManager",
    ("dask.org/component", "scheduler"): "a Dask scheduler",
    ("training.kubeflow.org/job-role", "launcher"): "an MPI launcher",
}
_JOBS = ("Job", "MPIJob", "PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob", "Workflow", "TaskRun")


def is_batch(pod: Pod) -> bool:
    """Whether it runs to completion, so that its successor would start from the beginning."""
    return pod.runs_to_completion or (pod.owner is not None and pod.owner.kind in _JOBS)


def lost_work(pod: Pod) -> Stay | None:
    """Says what evicting the pod would throw away, unless its owner has said that it may go."""
    if pod.annotations.get(SAFE_TO_EVICT) == "true":
        return None
    for (key, value), role in _COORDINATORS.items():
        if pod.labels.get(key) == value:
            return Stay("RunningWork", f"pod {pod.key} is {role}, and its application would end with it")
    return Stay("RunningWork", f"pod {pod.key} would lose its work so far") if is_batch(pod) else None
