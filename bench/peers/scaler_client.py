"""Runs the workload that each line of its input names, and checks every answer: scaler_client.py ADDRESS.

With --answers-none it expects None instead, which is all that the ceiling gives.
"""

import json
import os
import statistics
import sys
import time
import zlib
from typing import Any

from scaler import Client

Figures = dict[str, float]


def echo(number: int) -> int:
    return number


def echo_once_open(number: int, gate: str) -> int:
    while not os.path.exists(gate):
        time.sleep(0.05)
    return number


def sample(blob: bytes, at: int) -> list[int]:
    return [len(blob), blob[at]]


class Workloads:
    def __init__(self, client: Client, answers_none: bool) -> None:
        self._client = client
        self._answers_none = answers_none
        self._next = 1000
        # Scaler 2.6.0 can take a new object for a freed one that had the same id().
        self._kept: list[Any] = []

    def noops(self, tasks: int) -> Figures:
        return self._gather(echo, [(number,) for number in self._numbers(tasks)])

    def held(self, tasks: int, gate: str) -> Figures:
        return self._gather(echo_once_open, [(number, gate) for number in self._numbers(tasks)])

    def one_at_a_time(self, tasks: int) -> Figures:
        trips = [self._gather(echo, [(number,)])["seconds"] for number in self._numbers(tasks)]
        return {"seconds": statistics.median(trips)}

    def shared(self, tasks: int, megabytes: int) -> Figures:
        blob = os.urandom(megabytes * 10**6)
        started = time.perf_counter()
        sent = self._client.send_object(blob)
        numbers = self._numbers(tasks)
        self._kept.append((blob, sent))
        futures = [self._client.submit(sample, sent, at) for at in numbers]
        self._check([future.result() for future in futures], [sample(blob, at) for at in numbers])
        return {"seconds": time.perf_counter() - started}

    def large(self, megabytes: int) -> Figures:
        blob = os.urandom(10**6) * megabytes
        started = time.perf_counter()
        result = self._client.submit(zlib.crc32, blob).result()
        seconds = time.perf_counter() - started
        self._check([result], [zlib.crc32(blob)])
        return {"seconds": seconds}

    def _numbers(self, count: int) -> list[int]:
        self._kept.append(list(range(self._next, self._next + count)))
        self._next += count
        return list(self._kept[-1])

    def _gather(self, function: Any, calls: list[Any]) -> Figures:
        started = time.perf_counter()
        futures = [self._client.submit(function, *arguments) for arguments in calls]
        results = [future.result() for future in futures]
        seconds = time.perf_counter() - started
        self._check(results, [arguments[0] for arguments in calls])
        return {"seconds": seconds}

    def _check(self, results: list[Any], expected: list[Any]) -> None:
        if results != ([None] * len(expected) if self._answers_none else expected):
            print("A task gave the wrong answer.", file=sys.stderr, flush=True)
            os._exit(1)


def main() -> None:
    with Client(sys.argv[1]) as client:
        workloads = Workloads(client, "--answers-none" in sys.argv)
        print("=> {}", flush=True)
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            print("=>", json.dumps(getattr(workloads, name)(*arguments)), flush=True)


if __name__ == "__main__":
    main()
