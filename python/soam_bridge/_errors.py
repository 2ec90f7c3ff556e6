from concurrent.futures import BrokenExecutor


class GridError(RuntimeError):
    """A call has no result, for a reason other than an exception of its own, such as its Python's death."""


class CallTimeout(GridError, TimeoutError):
    """A call ran for longer than its limit, and was killed."""


class BrokenGrid(GridError, BrokenExecutor):
    """The executor could not start, or its child process has ended. It takes no calls."""
