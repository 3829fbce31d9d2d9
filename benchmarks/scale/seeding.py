"""Puts objects straight into etcd, as the API server would take many minutes to admit them one by one."""

import itertools
from collections.abc import Iterable

import aiohttp
import msgspec

from benchmarks.scale.cluster import Json
from tonnage.kube.wire.kinds import KINDS

_MOST_WRITES = 128  # etcd's limit for one transaction.
_FOLDERS = {"Node": "minions", "NodeClaim": "karpenter.sh/nodeclaims"}


async def seed(etcd_url: str, objects: Iterable[Json]) -> None:
    left = iter(objects)
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        while batch := list(itertools.islice(left, _MOST_WRITES)):
            puts = [{"requestPut": {"key": _key(obj), "value": msgspec.json.encode(obj)}} for obj in batch]
            async with session.post(f"{etcd_url}/v3/kv/txn", data=msgspec.json.encode({"success": puts})):
                pass


def _key(obj: Json) -> bytes:
    kind, metadata = obj["kind"], obj["metadata"]
    parts = "/registry", _FOLDERS.get(kind, KINDS[kind].plural), metadata.get("namespace"), metadata["name"]
    return "/".join(filter(None, parts)).encode()
