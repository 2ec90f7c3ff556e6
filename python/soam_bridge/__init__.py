"""A concurrent.futures.Executor on an IBM Spectrum Symphony grid."""

from soam_bridge._errors import BrokenGrid, CallTimeout, GridError
from soam_bridge._executor import Executor
from soam_bridge._future import Future
from soam_bridge._pickling import Shared

__all__ = ["BrokenGrid", "CallTimeout", "Executor", "Future", "GridError", "Shared"]
