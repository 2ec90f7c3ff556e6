"""Writes an interpreter's frames to the Node runner: replies, and the notices of src/host/interpreter.ts."""

import json
import os
import struct
import threading
from collections import deque
from typing import Any, Deque, Dict, Iterator, Optional

# The runner can slow a task only between frames.
_MAX_PRINTED_BYTES = 2**15
# A notice fits in this, so it is taken whole or not at all. If a signal's handler raises while one is being
# written, its rest stays here and goes before the next.
_BUFFER_BYTES = 2**16


def _head(header: Dict[str, Any], *blobs: bytes) -> bytes:
    encoded = json.dumps({**header, "sizes": [len(blob) for blob in blobs]}).encode()
    return struct.pack("<I", len(encoded)) + encoded


def _printed_frames(stream: str, content: bytes) -> Iterator[bytes]:
    for start in range(0, len(content), _MAX_PRINTED_BYTES):
        piece = content[start : start + _MAX_PRINTED_BYTES]
        yield _head({"notice": "printed", "stream": stream}, piece) + piece


class Replies:
    """The pipe to the runner. Any thread or signal handler of a task may send a notice."""

    def __init__(self, descriptor: int) -> None:
        self._channel = open(descriptor, "wb", _BUFFER_BYTES)  # noqa: SIM115
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._unsent: Deque[Iterator[bytes]] = deque()
        self._is_writing = False
        self._has_task = False

    def start_task(self) -> None:
        """Notices are sent from now until the next reply."""
        self._has_task = True

    def send(self, header: Dict[str, Any], *blobs: bytes) -> None:
        with self._lock:
            self._has_task = False
            if self._unsent:
                self._write_notices()
            for part in (_head(header, *blobs), *blobs):
                self._channel.write(part)
            self._channel.flush()

    def send_outcome(self, result: Optional[Dict[str, Any]], output: bytes, is_last: bool) -> None:
        """Answers one call of a batch at once, so that the answer outlasts a later call's death."""
        if result is None:
            header = b'{"sizes":[%d]}' % len(output)
            head = struct.pack("<I", len(header)) + header
        else:
            head = _head(result, output)
        with self._lock:
            self._is_writing = True
            try:
                if self._unsent:
                    self._write_notices()
                self._channel.write(head)
                self._channel.write(output)
                # The last goes with the frame that ends the batch.
                if not is_last:
                    self._channel.flush()
            finally:
                self._is_writing = False

    def on_loading(self, is_loading: bool) -> None:
        self._notify(iter([_head({"isLoading": is_loading})]))

    def on_print(self, stream: str, content: bytes) -> None:
        self._notify(_printed_frames(stream, content))

    def on_label(self, label: str) -> None:
        self._notify(iter([_head({"notice": "label", "label": label})]))

    def on_submit(self, client: Optional[str]) -> None:
        self._notify(iter([_head({"notice": "submitted", "client": client})]))

    def _notify(self, frames: Iterator[bytes]) -> None:
        # A fork's frames would be mixed with ours, and it may have a lock that nobody will release.
        if os.getpid() != self._process:
            return
        with self._lock:
            if not self._has_task:
                return
            self._unsent.append(frames)
            # A signal's handler can get here in the middle of a write, which then sends its frames too.
            while self._unsent and not self._is_writing:
                try:
                    self._is_writing = True
                    self._write_notices()
                finally:
                    self._is_writing = False

    def _write_notices(self) -> None:
        while self._unsent:
            for frame in self._unsent[0]:
                self._channel.write(frame)
                self._channel.flush()
            self._unsent.popleft()
