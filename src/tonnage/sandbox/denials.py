"""Refuses evictions in admission, dry runs too, as a webhook would."""

import asyncio
import json
import re

from tonnage.kube.client.http import ApiClient, path_of
from tonnage.sim.faults.kinds import Fault

_API = "admissionregistration.k8s.io/v1"


async def deny_evictions(client: ApiClient, name: str, fault: Fault) -> None:
    """Keeps a policy of this name in force while the fault lasts. Its times are the event loop's."""
    now = asyncio.get_running_loop().time
    pattern = json.dumps("^" + re.escape(fault.on.lower()).replace(r"\*", ".*").replace(r"\?", ".") + "$")
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods/eviction"],
    }
    check = {
        "expression": f"!request.name.matches({pattern}) && !request.namespace.matches({pattern})",
        "message": "the sandbox denies this eviction",
        "reason": "Forbidden",
    }
    specs = {
        "validatingadmissionpolicies": {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [check],
        },
        "validatingadmissionpolicybindings": {"policyName": name, "validationActions": ["Deny"]},
    }
    await asyncio.sleep(fault.start - now())
    for plural, spec in specs.items():
        await client.request("POST", path_of(_API, plural), {"metadata": {"name": name}, "spec": spec})
    await asyncio.sleep(fault.end - now())
    for plural in specs:
        await client.request("DELETE", path_of(_API, plural, name))
