"""The long-lived Python process of one runner instance. src/runner/executor.ts is its other half.

Frames travel on a descriptor of their own, so nothing that a task prints can corrupt them. A frame is
a 32-bit little-endian length, a JSON header of that length, and blobs of the lengths in its "sizes".
"""

import fcntl
import json
import os
import platform
import resource
import signal
import struct
import time
from typing import IO, Any, Dict, List, Optional

_CHANNEL = 3
_LIFELINE = 4


def die_with_runner() -> None:
    """Has the kernel kill this process group when the runner ends, even during native code."""
    fcntl.fcntl(_LIFELINE, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(_LIFELINE, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(_LIFELINE, fcntl.F_SETFL, fcntl.fcntl(_LIFELINE, fcntl.F_GETFL) | os.O_ASYNC)


def receive(channel: IO[bytes]) -> Optional[List[bytes]]:
    prefix = channel.read(4)
    if len(prefix) < 4:
        return None
    header = json.loads(channel.read(struct.unpack("<I", prefix)[0]).decode())
    return [channel.read(size) for size in header["sizes"]]


def send(channel: IO[bytes], header: Dict[str, Any], *blobs: bytes) -> None:
    encoded = json.dumps({**header, "sizes": [len(blob) for blob in blobs]}).encode()
    for part in (struct.pack("<I", len(encoded)), encoded, *blobs):
        channel.write(part)
    channel.flush()


def main() -> None:
    for descriptor in (_CHANNEL, _LIFELINE):
        os.set_inheritable(descriptor, False)
    os.set_blocking(_CHANNEL, True)
    die_with_runner()
    with open(_CHANNEL, "rb", closefd=False) as requests, open(_CHANNEL, "wb", closefd=False) as replies:
        serve(requests, replies)


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    try:
        import cloudpickle
    except ImportError as error:
        send(replies, {"noCloudpickle": str(error)})
        return
    from soam_bridge_task import run_task

    send(replies, {"python": platform.python_version(), "cloudpickle": cloudpickle.__version__})
    executor = os.getpid()
    while True:
        inputs = receive(requests)
        if inputs is None:
            return
        started, cpu_started = time.perf_counter(), time.process_time()
        succeeded, output = run_task(inputs)
        if os.getpid() != executor:
            # The task forked, and both sides returned. Only one may answer.
            os._exit(0)
        usage = {
            "runMs": (time.perf_counter() - started) * 1000,
            "cpuMs": (time.process_time() - cpu_started) * 1000,
            "peakMemoryBytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        }
        send(replies, {"ok": succeeded, "usage": usage}, output)
        # An idle instance should not sit on the last task's data.
        del inputs, output


if __name__ == "__main__":
    main()
