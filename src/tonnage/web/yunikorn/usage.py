"""What each user and group uses, queue by queue. Held room counts, as it does against their limits."""

from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

from tonnage.control.runtime.background import Pace
from tonnage.model.queues import ROOT, lineage
from tonnage.state.queues.accounts import APPLICATIONS, Account, Amounts, Holder, add
from tonnage.state.queues.applications import Application
from tonnage.state.queues.ledger import Ledger
from tonnage.web.yunikorn.units import Json, present, resources


class _Share(Struct):
    used: Amounts = {}
    groups: dict[str, str] = {}  # By application.
    children: set[str] = set()


async def usage(ledger: Ledger, holder: Holder, only: str | None = None) -> list[Json]:
    """Returns usage by user or group. As in YuniKorn, a group counts only where it has a limit."""
    shares, pace = defaultdict[str, defaultdict[str, _Share]](lambda: defaultdict(_Share)), Pace()
    async for piece in pace.through(ledger.applications.values(), 8):
        for application in piece:
            group = _group_of(application)
            name = ledger.user_of(application.first)[0] if holder is Holder.USER else group
            if name and application.active and application.queue and only in (None, name):
                for path in lineage(application.queue):
                    add(shares[name][path].used, application.used)
                    shares[name][path].groups[application.name] = group
                    shares[name][path.rpartition(".")[0]].children.add(path)
    shown = []
    for name, by_queue in sorted(shares.items()):
        groups, queues = by_queue[ROOT].groups, _tree(ledger, Account(ROOT, holder, name), by_queue)
        if holder is Holder.USER:
            shown.append(
                present(userName=name, groups={app: g for app, g in groups.items() if g}, queues=queues)
            )
        else:
            shown.append(present(groupName=name, applications=list(groups), queues=queues))
        await pace.after(8 * len(by_queue))
    return shown


def _group_of(application: Application) -> str:
    return next((each.name for each in application.accounts if each.holder is Holder.GROUP), "")


def _tree(ledger: Ledger, account: Account, by_queue: Mapping[str, _Share]) -> Json:
    share, limit = by_queue[account.queue], dict(ledger.limits.get(account, {}))
    return present(
        queuePath=account.queue,
        resourceUsage=resources(share.used),
        runningApplications=list(share.groups),
        maxApplications=limit.pop(APPLICATIONS, 0),
        maxResources=resources(limit),
        children=[_tree(ledger, account._replace(queue=path), by_queue) for path in sorted(share.children)],
    )
