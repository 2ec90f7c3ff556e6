"""Tokens for the classes that travel by value, since hosts cannot import them.

A token is the class's name, and its turn among the classes of that name. So a rerun of a program gives the
same tokens, and a result that a checkpoint has kept can name its class.
"""

from __future__ import annotations

import operator
import sys
import threading
import weakref
from collections import Counter

_HEAP_TYPE = 1 << 9

_lock = threading.Lock()
_turns: Counter[str] = Counter()
_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
BY_TOKEN: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def token_of(kind: type) -> str | None:
    if not kind.__flags__ & _HEAP_TYPE or _is_importable(kind):
        return None
    with _lock:
        if kind not in _tokens:
            name = f"{kind.__module__}.{kind.__qualname__}"
            _turns[name] += 1
            _tokens[kind] = f"{name}/{_turns[name]}"
            BY_TOKEN[_tokens[kind]] = kind
        return _tokens[kind]


def _is_importable(kind: type) -> bool:
    try:
        found = operator.attrgetter(kind.__qualname__)(sys.modules[kind.__module__])
    except (AttributeError, KeyError):
        return False
    return found is kind and kind.__module__ != "__main__"
