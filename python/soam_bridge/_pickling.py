"""Turns calls into bytes. service-package/python/soam_bridge_calls.py reads them on the hosts.

A call is its arguments, and the numbers of the *values* that it needs, each of which travels once: its
function, what has been shared, and the definitions of the script's own classes. A function is pickled anew
for each `submit` and `map`, since its globals may have changed, and is known by its bytes.
"""

from __future__ import annotations

import functools
import io
import itertools
import operator
import pickle
import struct
import sys
import threading
import types
import uuid
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import cloudpickle

T = TypeVar("T")

PROTOCOL = 5
MAX_BYTES = 2**30 - 2**20
_MAX_KEPT_VALUES = 256
_MAX_KEPT_BYTES = 128 * 2**20

ATOMS = frozenset({bytes, str, int, float, complex, bool, type(None)})
_CODE = (types.FunctionType, types.ModuleType, type)
_CACHED_FUNCTION = type(functools.lru_cache(len))
_MODULE_GENERATORS = {"random": "_inst", "numpy.random.mtrand": "_rand"}

_REPEATED_STREAM = (
    "Several calls hold the same random generator, in their function or in a shared value, so they will "
    "repeat its numbers. Make the generator inside the call, from a seed that is an argument."
)

_numbers = itertools.count(1)
_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()


def shared_value(number: int) -> NoReturn:
    """A pickle names this and the next, and a host puts its own in their place."""
    raise NotImplementedError


def script_class(token: str) -> NoReturn:
    raise NotImplementedError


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
        self.has_generator = pickler.has_generator
        self.is_used = False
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


def token_of(kind: type) -> str | None:
    """Only a class that the script has by name gets one."""
    if kind.__module__ != "__main__":
        return None
    if kind not in _tokens:
        try:
            if operator.attrgetter(kind.__qualname__)(sys.modules["__main__"]) is not kind:
                return None
        except AttributeError:
            return None
    return _tokens.get(kind) or _tokens.setdefault(kind, uuid.uuid4().hex)


class _Module(NamedTuple):
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return __import__, (self.name, None, None, ("_",))


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes what a pickle needs. Unless it `defines` the script's classes, it only names them."""

    def __init__(self, file: Any, defines: bool) -> None:
        super().__init__(file, PROTOCOL)
        self._defines = defines
        self.needs: dict[Value, None] = {}
        # By their tokens: those that must be defined before it is loaded, and those that it defines.
        self.classes: dict[str, type] = {}
        self.defined: dict[str, type] = {}
        self.has_generator = False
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
        elif kind is _CACHED_FUNCTION and item.__module__ == "__main__":
            # Pickle would only name it.
            return _with_cache(item)
        elif kind.__module__ == "random" or str(kind.__module__).startswith("numpy.random"):
            name = _MODULE_GENERATORS.get(kind.__module__)
            # As in `from random import gauss`. With a copy, every call would draw the same numbers.
            if name and getattr(sys.modules[kind.__module__], name) is item:
                return getattr, (_Module(kind.__module__), name)
            self.has_generator |= kind.__name__ in ("Random", "RandomState", "Generator")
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


def _dump(item: Any, defines: bool) -> tuple[bytes, Pickler]:
    """The item, and then the classes that it has defined."""
    file = io.BytesIO()
    pickler = Pickler(file, defines)
    pickler.dump(item)
    pickler.dump({token: (kind.__qualname__, kind) for token, kind in pickler.defined.items()})
    return _within_limit(file.getvalue()), pickler


def _within_limit(payload: bytes) -> bytes:
    if len(payload) > MAX_BYTES:
        raise ValueError(
            f"It takes {len(payload)} bytes, over the limit of 1 GiB. Send less, or a file's name."
        )
    return payload


def _has_state(function: Any) -> bool:
    """A partial, a method or a closure carries data, of which each call must have its own copy."""
    if type(function) is types.BuiltinFunctionType:
        return not isinstance(function.__self__, (*_CODE, type(None)))
    if type(function) is not types.FunctionType:
        return not isinstance(function, (type, _CACHED_FUNCTION))
    pending = [function]
    seen = set(pending)
    for each in pending:
        for cell in each.__closure__ or ():
            try:
                content = cell.cell_contents
            except ValueError:
                continue
            if type(content) is types.FunctionType and content not in seen:
                seen.add(content)
                pending.append(content)
            elif type(content) not in ATOMS and not isinstance(content, (*_CODE, Shared)):
                return True
    return False


class Values:
    """An executor's latest values, so that equal bytes keep one number.

    `identify` gives a checkpoint's digests.
    """

    def __init__(self, identify: Callable[[Any, bool], bytes] | None) -> None:
        self.identify = identify
        self._kept: OrderedDict[tuple[bytes, bool], Value] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def share(self, item: T) -> Shared[T]:
        value = Value(*_dump(item, False), is_reloaded=False)
        value.digest = self.identify(item, False) if self.identify else None
        return Shared(value)

    def define(self, item: Any, is_copied: bool = False) -> Value:
        payload, pickler = _dump(item, True)
        key = (payload, is_copied or bool(pickler.defined))
        with self._lock:
            value = self._kept.get(key)
            if value:
                self._kept.move_to_end(key)
            else:
                value = self._kept[key] = Value(payload, pickler, key[1])
                self._bytes += _size_of(value)
            while len(self._kept) > _MAX_KEPT_VALUES or self._bytes > _MAX_KEPT_BYTES:
                self._bytes -= _size_of(self._kept.popitem(last=False)[1])
        if self.identify and value.digest is None:
            value.digest = self.identify(item, True)
        return value


def _size_of(value: Value) -> int:
    return sum(len(each.payload) for each in (value, *value.needs))


class PickledCall(NamedTuple):
    values: tuple[Value, ...]
    payload: bytes
    # With a checkpoint, it stands for all that the result depends on.
    identity: bytes | None


class PickledFunction:
    """A function as it is now, for one `submit` or one `map`."""

    def __init__(self, values: Values, function: Callable[..., Any]) -> None:
        self._values = values
        self._function = function
        self._is_copied = _has_state(function)
        self._value = values.define(function, self._is_copied)
        # In the order of loading. The function comes after them, so that its classes share its globals.
        self._classes: dict[str, Value] = {}
        self._add_classes(self._value.classes)
        self._make_head()
        self._digest = self._digest_of(self._value.classes) + (self._value.digest or b"")

    def call(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> PickledCall:
        identify = self._values.identify
        if not keywords and ATOMS.issuperset(map(type, arguments)):
            pickled = _within_limit(pickle.dumps((arguments, keywords), PROTOCOL))
            return self._call(self._needs, pickled, self._digest + pickled if identify else None)
        file = io.BytesIO()
        pickler = Pickler(file, False)
        pickler.dump((arguments, keywords))
        if pickler.has_code and pickler.classes:
            # A function among the arguments must share its globals with its classes, so all go in one pickle.
            whole = functools.partial(self._function, *arguments, **keywords)
            return PickledFunction(self._values, whole).call((), {})
        lacking = {token: kind for token, kind in pickler.classes.items() if token not in self._value.defined}
        if not lacking.keys() <= self._classes.keys():
            self._add_classes(lacking)
            self._make_head()
        identity = identify and self._digest + identify((arguments, keywords), False) + self._digest_of(
            lacking
        )
        needs = tuple(dict.fromkeys((*self._needs, *pickler.needs))) if pickler.needs else self._needs
        return self._call(needs, _within_limit(file.getvalue()), identity)

    def _call(self, values: tuple[Value, ...], pickled: bytes, identity: bytes | None) -> PickledCall:
        for value in values:
            if value.has_generator and value.is_used:
                value.has_generator = False
                warnings.warn(_REPEATED_STREAM, RuntimeWarning, stacklevel=4)
            value.is_used = True
        return PickledCall(values, self._head + pickled, identity)

    def _add_classes(self, classes: dict[str, type], seen: frozenset[str] = frozenset()) -> None:
        for token, kind in classes.items():
            if token not in self._classes and token not in seen:
                value = self._values.define(kind)
                self._add_classes(value.classes, seen | {token})
                self._classes[token] = value

    def _make_head(self) -> None:
        own = (*self._classes.values(), self._value)
        self._needs = tuple(dict.fromkeys(each for value in own for each in (*value.needs, value)))
        definitions = [value.number for value in own if value.defined]
        head = pickle.dumps((self._value.number, self._is_copied, definitions), PROTOCOL)
        self._head = struct.pack("<H", len(head)) + head

    def _digest_of(self, tokens: Iterable[str]) -> bytes:
        """A class's own digest covers all that it refers to, but for the classes of shared values."""
        found = dict.fromkeys(tokens)
        for token in (pending := list(found)):
            pending += [each for each in self._classes[token].classes if each not in found]
            found.update(dict.fromkeys(self._classes[token].classes))
        return b"".join(sorted(self._classes[token].digest or b"" for token in found))
