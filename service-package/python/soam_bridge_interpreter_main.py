"""The long-lived Python process of one runner instance.

src/host/python-engine.ts is its other half, and src/protocol/frames.ts describes the frames.
"""

import json
import os
import platform
import struct
from typing import IO, Any, Dict, List, Optional, Tuple

from soam_bridge_cache import MissingInputs, Use
from soam_bridge_host import add_package_to_path, installed_packages, mark_descendants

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
    mark_descendants()
    add_package_to_path()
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
    # The inputs of the calls of the latest batch that have not run yet.
    waiting: List[List[Use]] = []
    for header, blobs in iter(lambda: receive(requests), None):
        call = header.get("scaler") or {}
        if header.get("packages"):
            send(replies, {"packages": installed_packages()})
            continue
        if tasks.is_outdated_for(call) and not header.get("isResent"):
            send(replies, {"isOutdated": True})
            continue
        try:
            if "calls" in header:
                waiting = tasks.cache.find(header, blobs, header["sessionId"])
        except MissingInputs as missing:
            send(replies, {"missing": missing.ids})
            continue
        result, output = tasks.run(waiting.pop(0), call)
        send(replies, {**result, "isSpent": tasks.is_spent}, output)
        # An idle instance should not hold the last result.
        del output


if __name__ == "__main__":
    main()
