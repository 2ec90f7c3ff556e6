"""The long-lived Python process of one runner instance.

src/host/python-engine.ts is its other half, and src/protocol/frames.ts describes the frames.
"""

import json
import os
import platform
import struct
from typing import IO, Any, Dict, List, Optional, Tuple

from soam_bridge_host import installed_packages, mark_descendants, see_package

_REQUESTS = 3
_REPLIES = 4


def receive(channel: IO[bytes], kept: Dict[int, bytes]) -> Optional[Tuple[Dict[str, Any], List[bytes]]]:
    """`kept` holds inputs from one task to the next, as src/host/kept-inputs.ts says."""
    prefix = channel.read(4)
    if len(prefix) < 4:
        return None
    header = json.loads(channel.read(struct.unpack("<I", prefix)[0]).decode())
    if "keep" not in header:
        return header, []
    for place in [each for each in kept if each not in header["reuse"]]:
        del kept[place]
    inputs = [
        kept[place] if place in kept else channel.read(size) for place, size in enumerate(header["sizes"])
    ]
    kept.update((place, inputs[place]) for place in header["keep"])
    return header, inputs


def send(channel: IO[bytes], header: Dict[str, Any], *blobs: bytes) -> None:
    encoded = json.dumps({**header, "sizes": [len(blob) for blob in blobs]}).encode()
    for part in (struct.pack("<I", len(encoded)), encoded, *blobs):
        channel.write(part)
    channel.flush()


def main() -> None:
    mark_descendants()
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

    from soam_bridge_task import Tasks

    tasks = Tasks()
    if tasks.problem:
        send(replies, {"problem": tasks.problem})
        return

    send(replies, {"python": platform.python_version(), "cloudpickle": cloudpickle.__version__})
    kept: Dict[int, bytes] = {}
    while True:
        request = receive(requests, kept)
        if request is None:
            return
        header, inputs = request
        call = header.get("scaler") or {}
        if header.get("packages"):
            send(replies, {"packages": installed_packages()})
        elif tasks.is_outdated_for(call) and not header.get("isResent"):
            send(replies, {"isOutdated": True})
        else:
            outcome, output = tasks.run(inputs, call)
            send(replies, {**outcome, "isSpent": tasks.is_spent}, output)
            del output
        # An idle instance should not sit on the rest of the last task's data.
        del request, inputs


if __name__ == "__main__":
    main()
