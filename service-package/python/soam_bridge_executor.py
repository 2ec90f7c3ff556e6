"""The long-lived Python process of one runner instance.

src/runner/python-engine.ts is its other half, and src/runner/frames.ts describes the frames.
"""

import json
import os
import platform
import struct
from typing import IO, Any, Dict, List, Optional, Tuple

from soam_bridge_host import installed_packages, preload, see_package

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

    from soam_bridge_task import measure

    problem = preload()
    if problem:
        send(replies, {"problem": problem})
        return

    send(replies, {"python": platform.python_version(), "cloudpickle": cloudpickle.__version__})
    while True:
        request = receive(requests)
        if request is None:
            return
        if request[0].get("packages"):
            send(replies, {"packages": installed_packages()})
            continue
        outcome, output = measure(request[1], request[0].get("scaler"))
        send(replies, outcome, output)
        # An idle instance should not sit on the last task's data.
        del request, output


if __name__ == "__main__":
    main()
