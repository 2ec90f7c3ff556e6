"""Turns calls into bytes. service-package/python/soam_bridge_calls.py reads them on the hosts.

A call is its arguments, and the numbers of the *values* that it needs, each of which travels once: its
function, what has been shared, and the definitions of classes that hosts cannot import.
"""

from __future__ import annotations

import functools
import io
import itertools
import operator
import pickle
import struct
import sys
from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar

import cloudpickle

from soam_bridge._classes import BY_TOKEN, token_of

T = TypeVar("T")

PROTOCOL = 5
MAX_BYTES = 2**30 - 2**20
_LARGE_ARRAY_BYTES = 2**16
_ALIGNMENT = 64

CACHED_FUNCTION = type(functools.lru_cache(len))
_MODULE_GENERATORS = {"random": "_inst", "numpy.random.mtrand": "_rand"}

_numbers = itertools.count(1)


def shared_value(number: int) -> NoReturn:
    """A pickle names this and the next, and a host puts its own in their place."""
    raise NotImplementedError


def script_class(token: str) -> type:
    return BY_TOKEN[token]


class Value:
    """Bytes that hosts keep from one call to the next."""

    def __init__(self, payload: bytes, pickler: Pickler, is_reloaded: bool) -> None:
        self.number = next(_numbers)
        self.payload = payload
        # Whether a host may have to load it more than once.
        self.is_reloaded = is_reloaded
        self.needs = tuple(pickler.needs)
        self.classes = pickler.classes
        self.defined = pickler.defined
        self.streams = pickler.streams
        # Whether a call has counted its bytes against the executor's bound.
        self.is_counted = False
        # For a checkpoint.
        self.digest: bytes | None = None


class Shared(Generic[T]):
    """Stands for a value in a call's arguments, or in its function's globals.

    The call gets the value itself.
    """

    def __init__(self, value: Value) -> None:
        self._value = value

    def __repr__(self) -> str:
        return f"<Shared value of {len(self._value.payload)} bytes>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A shared value can go only to an Executor's submit or map.")

    def __deepcopy__(self, memo: object) -> Shared[T]:
        return self


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes what a pickle needs. Unless it `defines` the classes that have tokens, it only names them."""

    def __init__(
        self, file: Any, defines: bool, on_buffer: Callable[[pickle.PickleBuffer], bool] | None = None
    ) -> None:
        super().__init__(file, PROTOCOL, on_buffer)
        self._defines = defines
        self.needs: dict[Value, None] = {}
        # By their tokens: those that must be defined before it is loaded, and those that it defines.
        self.classes: dict[str, type] = {}
        self.defined: dict[str, type] = {}
        # A hash of the state of each random generator in it.
        self.streams: set[int] = set()
        self.has_code = False

    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if kind is Shared:
            value = item._value
            self.needs.update(dict.fromkeys((*value.needs, value)))
            self.classes.update(value.classes)
            return shared_value, (value.number,)
        if item is shared_value or item is script_class:
            return NotImplemented
        if issubclass(kind, type):
            token = token_of(item)
            if token:
                (self.defined if self._defines else self.classes)[token] = item
                if not self._defines:
                    return script_class, (token,)
        elif kind is CACHED_FUNCTION and item.__module__ == "__main__":
            # Pickle would only name it.
            return _with_cache(item)
        elif kind.__module__ == "random" or str(kind.__module__).startswith("numpy.random"):
            name = _MODULE_GENERATORS.get(kind.__module__)
            # As in `from random import gauss`. With a copy, every call would draw the same numbers.
            if name and getattr(sys.modules[kind.__module__], name) is item:
                return getattr, (_Rebuilt(__import__, (kind.__module__, None, None, ("_",))), name)
            if kind.__name__ in ("Random", "RandomState", "Generator"):
                self.streams.add(hash(pickle.dumps(item)))
        reduced = super().reducer_override(item)
        self.has_code |= reduced is not NotImplemented
        return reduced


def _with_cache(function: Any) -> tuple[Any, ...]:
    parameters = function.cache_parameters()
    decorator = _Rebuilt(functools.lru_cache, (parameters["maxsize"], parameters["typed"]))
    return operator.methodcaller("__call__", function.__wrapped__), (decorator,)


class _Rebuilt:
    def __init__(self, *recipe: Any) -> None:
        self._recipe = recipe

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def dump(item: Any, defines: bool) -> tuple[bytes, Pickler]:
    """Two pickles: the item, and the classes that it has defined, with the names of their attributes.

    A shared value's large arrays follow. At the end is the offset and size of each, and their count.
    """
    arrays: list[memoryview] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        array = buffer.raw()
        if array.nbytes >= _LARGE_ARRAY_BYTES:
            arrays.append(array)
        return array.nbytes < _LARGE_ARRAY_BYTES

    file = io.BytesIO()
    # A definition may be loaded again, and must not then see what a call has changed.
    pickler = Pickler(file, defines, None if defines else stays_in_pickle)
    pickler.dump(item)
    pickler.dump({token: (kind, list(vars(kind))) for token, kind in pickler.defined.items()})
    parts: list[bytes | memoryview] = [file.getbuffer()]
    places = []
    end = file.tell()
    for array in arrays:
        padding = -end % _ALIGNMENT
        parts += [bytes(padding), array]
        places.append(struct.pack("<QQ", end + padding, array.nbytes))
        end += padding + array.nbytes
    return within_limit(b"".join([*parts, *places, struct.pack("<I", len(arrays))])), pickler


def within_limit(payload: bytes) -> bytes:
    if len(payload) > MAX_BYTES:
        raise ValueError(
            f"It takes {len(payload)} bytes, over the limit of 1 GiB. Send less, or a file's name."
        )
    return payload
