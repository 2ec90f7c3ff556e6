"""Makes calls of a function.

It is pickled anew for each `submit` and `map`, since its globals may have changed, and is known by its bytes.
"""

from __future__ import annotations

import functools
import io
import pickle
import struct
import threading
import types
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from soam_bridge._pickling import CACHED_FUNCTION, PROTOCOL, Pickler, Shared, Value, dump, within_limit

T = TypeVar("T")

_MAX_KEPT_VALUES = 256
_MAX_KEPT_BYTES = 128 * 2**20
_MAX_STREAMS = 10_000

_ATOMS = frozenset({bytes, str, int, float, complex, bool, type(None)})
_CODE = (types.FunctionType, types.ModuleType, type)

_REPEATED_STREAM = (
    "Several calls hold the same random generator, in their function or in a shared value, so they will "
    "repeat its numbers. Make the generator inside the call, from a seed that is an argument."
)


def _has_state(function: Any) -> bool:
    """A partial, a method or a closure carries data, of which each call must have its own copy."""
    if type(function) is types.BuiltinFunctionType:
        return not isinstance(function.__self__, (*_CODE, type(None)))
    if type(function) is not types.FunctionType:
        return not isinstance(function, (type, CACHED_FUNCTION))
    pending = [function]
    seen = set(pending)
    for each in pending:
        defaults = (*(each.__defaults__ or ()), *(each.__kwdefaults__ or {}).values())
        # Those of a function with a name of its own last as its globals do.
        if "<" in each.__qualname__ and not _ATOMS.issuperset(map(type, defaults)):
            return True
        for cell in each.__closure__ or ():
            try:
                content = cell.cell_contents
            except ValueError:
                continue
            if type(content) is types.FunctionType and content not in seen:
                seen.add(content)
                pending.append(content)
            elif not isinstance(content, (*_CODE, Shared)):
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
        # Those that calls have had. It is None once the user has been warned.
        self._streams: set[int] | None = set()

    def share(self, item: T) -> Shared[T]:
        value = Value(*dump(item, False), is_reloaded=False)
        value.digest = self.identify(item, False) if self.identify else None
        return Shared(value)

    def define(self, item: Any, is_copied: bool = False) -> Value:
        payload, pickler = dump(item, True)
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

    def note_call(self, values: tuple[Value, ...]) -> None:
        seen = self._streams
        streams = {each for value in values for each in value.streams}
        if seen is None or not streams:
            return
        if not streams.isdisjoint(seen):
            self._streams = None
            warnings.warn(_REPEATED_STREAM, RuntimeWarning, stacklevel=5)
        elif len(seen) < _MAX_STREAMS:
            seen.update(streams)


def _size_of(value: Value) -> int:
    return sum(len(each.payload) for each in (value, *value.needs))


class PickledCall(NamedTuple):
    values: tuple[Value, ...]
    payload: bytes
    # With a checkpoint, it stands for all that the result depends on.
    identity: bytes | None


class PickledFunction:
    """A function as it is now, for one `submit` or one `map`."""

    def __init__(self, values: Values, function: Callable[..., Any], is_map: bool = False) -> None:
        self._values = values
        # A map must not pickle it again, since that would take later globals.
        self._function = None if is_map else function
        self._is_copied = _has_state(function)
        self._value = values.define(function, self._is_copied)
        # In the order of loading. The function comes after them, so that its classes share its globals.
        self._classes: dict[str, Value] = {}
        self._add_classes(self._value.classes)
        self._make_head()
        self._digest = self._digest_of(self._value.classes) + (self._value.digest or b"")

    def call(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> PickledCall:
        identify = self._values.identify
        if not keywords and _ATOMS.issuperset(map(type, arguments)):
            pickled = within_limit(pickle.dumps((arguments, keywords), PROTOCOL))
            return self._call(self._needs, pickled, self._digest + pickled if identify else None)
        file = io.BytesIO()
        pickler = Pickler(file, False)
        pickler.dump((arguments, keywords))
        if pickler.has_code and pickler.classes and self._function is not None:
            # A function among the arguments must share its globals with its classes, so all go in one pickle.
            whole = functools.partial(self._function, *arguments, **keywords)
            return PickledFunction(self._values, whole).call((), {})
        lacking = {token: kind for token, kind in pickler.classes.items() if token not in self._value.defined}
        if not lacking.keys() <= self._classes.keys():
            self._add_classes(lacking)
            self._make_head()
        identity = None
        if identify:
            identity = self._digest + identify((arguments, keywords), False) + self._digest_of(lacking)
        needs = tuple(dict.fromkeys((*self._needs, *pickler.needs))) if pickler.needs else self._needs
        return self._call(needs, within_limit(file.getvalue()), identity)

    def _call(self, values: tuple[Value, ...], pickled: bytes, identity: bytes | None) -> PickledCall:
        self._values.note_call(values)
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
