"""A joblib backend, by which scikit-learn and others use the grid. It needs joblib 1.4 or later."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from joblib import ParallelBackendBase
from joblib._parallel_backends import SequentialBackend

from soam_bridge import Executor, Future

__all__ = ["Backend"]


class Backend(ParallelBackendBase):  # type: ignore[misc]
    """For `joblib.parallel_config(backend=Backend(grid))`. The executor stays the caller's to shut down."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, executor: Executor) -> None:
        super().__init__(nesting_level=0)
        self._executor = executor
        self._unfinished: set[Future[Any]] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs cannot be 0.")
        n_jobs = n_jobs or self.default_n_jobs
        # With 1, joblib would run the calls here.
        return n_jobs if n_jobs > 0 else max(2, self._executor.slots + 1 + n_jobs)

    def submit(self, func: Callable[[], Any], callback: Callable[[Any], None] | None = None) -> Future[Any]:
        future = self._executor.submit(func)
        self._unfinished.add(future)
        future.add_done_callback(self._forget)
        if callback:
            future.add_done_callback(callback)
        return future

    # Its name before joblib 1.5.
    apply_async = submit

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in self._unfinished.copy():
            future.kill()

    def get_nested_backend(self) -> tuple[Any, None]:
        """A call has only its own cores."""
        return SequentialBackend(nesting_level=1), None

    def _forget(self, future: Any) -> None:
        self._unfinished.discard(future)
