"""The loop behind ServiceContainer.run."""

import os
import queue
import threading
import time
import traceback
from typing import List, Optional

from ._messages import InputStream, Message, serialize
from ._wire import Frame, SoamException, Wire

_GRACE_SECONDS = 2
_MAX_ERROR_LENGTH = 16_000


class Context:
    """Stands for the service and session contexts, none of whose Python methods is attested."""


class TaskContext:
    def __init__(self, payload: bytes) -> None:
        self._input: Optional[bytes] = payload
        self._output = b""

    def populate_task_input(self, message: Message) -> None:
        message.on_deserialize(InputStream(self._valid_input()))

    def set_task_output(self, message: Message) -> None:
        self._valid_input()
        self._output = serialize(message)

    def _valid_input(self) -> bytes:
        if self._input is None:
            raise SoamException("This context is no longer valid.")
        return self._input


class ServiceContainer:
    def on_create_service(self, service_context: Context) -> None:
        pass

    def on_session_enter(self, session_context: Context) -> None:
        pass

    def on_invoke(self, task_context: TaskContext) -> None:
        raise SoamException(f"{type(self).__name__} must define on_invoke.")

    def on_session_leave(self) -> None:
        pass

    def on_destroy_service(self) -> None:
        pass

    def run(self, arguments: Optional[List[str]] = None) -> None:
        token = os.environ.get("SOAM_LOCAL_INSTANCE")
        if not token:
            raise SoamException("This process was not started by the grid.")
        wire = Wire(os.environ.get("SOAM_LOCAL_GRID"))
        wire.send(["register", token])
        # Holds at most two: the broker waits for each answer, and the listener adds the last call.
        calls: queue.Queue[Frame] = queue.Queue()
        threading.Thread(target=_listen, args=(wire, calls), daemon=True).start()
        method = ""
        while method != "DestroyService":
            (method, *_), payload = calls.get()
            try:
                wire.send(["return", "0", "", "0"], _dispatch(self, method, payload))
            except Exception as error:
                traceback.print_exc()
                wire.send(["failure", "0", f"{type(error).__name__}: {error}"[:_MAX_ERROR_LENGTH], "0"])


def _listen(wire: Wire, calls: "queue.Queue[Frame]") -> None:
    for frame in iter(wire.receive, None):
        if frame[0][0] != "interrupt":
            calls.put(frame)
    calls.put((["DestroyService"], b""))
    # With the broker gone, nobody else would end a handler that never returns.
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


def _dispatch(container: ServiceContainer, method: str, payload: bytes) -> bytes:
    if method == "Invoke":
        task = TaskContext(payload)
        try:
            container.on_invoke(task)
        finally:
            task._input = None
        return task._output
    if method == "CreateService":
        container.on_create_service(Context())
    elif method == "SessionEnter":
        container.on_session_enter(Context())
    elif method == "SessionLeave":
        container.on_session_leave()
    elif method == "DestroyService":
        container.on_destroy_service()
    return b""
