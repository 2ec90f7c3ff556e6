"""The context that Scaler's own workers put around a task, by which a client made inside it is nested."""

import contextlib
import importlib.util
import sys
import types
from typing import Any, Dict, Iterator, Optional

_PROCESSOR_MODULE = "scaler.worker.agent.processor.processor"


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
        if not self._call.get("storage"):
            raise RuntimeError(
                "A client inside a task has no safe address for Scaler's storage. "
                "Start the bridge with --worker-object-storage-address."
            )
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


def _patch_processor(module: Any) -> None:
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

            def execute_and_patch(module: Any) -> None:
                execute(module)
                _patch_processor(module)

            spec.loader.exec_module = execute_and_patch
        return spec


if _PROCESSOR_MODULE in sys.modules:
    _patch_processor(sys.modules[_PROCESSOR_MODULE])
else:
    sys.meta_path.insert(0, _ProcessorHook())


@contextlib.contextmanager
def task_context(call: Dict[str, Any]) -> Iterator[None]:
    """`call` is the ScalerCall of src/protocol/envelope.ts."""
    _Processor.current = _Processor(call) if call else None
    try:
        yield
    finally:
        _Processor.current = None
