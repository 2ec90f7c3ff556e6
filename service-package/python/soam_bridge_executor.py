"""The long-lived Python process of one runner instance.

src/runner/python-engine.ts is its other half, and src/runner/frames.ts describes the frames.
"""

import json
import os
import platform
import resource
import struct
import sys
import time
from typing import IO, Any, Dict, List, Optional, Tuple

_REQUESTS = 3
_REPLIES = 4


def receive(channel: IO[bytes]) -> Optional[Tuple[Dict[str, Any], List[bytes]]]:
    prefix = channel.read(4)
    if len(prefix) < 4:
        return None
    header = json.loads(channel.read(struct.unpack("<I", prefix)[0]).decode())
    return header, [channel.read(size) for size in header["sizes"]]


def send(channel: IO[bytes], header: Dict[str, Any], *blobs: bytes) -> None:
    encoded = json.dumps({**header, "sizes": [len(blob) for blob in blobs]}).encode()
    for part in (struct.pack("<I", len(encoded)), encoded, *blobs):
        channel.write(part)
    channel.flush()


def main() -> None:
    see_package()
    for descriptor in (_REQUESTS, _REPLIES):
        os.set_inheritable(descriptor, False)
    with open(_REQUESTS, "rb") as requests, open(_REPLIES, "wb") as replies:
        serve(requests, replies)


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    try:
        import cloudpickle
    except ImportError as error:
        send(replies, {"noCloudpickle": str(error)})
        return

    send(replies, {"python": platform.python_version(), "cloudpickle": cloudpickle.__version__})
    while True:
        request = receive(requests)
        if request is None:
            return
        outcome, output = measure(request[1], request[0].get("scaler"))
        send(replies, outcome, output)
        # An idle instance should not sit on the last task's data.
        del request, output


def measure(inputs: List[bytes], call: Optional[Dict[str, Any]]) -> Tuple[Dict[str, Any], bytes]:
    """Runs a task. Returns whether it succeeded, what it used and printed, and its result."""
    from soam_bridge_context import task_context
    from soam_bridge_task import run_task

    process = os.getpid()
    started, cpu_started = time.perf_counter(), time.process_time()
    with task_context(call) as printed:
        succeeded, output = run_task(inputs)
    if os.getpid() != process:
        # The task forked, and both sides returned. Only one may answer.
        os._exit(0)
    usage = {
        "runMs": (time.perf_counter() - started) * 1000,
        "cpuMs": (time.process_time() - cpu_started) * 1000,
        "peakMemoryBytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }
    return {"ok": succeeded, "usage": usage, "printed": printed.runs()}, output


def see_package() -> None:
    """Lets tasks import the modules that were added to the package."""
    sys.path.insert(1, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


if __name__ == "__main__":
    main()
