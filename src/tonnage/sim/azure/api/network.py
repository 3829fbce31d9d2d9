"""Network interfaces, and the subnets, load balancer and security group that they refer to."""

from collections.abc import Iterator

from tonnage.sim.azure.account import Account
from tonnage.sim.azure.api.calls import GROUP, Call, Reply, Route, checked_tags
from tonnage.sim.azure.api.schema import Sdk, check
from tonnage.sim.azure.errors import AzureError, Json, not_found
from tonnage.sim.azure.model import Azure
from tonnage.sim.azure.resources import Nic

_PROVIDER = "Microsoft.Network"
_KIND = f"{_PROVIDER}/networkInterfaces"
_MAX_ADDRESSES = 256


def _resource(identifier: str, **properties: object) -> Json:
    name = identifier.rpartition("/")[2]
    return {"id": identifier, "name": name, "properties": {"provisioningState": "Succeeded", **properties}}


def _show(account: Account, nic: Nic) -> Json:
    usual = {"name": "ipconfig1", "properties": {"primary": True, "subnet": {"id": account.subnet_id}}}
    properties = {"ipConfigurations": [usual], **nic.request.get("properties", {})}
    first, *others = properties["ipConfigurations"]
    first = {**first, "properties": {**first["properties"], "privateIPAddress": nic.address}}
    properties |= {"ipConfigurations": [first, *others], "provisioningState": nic.state}
    properties.pop("virtualMachine", None)
    if nic.vm:
        properties["virtualMachine"] = {"id": account.vm_id(nic.vm)}
    body = _resource(nic.id, **properties) | {"type": _KIND, "location": account.region}
    return body | ({"tags": nic.tags} if nic.tags else {})


def _existing(call: Call) -> Nic:
    if not call.in_node_group:
        raise not_found(_KIND, call.name, call.names["group"])
    return call.azure.nic(call.name)


def _list(call: Call) -> Reply:
    return call.page(
        call.azure.nics if call.in_node_group else {}, lambda nic: _show(call.azure.account, nic)
    )


def _put(call: Call) -> Reply:
    call.require_node_group()
    check(call.body, Sdk("network", "NetworkInterface"))
    if not call.body.get("location"):
        raise AzureError(400, "LocationRequired", "The location property is required for this definition.")
    call.require_region(call.body["location"])
    azure = call.azure
    known = {each.lower() for each in (*azure.subnets, *_pool_ids(azure), azure.account.nsg_id)}
    for reference in _references(call.body.get("properties") or {}):
        if reference.lower() not in known:
            message = f"Resource {reference} referenced by resource {call.path} was not found."
            raise AzureError(400, "InvalidResourceReference", message)
    existed = call.name.lower() in azure.nics
    nic = azure.create_nic(call.name, checked_tags(call.body.get("tags")))
    nic.request = call.body
    return call.started(200 if existed else 201, _PROVIDER, nic.operation, _show(azure.account, nic))


def _references(properties: Json) -> Iterator[str]:
    configurations = [each.get("properties") or {} for each in properties.get("ipConfigurations") or ()]
    if not 1 <= len(configurations) <= _MAX_ADDRESSES:
        message = f"A network interface must have from 1 to {_MAX_ADDRESSES} IP configurations."
        raise AzureError(400, "InvalidRequestFormat", message)
    if len(configurations) > 1 and sum(bool(each.get("primary")) for each in configurations) != 1:
        raise AzureError(400, "InvalidRequestFormat", "Exactly one IP configuration must be primary.")
    for configuration in configurations:
        if not (subnet := (configuration.get("subnet") or {}).get("id")):
            raise AzureError(400, "SubnetIsRequired", "Subnet reference is required for an IP configuration.")
        yield subnet
        yield from (
            pool.get("id") or "" for pool in configuration.get("loadBalancerBackendAddressPools") or ()
        )
    if group := properties.get("networkSecurityGroup"):
        yield group.get("id") or ""


def _patch(call: Call) -> Reply:
    nic = _existing(call)
    check(call.body, Sdk("network", "TagsObject"))
    nic.tags = checked_tags(call.body.get("tags"))
    return Reply(body=_show(call.azure.account, nic))


def _delete(call: Call) -> Reply:
    call.require_node_group()
    operation = call.azure.delete_nic(call.name)
    return call.started(202, _PROVIDER, operation) if operation else Reply(204)


def _pool_ids(azure: Azure) -> list[str]:
    return [f"{azure.account.load_balancer_id}/backendAddressPools/{name}" for name in azure.backend_pools]


def _fixtures(azure: Azure) -> Iterator[Json]:
    account, located = azure.account, {"location": azure.account.region}
    subnets = [_resource(each, addressPrefix="10.224.0.0/16") for each in azure.subnets]
    yield from subnets
    for network in {each.rsplit("/", 2)[0] for each in azure.subnets}:
        inside = [subnet for subnet in subnets if subnet["id"].startswith(f"{network}/")]
        yield (
            _resource(network, subnets=inside, addressSpace={"addressPrefixes": ["10.224.0.0/12"]}) | located
        )
    yield _resource(account.nsg_id, securityRules=[]) | located
    if pools := [_resource(each) for each in _pool_ids(azure)]:
        yield _resource(account.load_balancer_id, backendAddressPools=pools) | located


def _get_fixture(call: Call) -> Reply:
    for fixture in _fixtures(call.azure):
        if fixture["id"].lower() == call.path.lower():
            return Reply(body=fixture)
    kind = call.path.split("/", 6)[6].rpartition("/")[0]
    raise not_found(kind, call.name, call.names["group"])


def _list_fixtures(call: Call) -> Reply:
    parent = call.path.lower().rstrip("/")
    return call.page_of(
        each for each in _fixtures(call.azure) if each["id"].lower().rpartition("/")[0] == parent
    )


_NIC = f"{GROUP}/{_KIND}/{{name}}"
_FIXED = ("loadBalancers", "networkSecurityGroups", "virtualNetworks", "virtualNetworks/{network}/subnets")
ROUTES = (
    Route("GET", f"{GROUP}/{_KIND}", _list),
    Route("GET", _NIC, lambda call: Reply(body=_show(call.azure.account, _existing(call)))),
    Route("PUT", _NIC, _put),
    Route("PATCH", _NIC, _patch),
    Route("DELETE", _NIC, _delete),
    *(Route("GET", f"{GROUP}/{_PROVIDER}/{kind}", _list_fixtures) for kind in _FIXED),
    *(Route("GET", f"{GROUP}/{_PROVIDER}/{kind}/{{name}}", _get_fixture) for kind in _FIXED),
)
