"""Chooses one credential from the settings. A chain would hide which identity failed."""

from azure.core.credentials_async import AsyncTokenCredential
from azure.identity.aio import (
    AzureCliCredential,
    CertificateCredential,
    ClientSecretCredential,
    ManagedIdentityCredential,
    WorkloadIdentityCredential,
)

from tonnage.azure.settings import Identity
from tonnage.model.errors import InputError


def credential_for(identity: Identity) -> AsyncTokenCredential:
    try:
        return _credential(identity)
    except (OSError, TypeError, ValueError) as error:
        remedy = "Check the AZURE_ variables against docs/azure.md"
        raise InputError(f"the Azure credential cannot be set up ({error})", remedy) from None


def _credential(identity: Identity) -> AsyncTokenCredential:
    tenant, client, authority = identity.tenant_id, identity.client_id, identity.authority
    if identity.azure_cli:
        return AzureCliCredential()
    if identity.token_file:
        return WorkloadIdentityCredential(
            tenant_id=tenant, client_id=client, token_file_path=identity.token_file, authority=authority
        )
    if identity.secret:
        return ClientSecretCredential(tenant, client, identity.secret, authority=authority)
    if identity.certificate_file:
        password = identity.certificate_password or None
        return CertificateCredential(
            tenant, client, identity.certificate_file, password=password, authority=authority
        )
    if client.lower().startswith("/subscriptions/"):
        return ManagedIdentityCredential(identity_config={"resource_id": client})
    return ManagedIdentityCredential(client_id=client or None)
