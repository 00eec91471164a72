"""Relays TCP from $PORT to another port, with each byte and each close arriving late.

Usage: delay_proxy.py TO_PORT DELAY_SECONDS
"""

import asyncio
import contextlib
import os
import sys

TO_PORT, DELAY = int(sys.argv[1]), float(sys.argv[2])


async def relay(reader, writer):
    later = asyncio.get_running_loop().call_later
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(1 << 16):
            later(DELAY, writer.write, data)
    await asyncio.sleep(DELAY)
    writer.close()


async def serve(client_reader, client_writer):
    server_reader, server_writer = await asyncio.open_connection("127.0.0.1", TO_PORT)
    await asyncio.gather(relay(client_reader, server_writer), relay(server_reader, client_writer))


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", int(os.environ["PORT"]), backlog=512)
    await server.serve_forever()


asyncio.run(main())
