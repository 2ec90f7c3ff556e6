"""Runs the four workloads on one peer, and checks every answer: executor_client.py PEER PLAN.

The plan and the figures are JSON, as executor-trials.ts declares them.
"""

import json
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import zip_longest
from typing import Any

import numpy
import pandas
import psutil
from executor_peers import PEERS, WORKERS, Peer
from executor_tasks import echo, read_cell, worker_id

START_TIMEOUT_SECONDS = 120
MEMORY_SAMPLES = 50
COLUMNS = 10
FRAME_ROWS = 50 * 10**6 // (8 * COLUMNS)
WARM_UP_CALLS = 100


def check(results: Iterable[Any], expected: Iterable[Any]) -> None:
    for result, right in zip_longest(results, expected):
        if result != right:
            raise ValueError(f"A task gave {result!r} instead of {right!r}.")


def wait_for_workers(peer: Peer) -> None:
    """Returns once every worker has run a task, and so has imported pandas."""
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while (seen := len(set(peer.gather(worker_id, range(4 * WORKERS))))) != WORKERS:
        if time.monotonic() > deadline:
            raise TimeoutError(f"The peer has {seen} workers instead of {WORKERS}.")


def resident_megabytes() -> float:
    client = psutil.Process()
    return float(sum(each.memory_info().rss for each in [client, *client.children(recursive=True)])) / 1e6


def numbers_noting_memory(count: int, samples: list[float]) -> Iterator[int]:
    """Samples as the input is drawn, so that a map which reads it all at once shows growth too."""
    step = max(1, count // MEMORY_SAMPLES)
    for first in range(0, count, step):
        samples.append(resident_megabytes())
        yield from range(first, min(first + step, count))


def time_submit(peer: Peer, count: int) -> float:
    started = time.perf_counter()
    check(peer.gather(echo, range(count)), range(count))
    return time.perf_counter() - started


def time_map(peer: Peer, count: int, samples: list[float] | None = None) -> float:
    numbers = iter(range(count)) if samples is None else numbers_noting_memory(count, samples)
    started = time.perf_counter()
    check(peer.map(echo, numbers), range(count))
    return time.perf_counter() - started


def time_call(peer: Peer, number: int) -> float:
    started = time.perf_counter()
    check([peer.call(echo, number)], [number])
    return time.perf_counter() - started


def time_frame(peer: Peer, count: int, length: int) -> float:
    random = numpy.random.default_rng()
    frame = pandas.DataFrame({f"factor {column}": random.random(length) for column in range(COLUMNS)})
    rows = random.integers(length, size=count).tolist()
    expected = [read_cell(frame, row) for row in rows]
    started = time.perf_counter()
    check(peer.read_shared(frame, rows), expected)
    return time.perf_counter() - started


def warm_up(peer: Peer, seconds: float) -> None:
    wait_for_workers(peer)
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        time_map(peer, WARM_UP_CALLS)
        time_submit(peer, WARM_UP_CALLS)
        time_frame(peer, WARM_UP_CALLS, length=1000)
        time_call(peer, 0)


def measure(peer: Peer, plan: dict[str, Any]) -> dict[str, Any]:
    warm_up(peer, plan["warmUpSeconds"])
    samples: list[float] = []
    seconds = {}
    # The map comes first, since memory that other work has freed could hide its growth.
    seconds["map"] = time_map(peer, plan["map"], samples if plan["notesMemory"] else None)
    seconds["submit"] = time_submit(peer, plan["submit"])
    seconds["roundTrip"] = statistics.median(time_call(peer, number) for number in range(plan["roundTrip"]))
    # A peer may have let idle workers go meanwhile.
    wait_for_workers(peer)
    seconds["frame"] = time_frame(peer, plan["frame"], FRAME_ROWS)
    return {"seconds": seconds, "megabytes": samples}


def main() -> None:
    if [name for name, interface in psutil.net_if_stats().items() if interface.isup] != ["lo"]:
        sys.exit("The peers may run only where the one network is loopback. Run scripts/bench executor.")
    with ExitStack() as stack:
        figures = measure(PEERS[sys.argv[1]](stack), json.loads(sys.argv[2]))
    print("=>", json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
