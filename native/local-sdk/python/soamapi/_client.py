"""Connections and sessions."""

import atexit
import os
import threading
from typing import List, Optional

from ._link import Link, News, TaskOutputHandle
from ._messages import QUIRKS, Message, serialize
from ._wire import SoamException

_api_state = "fresh"


def initialize() -> None:
    global _api_state
    if _api_state == "finished":
        raise SoamException("The API cannot be initialized again after uninitialize.")
    if "aborts-at-exit" in QUIRKS:
        atexit.register(os.abort)
    _api_state = "initialized"


def uninitialize() -> None:
    global _api_state
    _api_state = "finished"


class DefaultSecurityCallback:
    """Like Developer Edition, the local grid accepts any credentials."""

    def __init__(self, user: str, password: str) -> None:
        self._user = user


class SessionFlags:
    RECEIVE_SYNC = 4
    PARTIAL_ASYNC = 9


class SessionCloseFlags:
    DESTROY_ON_CLOSE = 1


class SessionCallback:
    def on_response(self, output: TaskOutputHandle) -> None:
        pass

    def on_exception(self, exception: SoamException) -> None:
        pass


class SessionCreationAttributes:
    _name = ""
    _type = ""
    _flags = SessionFlags.RECEIVE_SYNC
    _callback: Optional[SessionCallback] = None
    _max_services = 0

    def set_session_name(self, name: str) -> None:
        self._name = name

    def set_session_type(self, session_type: str) -> None:
        self._type = session_type

    def set_session_flags(self, flags: int) -> None:
        self._flags = flags

    def set_session_callback(self, callback: SessionCallback) -> None:
        self._callback = callback

    def set_max_services(self, count: int) -> None:
        self._max_services = count


class TaskSubmissionAttributes:
    _input: Optional[Message] = None

    def set_task_input(self, message: Message) -> None:
        self._input = message


class TaskInputHandle:
    def __init__(self, task_id: str) -> None:
        self._id = task_id

    def get_id(self) -> str:
        return self._id


class _Inbox(SessionCallback):
    """Keeps the results of a session that has no callback until they are fetched."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._outputs: List[TaskOutputHandle] = []
        self._exception: Optional[SoamException] = None

    def on_response(self, output: TaskOutputHandle) -> None:
        with self._changed:
            self._outputs.append(output)
            self._changed.notify_all()

    def on_exception(self, exception: SoamException) -> None:
        with self._changed:
            self._exception = exception
            self._changed.notify_all()

    def take(self, count: int, timeout: Optional[float]) -> List[TaskOutputHandle]:
        with self._changed:
            self._changed.wait_for(lambda: len(self._outputs) >= count or self._exception, timeout)
            if self._exception and not self._outputs:
                raise self._exception
            taken = self._outputs[:count]
            del self._outputs[:count]
            return taken


class Session:
    def __init__(self, link: Link, attributes: SessionCreationAttributes) -> None:
        callback = attributes._callback if attributes._flags == SessionFlags.PARTIAL_ASYNC else _Inbox()
        if callback is None:
            raise SoamException("PARTIAL_ASYNC needs a session callback.")
        self._link = link
        self._callback = callback
        self._closed = False
        # No tag, service, priority, compression or common data; results come unasked.
        fields = [
            attributes._name,
            attributes._type,
            "",
            "",
            "0",
            "0",
            "0",
            str(attributes._max_services),
            "1",
        ]
        self._id = link.ask("create", fields, listener=self._hear)

    def get_id(self) -> str:
        return self._id

    def send_task_input(self, attributes: TaskSubmissionAttributes) -> TaskInputHandle:
        if attributes._input is None:
            raise SoamException("The task has no input message.")
        return TaskInputHandle(self._link.ask("submit", [self._id, ""], serialize(attributes._input)))

    def fetch_task_output(self, count: int, timeout: float = -1) -> List[TaskOutputHandle]:
        """Waits for all `count` results, or for the timeout in seconds."""
        if not isinstance(self._callback, _Inbox):
            raise SoamException("This session's results go to its callback.")
        return self._callback.take(count, None if timeout < 0 else timeout)

    def close(self, flags: int = SessionCloseFlags.DESTROY_ON_CLOSE) -> None:
        self._link.refuse_inside_callback("Session.close")
        if not self._closed and not self._link.ended:
            self._closed = True
            self._link.ask("close", [self._id])

    def _hear(self, news: News) -> None:
        if isinstance(news, SoamException):
            self._callback.on_exception(news)
        else:
            self._callback.on_response(news)


class Connection:
    def __init__(self, application: str) -> None:
        self._link = Link()
        try:
            self._id = self._link.ask("connect", [application])
        except SoamException:
            self._link.close()
            raise

    def get_id(self) -> str:
        return self._id

    def create_session(self, attributes: SessionCreationAttributes) -> Session:
        return Session(self._link, attributes)

    def close(self) -> None:
        self._link.refuse_inside_callback("Connection.close")
        self._link.close()


def connect(application: str, security: DefaultSecurityCallback) -> Connection:
    if _api_state != "initialized":
        raise SoamException("Call initialize before connect.")
    return Connection(application)
