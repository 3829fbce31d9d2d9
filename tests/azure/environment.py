"""Settings for tests that need no emulator."""

from tonnage.azure.settings import AzureSettings

SUBNET = "/subscriptions/sub/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/v/subnets/nodes"
ON_AKS = {
    "AZURE_SUBSCRIPTION_ID": "sub",
    "LOCATION": "eastus",
    "ARM_RESOURCE_GROUP": "prod",
    "AZURE_NODE_RESOURCE_GROUP": "MC_prod",
    "CLUSTER_NAME": "shop",
    "AKS_MACHINES_POOL_NAME": "machines",
}
TEMPLATE = (
    "kubelet --provider-id=${TONNAGE_PROVIDER_ID} --node-labels=${TONNAGE_NODE_LABELS}"
    " --register-with-taints=${TONNAGE_NODE_TAINTS}"
)


def settings(**variables):
    return AzureSettings.from_environment(ON_AKS | variables)


def self_managed(folder, template=TEMPLATE, **variables):
    (path := folder / "cloud-init.yaml").write_text(template)
    own = {
        "PROVISION_MODE": "selfmanaged",
        "TONNAGE_CLOUD_INIT": str(path),
        "TONNAGE_IMAGE_ID": "/CommunityGalleries/g/Images/node/Versions/1.34.1",
        "VNET_SUBNET_ID": SUBNET,
        "SSH_PUBLIC_KEY": "ssh-ed25519 AAAA",
    }
    return settings(**own | variables)
