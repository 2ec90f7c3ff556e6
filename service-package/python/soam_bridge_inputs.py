"""Loads a task's serializer, function and arguments, and keeps those that tasks share."""

import functools
import importlib
import io
import pickle
from collections import OrderedDict
from typing import Any, List, Optional, Sequence

import cloudpickle
from soam_bridge_generators import fingerprint, use_module_generators
from soam_bridge_versions import checking_versions

_DEFAULT_SERIALIZER = ("scaler.client.serializer.default", "DefaultSerializer")
_SERIALIZER_BASE = ("scaler.client.serializer.mixins", "Serializer")

_MAX_KEPT = 256
_MAX_KEPT_BYTES = 2**30
# An argument under this size that holds a generator is never shared, so that it stays reproducible.
_SMALL_BYTES = 2**16


class _Unpickler(pickle.Unpickler):
    """Spares a large argument the search for generators, unless it names their modules."""

    names_generator = False

    def find_class(self, module: str, name: str) -> Any:
        if module == "random" or module.startswith("numpy.random"):
            self.names_generator = True
        return super().find_class(module, name)


class _Cloudpickle:
    def serialize(self, value: Any) -> bytes:
        return bytes(cloudpickle.dumps(value, protocol=pickle.HIGHEST_PROTOCOL))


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
def load_serializer(payload: bytes) -> Any:
    with checking_versions():
        return _SerializerLoader(io.BytesIO(payload)).load()


def load_call(pickled: bytes) -> List[Any]:
    """A function and its arguments in one pickle, as Scaler's own Symphony worker sends them."""
    return list(Input(_Cloudpickle(), pickled, is_function=False).value)


class Input:
    """A function or an argument that has been loaded."""

    def __init__(self, serializer: Any, payload: bytes, is_function: bool) -> None:
        with checking_versions():
            if isinstance(serializer, _Cloudpickle):
                unpickler = _Unpickler(io.BytesIO(payload))
                self.value = unpickler.load()
                may_hold_generator = is_function or unpickler.names_generator
            else:
                self.value = serializer.deserialize(payload)
                may_hold_generator = True
        self.generators: List[Any] = []
        if may_hold_generator:
            self.value, self.generators = use_module_generators(self.value, is_function)
        self.size = len(payload)
        # Set if later tasks carry on with a generator that this holds.
        self.generator: Optional[str] = None


class Inputs:
    """The inputs that an interpreter keeps loaded, by Scaler's object ids, which no two clients share."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, Input] = OrderedDict()
        self._bytes = 0

    def load(self, serializer: Any, payloads: Sequence[bytes], shared_ids: Sequence[str]) -> List[Input]:
        """The function comes first. `shared_ids` name as many of the first payloads as may be kept."""
        return [
            self._load(serializer, payload, at == 0, shared_ids[at] if at < len(shared_ids) else None)
            for at, payload in enumerate(payloads)
        ]

    def _load(self, serializer: Any, payload: bytes, is_function: bool, key: Optional[str]) -> Input:
        if key is not None and key in self._kept:
            self._kept.move_to_end(key)
            return self._kept[key]
        loaded = Input(serializer, payload, is_function)
        if key is None or (loaded.generators and not is_function and loaded.size < _SMALL_BYTES):
            return loaded
        if loaded.generators:
            loaded.generator = fingerprint(loaded.generators[0])
        self._kept[key] = loaded
        self._bytes += loaded.size
        return loaded

    def trim(self, shared_ids: Sequence[str], growth: int) -> None:
        """After a task. Its function is charged with what the interpreter grew by, as for a global cache."""
        function = self._kept.get(shared_ids[0]) if shared_ids else None
        if function:
            growth = max(growth, -function.size)
            function.size += growth
            self._bytes += growth
        while len(self._kept) > _MAX_KEPT or self._bytes > _MAX_KEPT_BYTES:
            oldest = next(iter(self._kept))
            if oldest in shared_ids:
                return
            self._bytes -= self._kept.pop(oldest).size
