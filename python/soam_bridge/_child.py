"""The `soam-bridge` process that runs an executor's dispatcher.

src/executor/messages.ts has what the two say.
"""

from __future__ import annotations

import contextlib
import json
import os
import queue
import shutil
import socket
import struct
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Union

from soam_bridge._errors import BrokenGrid
from soam_bridge._functions import PickledCall
from soam_bridge._pickling import Value

Message = dict[str, Any]

_PROTOCOL = 1
_MAX_CALLS_IN_FRAME = 4096
# Below this, a copy costs less than a write of its own.
_LARGE_BYTES = 2**16
# The child gives the grid 10 seconds to close its sessions.
_EXIT_SECONDS = 20
_MAX_LAST_WORDS = 4000


class Call(NamedTuple):
    number: int
    # A QueueSettings.
    queue: Message
    pickled: PickledCall
    is_lone: bool


_Outgoing = Union[Call, Message, None]


def _command() -> list[str]:
    given = os.environ.get("SOAM_BRIDGE_COMMAND")
    if given:
        return list(json.loads(given)) if given.startswith("[") else [given]
    # This package may be the copy that came with the command, which is then the one that fits it.
    root = Path(__file__).resolve().parents[2]
    node = shutil.which("node")
    if node and (root / "bin/soam-bridge.js").is_file() and (root / "dist/command/main.js").is_file():
        return [node, str(root / "bin/soam-bridge.js")]
    found = shutil.which("soam-bridge")
    if not found:
        raise BrokenGrid(
            "Executor needs the soam-bridge command, which pip does not install. Install it with npm or "
            "from the offline archive, and put it on PATH, or set SOAM_BRIDGE_COMMAND to its path."
        )
    return [found]


class Child:
    """Any thread may send. One reads."""

    def __init__(self, arguments: Sequence[str]) -> None:
        command = [*_command(), "executor", f"--protocol={_PROTOCOL}", *arguments]
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)
        self._said = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            with theirs:
                # In a session of its own, since Ctrl-C at a prompt or in a notebook must not end the calls.
                self._process = subprocess.Popen(
                    command,
                    stdin=theirs.fileno(),
                    stdout=self._said,
                    stderr=self._said,
                    start_new_session=True,
                )
        except OSError as error:
            self._socket.close()
            self._said.close()
            raise BrokenGrid(f"Cannot start {command[0]}: {error.strerror}.") from None
        self._incoming = self._socket.makefile("rb", 2**16)
        # A thread writes, since Ctrl-C could leave half a frame. It also gathers the calls that come
        # together.
        self._outgoing: queue.SimpleQueue[_Outgoing] = queue.SimpleQueue()
        self.send = self._outgoing.put
        self._values: weakref.WeakSet[Value] = weakref.WeakSet()
        self._writer = threading.Thread(target=self._write_all, name="soam-bridge writer", daemon=True)
        self._writer.start()

    def read(self) -> tuple[Message, list[bytes]] | None:
        """Gives None once the child has ended."""
        read = self._incoming.read
        with contextlib.suppress(OSError, ValueError, struct.error):
            message = json.loads(read(struct.unpack("<I", read(4))[0]))
            blobs = [read(size) for size in message["sizes"]]
            if sum(map(len, blobs)) == sum(message["sizes"]):
                return message, blobs
        return None

    def stop(self) -> None:
        """The child ends every call, and then itself."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> str:
        """Waits for it to end. Returns its last words, or else how it ended."""
        self.stop()
        self.send(None)
        try:
            status = self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            status = self._process.wait()
        self._writer.join()
        with self._socket, self._incoming, self._said:
            self._said.seek(max(0, self._said.seek(0, os.SEEK_END) - _MAX_LAST_WORDS))
            words = self._said.read().decode(errors="replace").strip().removeprefix("soam-bridge: ")
        if "unknown command 'executor'" in words:
            return "The soam-bridge command is older than this package. Upgrade it."
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return words if words and status > 0 else f"The executor's soam-bridge process {how}. {words}".strip()

    def disown(self) -> None:
        """For a fork, whose copy of the socket would keep the child alive after its parent."""
        descriptor = self._socket.fileno()
        if descriptor >= 0:
            # The number stays taken, since the socket's objects will close it.
            unused = os.open(os.devnull, os.O_RDWR)
            os.dup2(unused, descriptor, inheritable=False)
            os.close(unused)

    def _write_all(self) -> None:
        # If the child has ended, the reader finds that out.
        with contextlib.suppress(OSError):
            while self._write_some():
                pass

    def _write_some(self) -> bool:
        calls: list[Call] = []
        while True:
            item = self._outgoing.get()
            if calls and not (isinstance(item, Call) and _go_together(calls[0], item)):
                self._write_calls(calls)
                calls = []
            if isinstance(item, Call):
                calls.append(item)
            elif item is None:
                return False
            else:
                self._write(item)
            if self._outgoing.empty() or len(calls) >= _MAX_CALLS_IN_FRAME:
                if calls:
                    self._write_calls(calls)
                return True

    def _write_calls(self, calls: list[Call]) -> None:
        values = calls[0].pickled.values
        for value in values:
            if value not in self._values:
                self._values.add(value)
                weakref.finalize(value, self.send, {"type": "drop", "id": value.number}).atexit = False
                self._write(
                    {"type": "value", "id": value.number, "isReloaded": value.is_reloaded}, [value.payload]
                )
        message = {
            "type": "calls",
            "queue": calls[0].queue,
            "isLone": calls[0].is_lone,
            "ids": [call.number for call in calls],
            "values": [value.number for value in values],
        }
        identities = [call.pickled.identity for call in calls if call.pickled.identity is not None]
        self._write(message, [call.pickled.payload for call in calls] + identities)

    def _write(self, message: Message, blobs: Sequence[bytes] = ()) -> None:
        header = json.dumps({**message, "sizes": list(map(len, blobs))}).encode()
        for part in _joined([struct.pack("<I", len(header)), header, *blobs]):
            self._socket.sendall(part, socket.MSG_NOSIGNAL)


def _go_together(first: Call, other: Call) -> bool:
    return first.pickled.values == other.pickled.values and first.queue == other.queue


def _joined(parts: list[bytes]) -> Iterable[bytes]:
    return [b"".join(parts)] if max(map(len, parts)) < _LARGE_BYTES else parts
