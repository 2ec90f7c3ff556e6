"""Runs Scaler's tasks from their stored bytes. Needs cloudpickle, but not Scaler."""

import contextlib
import os
import pickle
import platform
import signal
import time
from collections import deque
from typing import Any, Deque, Dict, Iterator, List, Optional, Tuple

import cloudpickle
from soam_bridge_context import task_context
from soam_bridge_failure import MAX_RESULT_BYTES, pickle_failure
from soam_bridge_generators import reseed_modules
from soam_bridge_host import preload
from soam_bridge_inputs import Inputs, load_call, load_serializer
from soam_bridge_memory import MEMORY_MIB, Memory, Reading, is_over_limit, peak_between
from soam_bridge_modules import changed_file, note_modules, watch_imports
from soam_bridge_streams import Printed, Streams
from soam_bridge_versions import PythonVersionMismatch

_MAX_CLIENTS = 256

_LOADING = (
    f"while loading the task on a compute host, whose Python {platform.python_version()} "
    "must have your minor version and the modules that the task imports"
)


class Tasks:
    """Runs one task after another in this interpreter, so that none suffers from those before it.

    A `call` is the ScalerCall of src/protocol/envelope.ts.
    """

    def __init__(self) -> None:
        watch_imports()
        self._streams = Streams()
        # If there is one, no task may be run.
        self.problem = preload()
        note_modules()
        # Once it is set, the next task needs a new interpreter.
        self.is_spent = False
        self._folder = _current_folder()
        self._memory = Memory()
        self._inputs = Inputs()
        self._clients: Deque[str] = deque(maxlen=_MAX_CLIENTS)

    def is_outdated_for(self, call: Dict[str, Any]) -> bool:
        """Whether the task's client is new here, and a module's file has changed since it was loaded."""
        client = call.get("client")
        if client is None or client in self._clients:
            return False
        self._clients.appendleft(client)
        return changed_file() is not None

    def run(self, inputs: List[bytes], call: Dict[str, Any]) -> Tuple[Dict[str, Any], bytes]:
        """Takes the serializer, the function and its arguments. Returns a CallOutcome, and the result."""
        outcome: Dict[str, Any] = {}
        started = time.perf_counter()
        cpu_started = time.process_time()
        before = self._memory.reset_peak()
        with self._clean_start(call) as printed:
            raised, output = self._call(inputs, call, before, outcome)
        after = self._memory.read()
        self._inputs.trim(call.get("sharedIds") or (), after.resident - before.resident)
        self.is_spent = self.is_spent or is_over_limit(after)
        usage = {
            "runMs": (time.perf_counter() - started) * 1000,
            "cpuMs": (time.process_time() - cpu_started) * 1000,
            "peakMemoryBytes": peak_between(before, after),
            "residentBytes": after.resident,
        }
        outcome.update(ok=raised is None, raised=raised, usage=usage, printed=printed.runs())
        return outcome, output

    def run_pickled_call(self, pickled: bytes) -> bytes:
        """As a PickleRunner does: a function and its arguments in, and the value out. It may raise."""
        try:
            with self._clean_start({}), self._memory.limited(self._memory.read()):
                function, *arguments = load_call(pickled)
                return bytes(cloudpickle.dumps(function(*arguments)))
        finally:
            self.is_spent = is_over_limit(self._memory.read())

    @contextlib.contextmanager
    def _clean_start(self, call: Dict[str, Any]) -> Iterator[Printed]:
        process = os.getpid()
        reseed_modules()
        try:
            os.chdir(self._folder)
        except OSError:
            os.chdir("/")
        try:
            with self._streams.for_task(bool(call.get("streamOutput"))) as printed, task_context(call):
                yield printed
        finally:
            if os.getpid() != process:
                # The task forked, and both sides returned. Only one may answer.
                os._exit(0)
            # An alarm that a task left set would end a later one.
            signal.alarm(0)
            note_modules()

    def _call(
        self, inputs: List[bytes], call: Dict[str, Any], before: Reading, outcome: Dict[str, Any]
    ) -> Tuple[Optional[str], bytes]:
        """Returns any exception's type, and the result."""
        doing = _LOADING
        try:
            with self._memory.limited(before):
                serializer = load_serializer(inputs[0])
                shared_ids = call.get("sharedIds") or ()
                loaded = self._inputs.load(serializer, inputs[1:], shared_ids, bool(call.get("isRepeated")))
                for generator in filter(None, (each.shared_generator() for each in loaded)):
                    outcome.setdefault("generator", generator)
                doing = "on the compute host"
                function, *arguments = [each.value for each in loaded]
                value = function(*arguments)
            doing = "while serializing the task's result on the compute host"
            result = bytes(serializer.serialize(value))
            if len(result) > MAX_RESULT_BYTES:
                message = f"The result takes {len(result)} bytes, over the limit of 1 GiB. Return less."
                raise ValueError(message)
            return None, result
        except PythonVersionMismatch as mismatch:
            return "Python version mismatch", pickle.dumps(RuntimeError(str(mismatch)), protocol=4)
        except BaseException as error:
            is_over = MEMORY_MIB and isinstance(error, MemoryError)
            if is_over and type(error) is MemoryError and not error.args:
                error.args = (f"The task's Python went over the limit of {MEMORY_MIB} MiB.",)
            # Whatever filled the memory may still be there, and half made.
            self.is_spent = isinstance(error, MemoryError)
            return "memory limit" if is_over else type(error).__name__[:200], pickle_failure(error, doing)


def _current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return "/"
