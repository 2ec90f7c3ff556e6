"""A Scaler client that takes orders on stdin, and says on stdout how each task ends: client.py ADDRESS."""

import concurrent.futures
import contextlib
import functools
import hashlib
import json
import os
import sys
import time
from typing import Any

from scaler import Client

SHARED_REPEATS = 2**16
COLUMNS = 64
# Scaler logs to stdout, so the reports get a descriptor of their own.
REPORTS = os.dup(1)


def echo(row: int, column: int) -> str:
    """Its number comes in two parts, which other tasks share, so they are mostly in the bridge's cache."""
    return f"echo {row * COLUMNS + column}"


def sleep(number: int, milliseconds: int) -> str:
    time.sleep(milliseconds / 1000)
    return f"sleep {number}"


def fail(number: int) -> str:
    raise ValueError(number)


def digest(number: int, content: bytes) -> str:
    return f"{hashlib.sha1(content).hexdigest()} {number}"


def report(**fields: object) -> None:
    """One short write, which no other thread's can split."""
    os.write(REPORTS, json.dumps(fields).encode() + b"\n")


def outcome_of(future: Any) -> str:
    if future.cancelled():
        return "cancelled"
    error = future.exception()
    return f"value {future.result()}" if error is None else f"raised {type(error).__name__} {error}"


def serve(client: Any) -> None:
    futures: dict[int, Any] = {}

    @functools.lru_cache(maxsize=4)
    def shared(key: int) -> Any:
        return client.send_object(b"%08d" % key * SHARED_REPEATS)

    def submit(kind: str, number: int, detail: int) -> Any:
        if kind == "sleep":
            return client.submit(sleep, number, detail)
        if kind == "shared":
            return client.submit(digest, number, shared(detail))
        if kind == "raise":
            return client.submit(fail, number)
        return client.submit(echo, *divmod(number, COLUMNS))

    def on_done(number: int, future: Any) -> None:
        futures.pop(number, None)
        report(number=number, outcome=outcome_of(future)[:500])

    for line in sys.stdin:
        verb, *words = line.split()
        number, detail = map(int, words)
        if verb != "cancel":
            future = futures[number] = submit(verb, number, detail)
            report(number=number, id=future.task_id.hex())
            future.add_done_callback(functools.partial(on_done, number))
        elif (future := futures.get(number)) is not None:
            # The confirmation ends the future like any other answer, so it need not be waited for.
            with contextlib.suppress(concurrent.futures.TimeoutError):
                future.cancel(timeout=0)


if __name__ == "__main__":
    os.dup2(2, 1)
    with Client(sys.argv[1]) as connected:
        serve(connected)
