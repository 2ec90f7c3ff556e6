"""Loads a task's serializer, function and arguments, and keeps those that tasks share."""

import functools
import importlib
import io
import itertools
import pickle
from collections import OrderedDict
from typing import Any, List, Optional, Sequence, Tuple

import cloudpickle
from soam_bridge_generators import Generators, fingerprint
from soam_bridge_versions import checking_versions

_DEFAULT_SERIALIZER = ("scaler.client.serializer.default", "DefaultSerializer")
_SERIALIZER_BASE = ("scaler.client.serializer.mixins", "Serializer")

_MAX_FINGERPRINTS = 8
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
def load_serializer(payload: bytes) -> Any:
    with checking_versions():
        return _SerializerLoader(io.BytesIO(payload)).load()


def load_call(pickled: bytes) -> List[Any]:
    """A function and its arguments in one pickle, as Scaler's own Symphony worker sends them."""
    return list(Input(_Cloudpickle(), pickled, None).value)


class Input:
    """A function, or an argument of one, that has been loaded."""

    def __init__(self, serializer: Any, payload: bytes, function: Optional["Input"]) -> None:
        with checking_versions():
            # A client's serializer may be a subclass, with a deserialize of its own.
            if type(serializer) is _Cloudpickle:
                unpickler = _Unpickler(io.BytesIO(payload))
                self._root = [unpickler.load()]
                may_hold_generator = function is None or unpickler.names_generator
            else:
                self._root = [serializer.deserialize(payload)]
                may_hold_generator = True
        # Scaler sends a function's default values as arguments, so these can repeat its generators.
        known = function.generators.replaced if function else ()
        self.generators: Generators = Generators(self._root if may_hold_generator else [], known)
        self.size = len(payload)
        self._fingerprints: List[Tuple[Any, str]] = []

    @property
    def value(self) -> Any:
        return self._root[0]

    def share(self) -> None:
        """Later tasks will carry on with its generators."""
        self._fingerprints = [(each, fingerprint(each)) for each in self.generators.own[:_MAX_FINGERPRINTS]]

    def shared_generator(self) -> Optional[str]:
        """Identifies one of them by its state when it was loaded."""
        return next((text for each, text in self._fingerprints if each in self.generators.own), None)


class Inputs:
    """The inputs that an interpreter keeps loaded, by Scaler's object ids, which no two clients share."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, Input] = OrderedDict()
        self._bytes = 0

    def load(
        self, serializer: Any, payloads: Sequence[bytes], shared_ids: Sequence[str], is_repeated: bool
    ) -> List[Input]:
        """The function comes first. `shared_ids` name as many of the first payloads as may be kept."""
        keys = itertools.chain(shared_ids, itertools.repeat(None))
        function = self._load(serializer, payloads[0], None, next(keys))
        if is_repeated:
            function.generators.replace_doubtful()
        return [function, *(self._load(serializer, each, function, next(keys)) for each in payloads[1:])]

    def _load(self, serializer: Any, payload: bytes, function: Optional[Input], key: Optional[str]) -> Input:
        if key is not None and key in self._kept:
            self._kept.move_to_end(key)
            return self._kept[key]
        loaded = Input(serializer, payload, function)
        if key is None or (function and loaded.generators.own and loaded.size < _SMALL_BYTES):
            return loaded
        loaded.share()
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
