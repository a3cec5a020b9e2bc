"""A resolver and a dialler that never leave this machine, and a search for secrets on disk."""

import asyncio
import socket


class FakeNetwork:
    """`names` are all that resolves. `servers` maps an address to the test's own server that stands in
    for it. Any other address but 127.0.0.1 refuses, and one in `silent` never answers."""

    def __init__(self, gateway, names=None, servers=None):
        self.names, self.servers, self.silent = names or {}, servers or {}, set()
        self.asked, self.dialled = [], []
        network = gateway.outbound.network
        self._dial = network.dial
        network.dial, network.resolver.ask_system = self.dial, self.resolve

    async def resolve(self, host):
        self.asked.append(host)
        if host not in self.names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return self.names[host]

    async def dial(self, address, port):
        self.dialled.append(address)
        if address in self.silent:
            await asyncio.Event().wait()
        if address in self.servers:
            port = self.servers[address].server_port
        elif address != "127.0.0.1":
            raise ConnectionRefusedError("refused")
        return await self._dial("127.0.0.1", port)


def leaks(folder, *secrets):
    """The files below this folder that hold one of these."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return [file for file in files if any(secret.encode() in file.read_bytes() for secret in secrets)]
