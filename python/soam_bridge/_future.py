from __future__ import annotations

import concurrent.futures
import contextlib
from typing import TypeVar

from soam_bridge._calls import Calls, Outcome

T = TypeVar("T")

_NO_WAIT = contextlib.nullcontext()


class Future(concurrent.futures.Future[T]):
    """The result of one call on the grid."""

    # The base class stays pending until the end, since a call that a host has handed back is pending again.
    _is_running = False
    _number = -1
    # These keep alive the classes that its result may name.
    _values: object = None

    def __init__(self, calls: Calls) -> None:
        super().__init__()
        self._calls = calls

    def running(self) -> bool:
        return self._is_running and not self.done()

    def cancel(self) -> bool:
        """Keeps the call from starting. Returns False if it is running, or has finished."""
        return self._cancel(kills=False)

    def kill(self) -> bool:
        """Cancels the call, and ends its process if it is running. Returns False if it has finished."""
        return self._cancel(kills=True)

    def result(self, timeout: float | None = None) -> T:
        try:
            with self._waiting():
                return super().result(timeout)
        finally:
            # An exception's traceback would otherwise keep the future, which keeps the exception.
            del self

    def exception(self, timeout: float | None = None) -> BaseException | None:
        with self._waiting():
            return super().exception(timeout)

    def __repr__(self) -> str:
        return (
            super()
            .__repr__()
            .replace("state=pending", "state=running" if self.running() else "state=pending")
        )

    def _waiting(self) -> contextlib.AbstractContextManager[None]:
        return _NO_WAIT if self._state == "FINISHED" else self._calls.waiting()

    def _cancel(self, kills: bool) -> bool:
        if not self.done():
            self._calls.cancel([self._number], kills)
        return self.cancelled()

    def _on_cancelled(self) -> None:
        super().cancel()

    def _end(self, number: int, outcome: Outcome) -> None:
        # A callback may raise anything, such as SystemExit, and other futures still need this thread.
        with contextlib.suppress(BaseException):
            if outcome.is_cancelled:
                try:
                    super().cancel()
                finally:
                    self.set_running_or_notify_cancel()
            else:
                try:
                    value = outcome.result()
                except BaseException as error:
                    self.set_exception(error.with_traceback(None))
                else:
                    self.set_result(value)
        self._values = None
