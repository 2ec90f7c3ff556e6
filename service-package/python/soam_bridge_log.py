"""Passes what a Python service's interpreters print on to the instance's log, and keeps each task's tail.

src/host/instance-log.ts writes the same lines, and src/host/run-tail.ts keeps the same tail.
"""

import codecs
import contextlib
import os
import re
import select
import threading
from collections import deque
from typing import Any, Deque, Dict, Optional, Tuple

from soam_bridge_envelope import header_of

_MAX_TAIL_LENGTH = 32 * 1024
_MAX_TAIL_PIECES = 1000
# A task that succeeds sends a tail only if it has run this long, and then only so much.
_TAIL_MS = 500
_CHARACTERS_A_MS = 8
_LAST_WORDS = 2000
_PIPE_BYTES = 2**20
_STREAMS = {1: "stdout", 2: "stderr"}

_NO_TASK = b"[no task] "
# All that could move a terminal's cursor or end a line, but for tabs, returns and newlines.
_CONTROLS = [
    chr(code).encode() for code in (*range(32), *range(127, 160), 0x2028, 0x2029) if chr(code) not in "\t\n\r"
]
_ESCAPES = {control: b"".join(b"\\x%02x" % byte for byte in control) for control in _CONTROLS}
# The bytes with which no control starts.
_PLAIN = bytes(set(range(256)) - {control[0] for control in _CONTROLS})
_RETURNS = re.compile(rb"\r(?!\n|\Z)")


def open_standard_descriptors() -> None:
    """Opens any that are closed, so that no other file gets their numbers."""
    for number in range(3):
        try:
            os.fstat(number)
        except OSError:
            # The lowest free descriptor is this one.
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)


class _Log:
    """The service's own stdout and stderr. Each line starts by saying whose it is."""

    def __init__(self) -> None:
        # Held for each read and write, so that what has been read is always in the log.
        self.lock = threading.RLock()
        # The line that has been started and not ended. There is only one, since both streams may be one file.
        self._open: Optional[Tuple[bytes, int]] = None
        self._is_returned = False

    def add(self, prefix: bytes, number: int, content: bytes) -> None:
        continues = self._open == (prefix, number)
        if self._open and not continues:
            _write(self._open[1], b"\n")
        text = _escaped(content)
        text = text[:-1].replace(b"\n", b"\n" + prefix) + text[-1:]
        if b"\r" in text:
            text = _RETURNS.sub(b"\r" + prefix, text)
        is_started = continues and (not self._is_returned or text.startswith(b"\n"))
        _write(number, text if is_started else prefix + text)
        self._open = None if text.endswith(b"\n") else (prefix, number)
        self._is_returned = text.endswith(b"\r")


def _escaped(content: bytes) -> bytes:
    """A regular expression would take ten times as long for plain text, and far longer for binary."""
    starts = content.translate(None, _PLAIN)
    for control in _CONTROLS if starts else ():
        if control[0] in starts:
            content = content.replace(control, _ESCAPES[control])
    return content


def _write(number: int, content: bytes) -> None:
    # A full disk must not end the instance.
    with contextlib.suppress(OSError):
        while content:
            content = content[os.write(number, content) :]


_log = _Log()


class TaskOutput:
    """What is printed while one request is answered. The request is read only if there is any."""

    def __init__(self, request: bytes) -> None:
        self._request = request
        self._prefix = b""
        self._decoders: Dict[int, codecs.IncrementalDecoder] = {}
        self._pieces: Deque[Tuple[str, str]] = deque()
        self._from = 0
        self._length = 0

    def log(self, number: int, content: bytes) -> None:
        with _log.lock:
            self._prefix = self._prefix or _prefix_of(self._request)
            _log.add(self._prefix, number, content)

    def add(self, number: int, content: bytes) -> None:
        self.log(number, content)
        if number not in self._decoders:
            self._decoders[number] = codecs.getincrementaldecoder("utf-8")("replace")
        text = self._decoders[number].decode(content)
        self._length += len(text)
        if self._pieces and self._pieces[-1][0] == _STREAMS[number]:
            text = self._pieces.pop()[1] + text
        self._pieces.append((_STREAMS[number], text))
        self._keep(_MAX_TAIL_LENGTH)

    def tail(self, has_failed: bool, run_ms: float) -> Optional[Dict[str, Any]]:
        """The Tail of src/protocol/envelope.ts, if the reply is to carry one."""
        if not self._length or (not has_failed and run_ms < _TAIL_MS):
            return None
        if not has_failed:
            self._keep(int(run_ms * _CHARACTERS_A_MS))
        return {"from": self._from, "printed": list(self._pieces)}

    def last_words(self) -> str:
        return "".join(text for stream, text in self._pieces if stream == "stderr")[-_LAST_WORDS:].strip()

    def _keep(self, length: int) -> None:
        while self._length > length or len(self._pieces) > _MAX_TAIL_PIECES:
            count = None if len(self._pieces) > _MAX_TAIL_PIECES else self._length - length
            stream, text = self._pieces.popleft()
            dropped = len(text[:count])
            self._from += dropped
            self._length -= dropped
            if dropped < len(text):
                self._pieces.appendleft((stream, text[dropped:]))


def _prefix_of(request: bytes) -> bytes:
    """A pickled call has no id, and nor has an earlier dispatcher's envelope."""
    with contextlib.suppress(Exception):
        task = header_of(request)["task"].encode()
        if re.fullmatch(rb"[\w.-]{1,128}", task):
            return b"[task %s] " % task
    return b"[task unknown] "


class OutputPipes:
    """One child's stdout and stderr. A thread reads them, so that the child does not wait for room."""

    def __init__(self) -> None:
        self._ends = {number: os.pipe() for number in _STREAMS}
        self._numbers = {read_end: number for number, (read_end, _) in self._ends.items()}
        self._ready = select.poll()
        self._owner: Optional[TaskOutput] = None

    def use_in_child(self) -> None:
        for number, (read_end, write_end) in self._ends.items():
            os.dup2(write_end, number)
            os.close(read_end)
            os.close(write_end)

    def read_in_parent(self) -> None:
        for read_end, write_end in self._ends.values():
            os.close(write_end)
            self._ready.register(read_end, select.POLLIN)
        threading.Thread(target=self._read_until_closed, name="soam-bridge-log", daemon=True).start()

    def hand_to(self, owner: Optional[TaskOutput]) -> None:
        """All that has been written so far is the last owner's."""
        with _log.lock:
            self.drain()
            self._owner = owner

    def drain(self) -> None:
        with _log.lock:
            for read_end, _ in self._ready.poll(0):
                content = os.read(read_end, _PIPE_BYTES)
                if not content:
                    self._ready.unregister(read_end)
                elif self._owner:
                    self._owner.add(self._numbers[read_end], content)
                else:
                    _log.add(_NO_TASK, self._numbers[read_end], content)

    def _read_until_closed(self) -> None:
        waiting = select.poll()
        for read_end in self._numbers:
            waiting.register(read_end, select.POLLIN)
        left = len(self._numbers)
        while left:
            events = waiting.poll()
            self.drain()
            for read_end, event in events:
                # It is empty, and has no writer.
                if not event & select.POLLIN:
                    waiting.unregister(read_end)
                    left -= 1
        for read_end in self._numbers:
            os.close(read_end)
