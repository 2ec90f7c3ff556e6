"""A client's socket to the broker: requests and their answers, and the results that come unasked."""

import itertools
import os
import queue
import threading
import traceback
from concurrent.futures import Future
from typing import Callable, Dict, List, Optional, Tuple, Union

from ._messages import InputStream, Message
from ._wire import SoamException, Wire, fault_from, unreachable


class TaskOutputHandle:
    def __init__(self, fields: List[str], payload: bytes) -> None:
        self._id = fields[2]
        self._exception = None if fields[0] == "done" else fault_from(fields[3:])
        self._payload = payload

    def get_id(self) -> str:
        return self._id

    def is_successful(self) -> bool:
        return self._exception is None

    def get_exception(self) -> Optional[SoamException]:
        return self._exception

    def populate_task_output(self, message: Message) -> None:
        if self._exception is not None:
            raise self._exception
        message.on_deserialize(InputStream(self._payload))


News = Union[TaskOutputHandle, SoamException]
Listener = Callable[[News], None]


class Link:
    """Callbacks have a thread of their own: one may wait for a lock whose holder waits for an answer."""

    def __init__(self) -> None:
        self._wire = Wire(os.environ.get("SOAM_HOME"))
        self._lock = threading.Lock()
        self._ids = itertools.count(1)
        self._requests: Dict[str, Tuple[Future[str], Optional[Listener]]] = {}
        self._listeners: Dict[str, Listener] = {}
        self._news: queue.Queue[Optional[Tuple[Listener, News]]] = queue.Queue()
        self._closing = False
        self.ended = False
        self._caller = threading.Thread(target=self._call_back, daemon=True)
        self._caller.start()
        threading.Thread(target=self._read, daemon=True).start()

    def refuse_inside_callback(self, call: str) -> None:
        """IBM's SDK deadlocks in these cases; an error is just as unusable and easier to find."""
        if threading.current_thread() is self._caller:
            raise SoamException(f"{call} cannot be called inside a session callback.")

    def ask(
        self, verb: str, fields: List[str], payload: bytes = b"", listener: Optional[Listener] = None
    ) -> str:
        answer: Future[str] = Future()
        with self._lock:
            if self.ended:
                raise self._lost()
            request = str(next(self._ids))
            self._requests[request] = answer, listener
        self._wire.send([verb, request, *fields], payload)
        return answer.result()

    def close(self) -> None:
        self._closing = True
        self._wire.hang_up()

    def _lost(self) -> SoamException:
        return unreachable("The connection to the local grid has ended.")

    def _read(self) -> None:
        for fields, payload in iter(self._wire.receive, None):
            verb, subject = fields[:2]
            if verb in ("ok", "refused"):
                self._answer(fields)
            elif verb in ("done", "failed"):
                self._news.put((self._listeners[subject], TaskOutputHandle(fields, payload)))
            else:
                listener = self._listeners.pop(subject, None)
                if listener and verb == "aborted":
                    self._news.put((listener, fault_from(fields[2:])))
        with self._lock:
            self.ended = True
        for answer, _ in self._requests.values():
            answer.set_exception(self._lost())
        for listener in [] if self._closing else self._listeners.values():
            self._news.put((listener, self._lost()))
        self._news.put(None)

    def _answer(self, fields: List[str]) -> None:
        with self._lock:
            answer, listener = self._requests.pop(fields[1])
        if fields[0] == "refused":
            answer.set_exception(fault_from(fields[2:]))
            return
        if listener:
            self._listeners[fields[2]] = listener
        answer.set_result(fields[2])

    def _call_back(self) -> None:
        for listener, news in iter(self._news.get, None):
            try:
                listener(news)
            except Exception:
                traceback.print_exc()
