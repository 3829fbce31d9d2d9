"""The keys of azure.json, each with its environment variables."""

from msgspec import Struct


class Key(Struct, frozen=True):
    """A setting. Variables override fields, and within each the first that is set counts."""

    fields: tuple[str, ...]
    variables: tuple[str, ...]


ALL: list[Key] = []


def _key(fields: str, variables: str = "") -> Key:
    ALL.append(Key(tuple(fields.split()), tuple(variables.split())))
    return ALL[-1]


CLOUD = _key("cloud", "ARM_CLOUD")
LOCATION = _key("location", "LOCATION")
RESOURCE_GROUP = _key("resourceGroup", "ARM_RESOURCE_GROUP")
SUBSCRIPTION = _key("subscriptionId", "ARM_SUBSCRIPTION_ID AZURE_SUBSCRIPTION_ID")
VM_TYPE = _key("vmType", "ARM_VM_TYPE")
CLUSTER_NAME = _key("clusterName", "CLUSTER_NAME")
CLUSTER_GROUP = _key("clusterResourceGroup", "ARM_CLUSTER_RESOURCE_GROUP")

AUTH_METHOD = _key("authMethod")
TENANT = _key("tenantId", "AZURE_TENANT_ID ARM_TENANT_ID")
CLIENT = _key("aadClientId", "AZURE_CLIENT_ID ARM_CLIENT_ID")
SECRET = _key("aadClientSecret", "ARM_CLIENT_SECRET AZURE_CLIENT_SECRET")
CERTIFICATE = _key("aadClientCertPath", "ARM_CLIENT_CERT_PATH AZURE_CLIENT_CERTIFICATE_PATH")
CERTIFICATE_PASSWORD = _key(
    "aadClientCertPassword", "ARM_CLIENT_CERT_PASSWORD AZURE_CLIENT_CERTIFICATE_PASSWORD"
)
MANAGED_IDENTITY = _key("useManagedIdentityExtension", "ARM_USE_MANAGED_IDENTITY_EXTENSION")
ASSIGNED_IDENTITY = _key("userAssignedIdentityID", "ARM_USER_ASSIGNED_IDENTITY_ID")
WORKLOAD_IDENTITY = _key(
    "useWorkloadIdentityExtension useFederatedWorkloadIdentityExtension",
    "ARM_USE_WORKLOAD_IDENTITY_EXTENSION ARM_USE_FEDERATED_WORKLOAD_IDENTITY_EXTENSION",
)
TOKEN_FILE = _key("aadFederatedTokenFile", "AZURE_FEDERATED_TOKEN_FILE")

CACHE_TTL = _key("vmssCacheTTL vmssCacheTTLInSeconds", "AZURE_VMSS_CACHE_TTL AZURE_VMSS_CACHE_TTL_IN_SECONDS")
FORCE_DELETE = _key("enableForceDelete", "AZURE_ENABLE_FORCE_DELETE")
CSE_MESSAGE = _key("enableDetailedCSEMessage", "AZURE_ENABLE_DETAILED_CSE_MESSAGE")
PREDICT_LABELS = _key("enableLabelPredictionsOnTemplate", "AZURE_ENABLE_LABEL_PREDICTIONS_ON_TEMPLATE")

ALWAYS_ON = {
    _key("enableVmssFlex enableVmssFlexNodes", "AZURE_ENABLE_VMSS_FLEX AZURE_ENABLE_VMSS_FLEX_NODES"): (
        "Flexible scale sets always work"
    ),
    _key("enableVMsAgentPool", "AZURE_ENABLE_VMS_AGENT_POOLS"): "POOL/SIZE always names a VMs pool",
    _key("enableVMSSEtag", "AZURE_ENABLE_VMSS_ETAG"): "every resize carries an ETag",
    _key("strictCacheUpdates", "AZURE_STRICT_CACHE_UPDATES"): "every change rests on a fresh read",
    _key("enableFastDeleteOnFailedProvisioning", "AZURE_ENABLE_FAST_DELETE_ON_FAILED_PROVISIONING"): (
        "a VM that Azure could not make is always deleted"
    ),
    _key(
        "enableDynamicInstanceList", "AZURE_ENABLE_DYNAMIC_INSTANCE_LIST"
    ): "sizes are always read from Azure",
}

WITHOUT_MEANING = {
    "instances and sizes are read with each listing, and before each change": (
        _key(
            "vmssVmsCacheTTL vmssVirtualMachinesCacheTTLInSeconds",
            "AZURE_VMSS_VMS_CACHE_TTL AZURE_VMSS_VMS_CACHE_TTL_IN_SECONDS",
        ),
        _key("vmssVmsCacheJitter", "AZURE_VMSS_VMS_CACHE_JITTER"),
        _key("getVmssSizeRefreshPeriod", "AZURE_GET_VMSS_SIZE_REFRESH_PERIOD"),
    ),
    "Tonnage paces itself by Azure's Retry-After": (
        _key("cloudProviderRateLimit", "CLOUD_PROVIDER_RATE_LIMIT"),
        _key("cloudProviderRateLimitQPS", "RATE_LIMIT_READ_QPS"),
        _key("cloudProviderRateLimitBucket", "RATE_LIMIT_READ_BUCKETS"),
        _key("cloudProviderRateLimitQPSWrite", "RATE_LIMIT_WRITE_QPS"),
        _key("cloudProviderRateLimitBucketWrite", "RATE_LIMIT_WRITE_BUCKETS"),
        _key("cloudProviderBackoff", "ENABLE_BACKOFF"),
        *(
            _key(f"cloudProviderBackoff{part}", f"BACKOFF_{part.upper()}")
            for part in ("Retries", "Exponent", "Duration", "Jitter")
        ),
    ),
    "all requests go to one subscription at one address, which TONNAGE_ARM_ENDPOINT can change": (
        _key("armBaseURLForAPClient", "ARM_BASE_URL_FOR_AP_CLIENT"),
        _key("hostedSubscriptionID", "HOSTED_SUBSCRIPTION_ID"),
        _key("hostedResourceGroup", "HOSTED_RESOURCE_GROUP"),
        _key("hostedResourceProxyURL", "HOSTED_RESOURCE_PROXY_URL"),
    ),
}
