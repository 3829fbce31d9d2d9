"""Closes the connections that aiohttp forgets while TLS still waits for the peer's goodbye."""

import asyncio
import contextlib
import socket
import weakref

import aiohttp


class Sockets:
    def __init__(self) -> None:
        self._open: weakref.WeakSet[socket.socket] = weakref.WeakSet()

    def add(self, connection: socket.socket) -> socket.socket:
        self._open.add(connection)
        return connection

    def open(self, address: aiohttp.AddrInfoType) -> socket.socket:
        return self.add(socket.socket(*address[:3]))

    async def aclose(self) -> None:
        for connection in self._open:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        # Each transport now reads the end of its stream and closes its socket, within a few turns.
        for _ in range(100):
            if all(connection.fileno() < 0 for connection in self._open):
                return
            await asyncio.sleep(0)
