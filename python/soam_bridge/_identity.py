"""Digests by which a checkpoint knows a call again.

Equal pickles are not enough: the same program pickles its sets and its classes differently in each run, and a
function in a module is pickled as only its name.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
import sys
import types
from typing import Any, TypeVar

from soam_bridge._classes import token_of
from soam_bridge._pickling import Pickler, Shared

_RANDOM_ID = re.compile(r"[0-9a-f]{32}")


class _Digester(Pickler):
    """Writes what is never loaded.

    Where it cannot be sure, two runs differ, and the call is computed again.
    """

    def __init__(self, defines: bool) -> None:
        self.hash = hashlib.sha256()
        self.modules: set[str] = set()
        self._script = getattr(sys.modules["__main__"], "__file__", None)
        super().__init__(types.SimpleNamespace(write=self.hash.update), defines)

    def persistent_id(self, item: Any) -> Any:
        kind = type(item)
        if kind is str and item == self._script:
            # It is spelt as it was on the command line.
            return os.fsencode(os.path.realpath(item))
        if kind is set or kind is frozenset:
            return kind.__name__.encode() + b"".join(sorted(_digest(each, True) for each in item))
        return None

    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if kind is Shared:
            return bytes, (item._value.digest or os.urandom(32),)
        if kind is TypeVar:
            return str, (repr(item),)
        is_class = issubclass(kind, type)
        token = token_of(item) if is_class else None
        if token and not self._defines:
            return str, (token,)
        is_module = isinstance(item, types.ModuleType)
        if is_class or is_module or kind is types.FunctionType:
            self.modules.add(str(item.__name__ if is_module else item.__module__))
        reduced = super().reducer_override(item)
        if not is_class or reduced is NotImplemented:
            return reduced
        maker, parts, *rest = reduced
        for state in rest[:1]:
            # A dataclass writes its defaults there, a function with its address.
            if " at 0x" in str(state[0].get("__doc__")):
                del state[0]["__doc__"]
        kept = (each for each in parts if not (type(each) is str and _RANDOM_ID.fullmatch(each)))
        return maker, (token, *kept), *rest


@functools.lru_cache(maxsize=4096)
def _digest_of_module(name: str) -> bytes:
    """For a module that is not shipped, and that hosts read from a shared folder."""
    path = getattr(sys.modules.get(name), "__file__", None)
    if (
        name == "__main__"
        or not isinstance(path, str)
        or not path.endswith(".py")
        or not os.path.isfile(path)
    ):
        return b""
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).digest()


def _digest(item: Any, defines: bool) -> bytes:
    digester = _Digester(defines)
    digester.dump(item)
    for name in sorted(digester.modules):
        digester.hash.update(_digest_of_module(name))
    return digester.hash.digest()


def identify(item: Any, defines: bool) -> bytes:
    try:
        return _digest(item, defines)
    except Exception:
        # Such as a set that its own members refer to.
        return os.urandom(32)
