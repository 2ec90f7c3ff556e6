from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

_DRAW_SECONDS = 0.25
# Work that ends sooner than this shows no bar.
_QUIET_SECONDS = 0.5
_BAR_WIDTH = 24
_ERASE = "\r\x1b[K"


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def describe(done: int, failed: int, total: int, seconds: float) -> str:
    filled = _BAR_WIDTH * done // total
    parts = [f"[{'#' * filled}{'.' * (_BAR_WIDTH - filled)}] {done:,} of {total:,} calls"]
    if failed:
        parts.append(f"{failed:,} failed")
    parts.append(_clock(seconds))
    if done:
        parts.append(f"about {_clock(seconds * (total - done) / done)} left")
    return ", ".join(parts)


class Progress:
    """A line on stderr that counts the calls since the executor was last idle, until they have ended."""

    def __init__(self, is_shown: bool | None) -> None:
        self._stream = sys.stderr
        if is_shown is None:
            # At a prompt it would overwrite what is being typed.
            is_shown = _is_terminal() and not hasattr(sys, "ps1") and os.environ.get("TERM") != "dumb"
        self._is_shown = is_shown
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._drawer: threading.Thread | None = None
        self._is_drawn = False
        self._done = self._failed = self._total = 0
        self._since = 0.0

    def expect(self, calls: int) -> None:
        if not self._is_shown:
            return
        with self._lock:
            if self._total == 0:
                self._since = time.monotonic()
            self._total += calls
            self.advance(0, 0)
            if not self._drawer:
                self._drawer = threading.Thread(
                    target=self._draw_all, name="soam-bridge progress", daemon=True
                )
                self._drawer.start()

    def advance(self, done: int, failed: int) -> None:
        if not self._is_shown:
            return
        with self._lock:
            self._done += done
            self._failed += failed
            if self._done == self._total:
                self._done = self._failed = self._total = 0
                self.hide()

    def hide(self) -> None:
        """Until it is next drawn, so that a line which is printed now is not mixed with it."""
        if self._is_drawn:
            with self._lock:
                self._is_drawn = False
                self._write(_ERASE)

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        with self._lock:
            self.hide()
            yield

    def close(self) -> None:
        self._closed.set()
        if self._drawer:
            self._drawer.join()
        self.hide()

    def _draw_all(self) -> None:
        while not self._closed.wait(_DRAW_SECONDS):
            with self._lock:
                seconds = time.monotonic() - self._since
                if self._done < self._total and seconds >= _QUIET_SECONDS:
                    line = describe(self._done, self._failed, self._total, seconds)
                    self._is_drawn = True
                    self._write(f"{_ERASE}{line[: self._columns() - 1]}\r")

    def _columns(self) -> int:
        with contextlib.suppress(OSError, ValueError):
            return os.get_terminal_size(self._stream.fileno()).columns or 80
        return 80

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._stream.write(text)
            self._stream.flush()


def _is_terminal() -> bool:
    return bool(sys.stderr) and sys.stderr.isatty()
