import json

import pytest

from tonnage.azure.nodegroups.settings import read_group_settings
from tonnage.model.errors import InputError

BASE = {"subscriptionId": "sub", "resourceGroup": "nodes"}
PRINCIPAL = {"tenantId": "tenant", "aadClientId": "app", "aadClientSecret": "hunter2"}


@pytest.fixture
def read(tmp_path):
    def read(keys, **environ):
        (path := tmp_path / "azure.json").write_text(
            keys if isinstance(keys, str) else json.dumps(BASE | keys)
        )
        return read_group_settings(str(path), environ)

    return read


def test_a_subscription_and_a_resource_group_are_enough(read):
    settings = read({})
    assert settings == read_group_settings(
        None, {"ARM_SUBSCRIPTION_ID": "sub", "ARM_RESOURCE_GROUP": "nodes"}
    )
    assert (settings.refresh_every, settings.account.region, settings.warnings) == (60, "", ())


def test_variables_beat_legacy_keys_which_beat_the_others(read):
    keys = {"vmssCacheTTLInSeconds": 10, "VMSSCACHETTL": 20}
    assert read({"vmssCacheTTLInSeconds": 10}).refresh_every == 10
    assert read(keys, AZURE_VMSS_CACHE_TTL=" ").refresh_every == 20
    assert read(keys, AZURE_VMSS_CACHE_TTL_IN_SECONDS="30").refresh_every == 30
    assert read(keys, AZURE_VMSS_CACHE_TTL_IN_SECONDS="30", AZURE_VMSS_CACHE_TTL="40").refresh_every == 40
    assert read({"vmssCacheTTL": 0}).refresh_every == 60
    assert not read({"enableForceDelete": True}, AZURE_ENABLE_FORCE_DELETE="false").force_delete


def test_beside_node_pools_the_resource_groups_are_told_apart(read):
    settings = read({}, ARM_RESOURCE_GROUP="prod", AZURE_NODE_RESOURCE_GROUP="MC_prod")
    assert (settings.resource_group, settings.cluster_group) == ("MC_prod", "prod")


@pytest.mark.parametrize(
    ("keys", "environ", "wanted"),
    [
        (PRINCIPAL, {}, ("app", "hunter2", "", False)),
        (
            PRINCIPAL,
            {"ARM_CLIENT_ID": "b", "AZURE_CLIENT_ID": "a", "ARM_CLIENT_SECRET": "c"},
            ("a", "c", "", False),
        ),
        (
            PRINCIPAL | {"useManagedIdentityExtension": True, "userAssignedIdentityID": "id"},
            {},
            ("id", "", "", False),
        ),
        ({"aadClientId": "msi", "aadClientSecret": "msi"}, {}, ("", "", "", False)),
        (
            PRINCIPAL | {"useWorkloadIdentityExtension": True},
            {"AZURE_FEDERATED_TOKEN_FILE": "t"},
            ("app", "", "t", False),
        ),
        ({"authMethod": "cli"}, {}, ("", "", "", True)),
    ],
)
def test_one_way_of_signing_in_is_chosen_and_no_secret_shows(read, keys, environ, wanted):
    settings = read(keys, **environ)
    identity = settings.account.identity
    assert (identity.client_id, identity.secret, identity.token_file, identity.azure_cli) == wanted
    assert "hunter2" not in repr(settings)


def test_what_has_no_meaning_here_is_named(read):
    keys = {
        "cloudProviderRateLimit": True,
        "enableVMSSEtag": False,
        "enableVmssFlex": True,
        "aadClientSecrt": "hunter2",
    }
    paced, etag, unknown = read(keys, BACKOFF_RETRIES="3").warnings
    assert paced.startswith("cloudProviderRateLimit, BACKOFF_RETRIES: no meaning here")
    assert etag.startswith("enableVMSSEtag is off")
    assert unknown.endswith('"aadClientSecrt" (did you mean aadClientSecret?).')


@pytest.mark.parametrize(
    ("keys", "environ", "message"),
    [
        ({"subscriptionId": ""}, {}, "need subscriptionId.*ARM_SUBSCRIPTION_ID"),
        ({"resourceGroup": None}, {}, "need resourceGroup"),
        ({"resourceGroup": "a/b"}, {}, "azure.json: resourceGroup: this is not a name"),
        ({"vmType": "standard"}, {}, "vmType: availability sets"),
        ({"cloud": "AzureStack"}, {}, "azure.json: cloud: "),
        ({"aadClientSecret": ["hunter2"]}, {}, "aadClientSecret: this is not a string"),
        ({"aadClientSecret": "hunter2"}, {}, "need tenantId"),
        ({}, {"AZURE_ENABLE_FORCE_DELETE": "maybe"}, "^AZURE_ENABLE_FORCE_DELETE: .*true or false"),
        ({"vmssCacheTTL": "1m"}, {}, "vmssCacheTTL: .*seconds"),
        ({"useManagedIdentityExtension": True, "useWorkloadIdentityExtension": True}, {}, "both"),
        ('{"aadClientSecret": "hunter2",\n}', {}, "line 2: this is not JSON"),
        ("[]", {}, "not a JSON object"),
    ],
)
def test_bad_settings_name_their_place_and_no_secret(read, keys, environ, message):
    with pytest.raises(InputError, match=message) as raised:
        read(keys, **environ)
    assert "hunter2" not in str(raised.value)
