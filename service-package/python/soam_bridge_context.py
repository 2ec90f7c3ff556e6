"""What Scaler's own workers put around a task: its printed output, and the context for nested clients."""

import contextlib
import importlib.util
import io
import sys
import types
from typing import Any, Dict, Iterator, List, Optional, Tuple

_PROCESSOR_MODULE = "scaler.worker.agent.processor.processor"
_MAX_PRINTED = 2**20
_MAX_RUNS = 10_000


class Printed:
    """Runs of text, each for one stream, in the order that they were written."""

    def __init__(self) -> None:
        self._runs: List[Tuple[str, List[str]]] = []
        self._room = _MAX_PRINTED
        self._dropped = 0

    def add(self, stream: str, text: str) -> None:
        is_new = not self._runs or self._runs[-1][0] != stream
        kept = "" if self._dropped or (is_new and len(self._runs) >= _MAX_RUNS) else text[: self._room]
        self._room -= len(kept)
        self._dropped += len(text) - len(kept)
        if kept and is_new:
            self._runs.append((stream, []))
        if kept:
            self._runs[-1][1].append(kept)

    def runs(self) -> List[List[str]]:
        note = f"\n[soam-bridge dropped {self._dropped} more characters of this task's output]\n"
        joined = [[stream, "".join(parts)] for stream, parts in self._runs]
        return [*joined, ["stderr", note]] if self._dropped else joined


class _Stream(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, name: str, printed: Printed) -> None:
        self._name = name
        self._printed: Optional[Printed] = printed
        self._original = getattr(sys, name)

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if self._printed is None:
            # Something kept this stream beyond its task, as a logging handler does.
            current = getattr(sys, self._name)
            return int((self._original if current is self else current).write(text))
        self._printed.add(self._name, text)
        return len(text)

    def end(self) -> None:
        self._printed = None
        setattr(sys, self._name, self._original)


class _Processor:
    """Answers what Scaler's client asks of the processor that it finds itself in."""

    current: Optional["_Processor"] = None

    def __init__(self, call: Dict[str, Any]) -> None:
        self._call = call

    def current_task(self) -> Any:
        # The hosts' Scaler writes the flags, since their layout differs between releases.
        flags = importlib.import_module("scaler.utility.metadata.task_flags").TaskFlags
        return types.SimpleNamespace(metadata=flags(priority=int(self._call["priority"])).serialize())

    def scheduler_address(self) -> Any:
        return _address(self._call["scheduler"])

    def object_storage_address(self) -> Any:
        return _address(self._call["storage"])


def _address(text: str) -> Any:
    """Scaler takes no host names, and no brackets round an IPv6 address."""
    # Here, since few tasks need them and they are a tenth of an instance's start.
    import socket
    import urllib.parse

    parts = urllib.parse.urlsplit(text)
    found = socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_STREAM)
    host = min(found, key=lambda each: each[0] != socket.AF_INET)[4][0]
    try:
        address_type = importlib.import_module("scaler.config.types.address").AddressConfig
    except ImportError:
        address_type = importlib.import_module("scaler.config.types.zmq").ZMQConfig
    return address_type.from_string(f"{parts.scheme}://{host}:{parts.port}{parts.path}")


def _adopt(module: Any) -> None:
    module.Processor.get_current_processor = staticmethod(lambda: _Processor.current)


class _ProcessorHook:
    """Scaler is slow to import and most tasks never do, so this waits for one that does."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != _PROCESSOR_MODULE:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_adopt(module: Any) -> None:
                execute(module)
                _adopt(module)

            spec.loader.exec_module = execute_and_adopt
        return spec


if _PROCESSOR_MODULE in sys.modules:
    _adopt(sys.modules[_PROCESSOR_MODULE])
else:
    sys.meta_path.insert(0, _ProcessorHook())


@contextlib.contextmanager
def task_context(call: Optional[Dict[str, Any]]) -> Iterator[Printed]:
    """`call` is the ScalerCall of src/runner/envelope.ts."""
    printed = Printed()
    streams = [_Stream(name, printed) for name in ("stdout", "stderr") if call and call["streamOutput"]]
    if streams:
        sys.stdout, sys.stderr = streams
    _Processor.current = _Processor(call) if call else None
    try:
        yield printed
    finally:
        _Processor.current = None
        for stream in streams:
            stream.end()
