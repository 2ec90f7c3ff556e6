"""The link to the local grid's broker. src/local/wire.ts describes the frames."""

import contextlib
import os
import socket
import struct
import threading
from typing import List, Optional, Tuple

Frame = Tuple[List[str], bytes]

_LENGTHS = struct.Struct("<II")


class SoamException(Exception):
    def __init__(self, text: str, embedded: Optional["SoamException"] = None) -> None:
        super().__init__(text)
        self._embedded = embedded

    def get_embedded_exception(self) -> Optional["SoamException"]:
        """What the service threw. None if the grid itself failed the task."""
        return self._embedded


def fault_from(fields: List[str]) -> SoamException:
    text, _code, thrown_type, thrown_text = fields[:4]
    return SoamException(text, SoamException(thrown_text) if thrown_type else None)


def unreachable(detail: str) -> SoamException:
    return SoamException(f"Cannot connect to grid or grid simulation component. {detail}")


class Wire:
    def __init__(self, home: Optional[str]) -> None:
        if not home:
            raise unreachable("SOAM_HOME is not set.")
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            # Going through a descriptor keeps the address short, however deep the folder is.
            folder = os.open(home, os.O_RDONLY)
            try:
                self._socket.connect(f"/proc/self/fd/{folder}/grid.sock")
            finally:
                os.close(folder)
        except OSError as error:
            self._socket.close()
            raise unreachable(f"No local grid is running in {home}.") from error
        self._reader = self._socket.makefile("rb")
        self._sending = threading.Lock()

    def send(self, fields: List[str], payload: bytes = b"") -> None:
        """A broken link shows on the receiving side, so sending reports nothing."""
        head = "".join(field.replace("\0", "") + "\0" for field in fields).encode(errors="replace")
        with self._sending, contextlib.suppress(OSError):
            self._socket.sendall(_LENGTHS.pack(len(head), len(payload)) + head + payload)

    def receive(self) -> Optional[Frame]:
        """None once the link has ended. Only one thread may receive."""
        try:
            head_size, payload_size = _LENGTHS.unpack(self._reader.read(_LENGTHS.size))
            head, payload = self._reader.read(head_size), self._reader.read(payload_size)
            if len(head) + len(payload) == head_size + payload_size:
                return head.decode().split("\0")[:-1], payload
        except (OSError, struct.error):
            pass
        self._reader.close()
        self._socket.close()
        return None

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
