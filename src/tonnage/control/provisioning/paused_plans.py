"""Cuts a plan down to what is allowed during a pause."""

from msgspec import structs

from tonnage.model.plan import Placement, Plan, Reason, Wait
from tonnage.ports.pause import Pause
from tonnage.state.view import View

_FIX = "Run `tonnage resume`"


def restrained(plan: Plan, view: View, pause: Pause) -> Plan:
    """Returns the plan without purchases and evictions. Pods that needed those wait, with a reason."""
    bought = {launch.name: launch for launch in plan.launches}
    placements = (*plan.binds, *plan.holds)
    needs = {
        each.pod: f"a new {bought[each.node].instance_type}"
        if each.node in bought
        else "others to be evicted"
        for each in placements
        if each.node in bought or (each.after and each.pod not in view.holds)
    }
    needs |= {key: f"a new {each.instance_type}" for each in plan.launches for key in each.pods}
    members = {pod.key: pod for pod in plan.stand_ins}
    gangs = {
        each.pod: id(gang)
        for each in placements
        if (pod := view.pods.get(each.pod) or members.get(each.pod)) and (gang := view.ledger.gang_of(pod))
    }
    short = {gangs[key] for key in needs if key in gangs}
    needs = {key: "room for the rest of its gang" for key, gang in gangs.items() if gang in short} | needs

    def kept(some: tuple[Placement, ...]) -> tuple[Placement, ...]:
        return tuple(each for each in some if each.pod not in needs)

    waits = [
        Wait(key, Reason.PAUSED, f"it needs {what}, and {pause}", _FIX)
        for key, what in needs.items()
        if key not in members
    ]
    return structs.replace(
        plan,
        binds=kept(plan.binds),
        holds=kept(plan.holds),
        waiting=(*(wait for wait in plan.waiting if wait.pod not in needs), *waits),
        launches=(),
        evictions=(),
        yielded=(),
    )
