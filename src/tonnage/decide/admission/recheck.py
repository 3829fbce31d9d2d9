"""Rechecks a plan's quota, as other pods may have been admitted since its snapshot."""

from tonnage.decide.admission.tally import Tally, needs_of
from tonnage.model.plan import Plan
from tonnage.model.pods import Pod
from tonnage.state.queues.applications import Application
from tonnage.state.view import View


def still_admitted(view: View, plan: Plan, *, blind: bool) -> set[str]:
    """Returns the plan's newly placed pods that quota still admits. A gang's pass or fail together."""
    stand_ins = {pod.key: pod for pod in plan.stand_ins}
    tally, admitted = Tally(view.ledger), set()
    turns: dict[str | Application, list[Pod]] = {}
    for placement in (*plan.binds, *plan.holds):
        key = placement.pod
        if key in view.holds or not view.may_hold(key):
            continue
        if placement.after or blind:
            admitted.add(key)
        else:
            pod = view.unplaced.get(key) or stand_ins[key]
            application = view.ledger.application(pod)
            turns.setdefault(
                application if application and application.gang and application.gang.binds_together else key,
                [],
            ).append(pod)
    for pods in turns.values():
        application, needs = view.ledger.application(pods[0]), needs_of(pods)
        is_refused = application and (application.rejection or (application.gang and application.gang.failed))
        if not is_refused and not tally.block(application, needs):
            tally.charge(application, needs)
            admitted.update(pod.key for pod in pods)
    return admitted
