"""The server over loopback: one client beside the in-process call, and ten times its capacity."""

import asyncio
import subprocess
import sys
import time
from collections import Counter
from functools import partial

import numpy as np
import psutil
import tritonclient.http as triton

from radioar import layouts
from radioar.metrics import rms_db
from radioar_engine import Engine
from radioar_engine.bench.timing import timed
from radioar_engine.serve.protocol import HEADER_LENGTH

SCENES = layouts.scenes(8, 5)
CONNECTIONS = 320  # ten times the queue
OVERLOAD_S = 10


def inputs(scene: int) -> list[triton.InferInput]:
    mask, tx = SCENES[scene % len(SCENES)]
    arrays = (("buildings", "UINT8", mask.view(np.uint8)), ("tx", "INT32", np.array([tx], "i4")))
    return [triton.InferInput(n, a.shape, kind).set_data_from_numpy(a) for n, kind, a in arrays]


def one_client(address: str) -> float:
    """Returns the server's capacity, in requests a second."""
    with Engine() as engine, triton.InferenceServerClient(address) as client:
        answers, times = {}, []

        def local(i: int) -> None:
            answers["local"] = engine.predict(*SCENES[i % len(SCENES)]).path_gain_db

        def remote(i: int) -> None:
            answers["remote"] = client.infer("radioar", inputs(i)).as_numpy("path_gain_db")

        for turn in range(0, 1000, 25):
            numbers = range(turn, turn + 25)
            times.append([[timed(partial(call, i)) for i in numbers] for call in (local, remote)])
            assert rms_db(answers["local"], answers["remote"]) < 1e-3
    here, there = 1000 * np.median(times, axis=(0, 2))
    print(f"one client: {there:.2f} ms, against {here:.2f} ms in process: {there / here:.2f}x")
    return 1000 / there


async def overload(address: str, server: psutil.Process, rate: float) -> None:
    """A bare HTTP client, as a full one cannot offer this load from the same small machine."""
    requests = []
    for i in range(len(SCENES)):
        body, length = triton.InferenceServerClient.generate_request_body(inputs(i))
        head = f"POST /v2/models/radioar/infer HTTP/1.1\r\nHost: {address}\r\n"
        head += f"Content-Length: {len(body)}\r\n{HEADER_LENGTH}: {length}\r\n\r\n"
        requests.append(head.encode() + body)
    outcomes, sizes, started = Counter[str](), [], time.perf_counter()

    async def client(first: int) -> None:
        reader, writer = await asyncio.open_connection(*address.split(":"))
        for n in range(first, int(rate * OVERLOAD_S), CONNECTIONS):
            await asyncio.sleep(started + n / rate - time.perf_counter())
            writer.write(requests[n // 3 % len(requests)])
            head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 60)
            await reader.readexactly(int(head.split(b"\nContent-Length: ")[1].split()[0]))
            outcomes[head.split()[1].decode()] += 1
            if n % 50 == 0:
                sizes.append(server.memory_info().rss / 1e6)
        writer.close()

    before = server.memory_info().rss / 1e6
    await asyncio.gather(*map(client, range(CONNECTIONS)))
    offered = outcomes.total() / (time.perf_counter() - started)
    print(f"{offered:,.0f} requests a second (aimed at {rate:,.0f}), by status: {dict(outcomes)}")
    halves = (max(half) for half in np.array_split(sizes, 2))
    print(
        "memory: {:.0f} MB idle; peaks of {:.0f} and {:.0f} MB in each half".format(before, *halves)
    )


if __name__ == "__main__":
    command = [sys.executable, "-m", "radioar_engine", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            address = process.stdout.readline().split("//")[1].split("/")[0]
            capacity = one_client(address)
            asyncio.run(overload(address, psutil.Process(process.pid), 10 * capacity))
        finally:
            process.terminate()
