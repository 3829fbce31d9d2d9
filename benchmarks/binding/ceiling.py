"""Posts ready-made bindings and does nothing else: no watch, no decision, and no HTTP library.

python -m benchmarks.binding.ceiling KUBECONFIG NAMESPACE PLACEMENTS.json [IN_FLIGHT]

It connects, stops itself, and posts once it is continued.
"""

import asyncio
import json
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from tonnage.kube.client.credentials import Credentials
from tonnage.kube.client.http import path_of

IN_FLIGHT = 64


def _request(host: str, authorization: str, namespace: str, pod: str, node: str) -> bytes:
    binding = {"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}}
    body = json.dumps({"apiVersion": "v1", "kind": "Binding", **binding})
    head = [
        f"POST {path_of('v1', 'pods', pod, namespace=namespace, sub='binding')} HTTP/1.1",
        f"Host: {host}",
        f"Authorization: {authorization}",
        "Content-Type: application/json",
        f"Content-Length: {len(body)}",
    ]
    return "\r\n".join([*head, "", body]).encode()


async def _post(
    requests: Iterator[bytes], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    for request in requests:
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0]))
        if not head.startswith(b"HTTP/1.1 201"):
            raise RuntimeError(f"a binding was refused: {body.decode()}")


async def main(kubeconfig: str, namespace: str, placements: dict[str, str], in_flight: int) -> None:
    credentials = await Credentials.load(kubeconfig, None)
    server, authorization = urlsplit(credentials.access.server), credentials.access.authorization
    requests = iter([_request(server.netloc, authorization, namespace, *each) for each in placements.items()])
    connections = [
        await asyncio.open_connection(server.hostname, server.port, ssl=credentials.ssl)
        for _ in range(in_flight)
    ]
    signal.raise_signal(signal.SIGSTOP)
    await asyncio.gather(*(_post(requests, *connection) for connection in connections))
    await asyncio.Event().wait()  # Stays alive so that its CPU time can be read.


if __name__ == "__main__":
    config, space, file, *rest = sys.argv[1:]
    asyncio.run(main(config, space, json.loads(Path(file).read_text()), int(rest[0]) if rest else IN_FLIGHT))
