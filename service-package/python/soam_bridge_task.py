"""Runs one Scaler task from its stored bytes. Needs cloudpickle, but not Scaler."""

import functools
import importlib
import io
import operator
import os
import pickle
import platform
import resource
import time
import traceback
from typing import Any, Dict, Iterator, List, Optional, Tuple

import cloudpickle
from soam_bridge_context import task_context
from soam_bridge_host import MEMORY_MIB, confined
from soam_bridge_versions import PythonVersionMismatch, checking_versions

_DEFAULT_SERIALIZER = ("scaler.client.serializer.default", "DefaultSerializer")
_SERIALIZER_BASE = ("scaler.client.serializer.mixins", "Serializer")

# Leaves room for the envelope within the limit of 1 GiB on a message.
_MAX_RESULT_BYTES = 2**30 - 2**16

_LOADING = (
    f"while loading the task on a compute host, whose Python {platform.python_version()} "
    "must have your minor version and the modules that the task imports"
)


class _Cloudpickle:
    def serialize(self, value: Any) -> bytes:
        return bytes(cloudpickle.dumps(value, protocol=pickle.HIGHEST_PROTOCOL))

    def deserialize(self, payload: bytes) -> Any:
        return pickle.loads(payload)


class _SerializerLoader(pickle.Unpickler):
    """Loads a client's serializer on a host that may not have Scaler."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == _DEFAULT_SERIALIZER:
            return _Cloudpickle
        if (module, name) == _SERIALIZER_BASE:
            try:
                importlib.import_module(module)
            except ImportError:
                return object
        return super().find_class(module, name)


@functools.lru_cache(maxsize=64)
def _load_serializer(payload: bytes) -> Any:
    return _SerializerLoader(io.BytesIO(payload)).load()


def measure(inputs: List[bytes], call: Optional[Dict[str, Any]]) -> Tuple[Dict[str, Any], bytes]:
    """Runs a task. Returns whether it succeeded, what it used and printed, and its result."""
    process = os.getpid()
    started, cpu_started = time.perf_counter(), time.process_time()
    with task_context(call) as printed:
        raised, output = _run_task(inputs)
    if os.getpid() != process:
        # The task forked, and both sides returned. Only one may answer.
        os._exit(0)
    usage = {
        "runMs": (time.perf_counter() - started) * 1000,
        "cpuMs": (time.process_time() - cpu_started) * 1000,
        "peakMemoryBytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }
    return {"ok": raised is None, "raised": raised, "usage": usage, "printed": printed.runs()}, output


def _run_task(inputs: List[bytes]) -> Tuple[Optional[str], bytes]:
    """Takes the serializer, the function and its arguments. Returns any exception's type, and the result."""
    doing = _LOADING
    try:
        with confined():
            with checking_versions():
                serializer = _load_serializer(inputs[0])
                function, *arguments = [serializer.deserialize(payload) for payload in inputs[1:]]
            doing = "on the compute host"
            value = function(*arguments)
        doing = "while serializing the task's result on the compute host"
        result = bytes(serializer.serialize(value))
        if len(result) > _MAX_RESULT_BYTES:
            raise ValueError(f"The result takes {len(result)} bytes, over the limit of 1 GiB. Return less.")
        return None, result
    except PythonVersionMismatch as mismatch:
        return "Python version mismatch", pickle.dumps(RuntimeError(str(mismatch)), protocol=4)
    except BaseException as error:
        if MEMORY_MIB and type(error) is MemoryError and not error.args:
            error.args = (f"The task's Python went over the limit of {MEMORY_MIB} MiB.",)
        is_over = MEMORY_MIB and isinstance(error, MemoryError)
        return "memory limit" if is_over else type(error).__name__[:200], _pickle_failure(error, doing)


class _Rebuilt:
    """Unpickles as whatever its arguments, which are those of __reduce__, describe."""

    def __init__(self, *recipe: Any) -> None:
        self._recipe = recipe

    def __reduce__(self) -> Tuple[Any, ...]:
        return self._recipe


def _pickle_failure(error: BaseException, doing: str) -> bytes:
    """Scaler's client reads a failure as a plain pickle of an exception, whatever its serializer."""
    frames = error.__traceback__.tb_next if error.__traceback__ else None
    trace = "".join(traceback.format_exception(type(error), error, frames))
    # Pickle drops tracebacks. An exception's __setstate__ sets any attribute, so this one rides as a cause.
    state = {"__cause__": Exception(f"{doing}:\n{trace.rstrip()}")}

    # SystemExit and its like would end the client's program, so they do not keep their type.
    if isinstance(error, Exception):
        for candidate in _forms_of(error, state):
            payload = _survives(candidate, error)
            if payload is not None:
                return payload
    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    stand_in = _Rebuilt(RuntimeError, (f"The task raised {summary}"[:10_000],), state)
    return pickle.dumps(stand_in, protocol=4)


def _forms_of(error: Exception, state: Any) -> Iterator[Any]:
    yield _Rebuilt(operator.getitem, ([error], 0), state)
    members = getattr(error, "exceptions", None)
    if isinstance(members, tuple) and all(isinstance(member, BaseException) for member in members):
        # An exception group, some member of which needs one of these forms itself.
        rebuilt = [_Rebuilt(pickle.loads, (_pickle_failure(member, "in a group"),)) for member in members]
        yield _Rebuilt(type(error), (getattr(error, "message", ""), rebuilt), state)
    # For a class whose __init__ does not take its own args back, which pickle assumes.
    blank = _Rebuilt(getattr, (type(error), "__new__"))
    fields = ("args", "errno", "strerror", "filename") if isinstance(error, OSError) else ("args",)
    built_in = {name: getattr(error, name) for name in fields if getattr(error, name) is not None}
    for attributes in (vars(error), {}):
        yield _Rebuilt(
            operator.methodcaller("__call__", type(error)), (blank,), {**attributes, **state, **built_in}
        )
    yield error


def _survives(candidate: Any, error: Exception) -> Optional[bytes]:
    try:
        # cloudpickle, so that a class from the client's own script finds its way back to that class.
        payload = bytes(cloudpickle.dumps(candidate, protocol=4))
        copy = pickle.loads(payload)
        same = type(copy) is type(error) and _text_arguments(copy) == _text_arguments(error)
        return payload if same and len(payload) <= _MAX_RESULT_BYTES else None
    except Exception:
        return None


def _text_arguments(error: Exception) -> List[str]:
    """Shows an __init__ that formats its message again on unpickling. Other arguments need not compare."""
    return [argument for argument in error.args if isinstance(argument, str)]
