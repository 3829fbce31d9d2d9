"""The tokens with which self-managed nodes join, in the form that kubeadm uses."""

import secrets
import string
import time
from collections import OrderedDict

from tonnage.kube.client.http import ApiClient, path_of
from tonnage.kube.writes.fields import reference_to, timestamp
from tonnage.model.nodes import NodeClaim, OwnerRef

LIFETIME_S = 3600
_REMEMBERED = 4096


class BootstrapTokens:
    """Issues bootstrap tokens. It only ever creates Secrets.

    So it needs no right to read those of kube-system, and cannot spoil a token that a VM already has. After
    a restart a claim may get a second token; both end with the claim, or within the hour.
    """

    def __init__(self, client: ApiClient) -> None:
        self._client = client
        self._issued: OrderedDict[str, tuple[str, float]] = OrderedDict()  # By the claim's uid.

    async def issue(self, claim: NodeClaim) -> str:
        now = time.time()
        token, expires_at = self._issued.get(claim.uid, ("", 0.0))
        if expires_at - now > LIFETIME_S / 2:
            return token
        # If the id is taken, the caller's next try draws another.
        public, private, expires_at = _draw(6), _draw(16), now + LIFETIME_S
        secret = {
            "metadata": {
                "name": f"bootstrap-token-{public}",
                "labels": {"app.kubernetes.io/managed-by": "tonnage"},
                "ownerReferences": [reference_to("NodeClaim", OwnerRef(claim.name, claim.uid))],
            },
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "description": f"Lets the node of NodeClaim {claim.name} join.",
                "token-id": public,
                "token-secret": private,
                "expiration": timestamp(expires_at),
                "usage-bootstrap-authentication": "true",
                "usage-bootstrap-signing": "true",
                "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
            },
        }
        await self._client.request("POST", path_of("v1", "secrets", namespace="kube-system"), secret)
        token = f"{public}.{private}"
        self._issued[claim.uid] = token, expires_at
        if len(self._issued) > _REMEMBERED:
            self._issued.popitem(last=False)
        return token


def _draw(length: int) -> str:
    return "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(length))
