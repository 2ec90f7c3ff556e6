"""Answers envelopes inside a Python service, as src/runner/service.ts does, for Scaler's tasks only."""

import os
import platform
import shlex
import socket
import sys
import time
from collections import OrderedDict
from typing import Any, Dict, List, Optional, Tuple

from soam_bridge_envelope import seal, unseal
from soam_bridge_host import installed_packages, use_threads

# While there is one, every task is turned away with it.
problems: List[str] = []

try:
    import cloudpickle
    from soam_bridge_task import measure
except ImportError as error:
    problems.append(
        f"{sys.executable} cannot import cloudpickle ({error}). "
        f"Install it on the compute hosts: {shlex.quote(sys.executable)} -m pip install cloudpickle"
    )

Answer = Tuple[Dict[str, Any], List[bytes]]

_CACHE_BYTES = 512 * 2**20
_MAX_CACHED = 10_000
_MAX_HOLD_MS = 60_000
# An instance that turns tasks away at once would be the first to be offered every other.
_UNAVAILABLE_PAUSE_SECONDS = 1

_ORIGIN = {
    "host": os.environ.setdefault("SOAM_BRIDGE_HOST", socket.gethostname()),
    "instance": os.environ.setdefault("SOAM_BRIDGE_INSTANCE", str(os.getpid())),
}


class _Cache:
    """By id alone, since this API tells no session's id. An id of Scaler's never changes its content."""

    def __init__(self) -> None:
        self._contents: OrderedDict[str, bytes] = OrderedDict()
        self._bytes = 0

    def get(self, key: str) -> Optional[bytes]:
        return self._contents.get(key)

    def keep(self, key: str, content: bytes) -> None:
        self._bytes += len(content) - len(self._contents.pop(key, b""))
        self._contents[key] = content
        while self._bytes > _CACHE_BYTES or len(self._contents) > _MAX_CACHED:
            self._bytes -= len(self._contents.popitem(last=False)[1])


_cache = _Cache()


def answer(envelope: bytes) -> bytes:
    started = time.perf_counter()
    try:
        body, blobs = _answer(*unseal(envelope))
    except Exception as error:
        body, blobs = {"status": "refused", "reason": str(error)}, []
    return seal({**body, **_ORIGIN, "runMs": (time.perf_counter() - started) * 1000}, blobs)


def _answer(request: Dict[str, Any], blobs: List[bytes]) -> Answer:
    if request.get("holdMs"):
        time.sleep(min(request["holdMs"], _MAX_HOLD_MS) / 1000)
    if problems:
        time.sleep(_UNAVAILABLE_PAUSE_SECONDS)
        return {"status": "unavailable", "reason": problems[0]}, []
    if request["op"] == "probe":
        versions = {"node": None, "python": platform.python_version(), "cloudpickle": cloudpickle.__version__}
        listed = {"packages": installed_packages()} if request.get("packages") else {}
        return {"status": "ready", "versions": {**versions, **listed}, "allow": ["scaler"]}, []
    if request["kind"] != "scaler":
        raise ValueError(f'This application runs only Scaler\'s tasks, not "{request["kind"]}" calls.')
    return _run(request, blobs)


def _run(request: Dict[str, Any], blobs: List[bytes]) -> Answer:
    calls = request["calls"]
    references = [reference for call in calls for reference in call]
    named = {each["id"]: _find(each, blobs) for each in references if each.get("id") is not None}
    for key, content in named.items():
        if content is not None:
            _cache.keep(key, content)
    missing = [key for key, content in named.items() if content is None]
    if missing:
        return {"status": "missing", "ids": missing}, []
    inputs = [[named.get(each.get("id")) or blobs[each["blob"]] for each in call] for call in calls]
    use_threads(int((request.get("scaler") or {}).get("cores") or 1))
    ran = [measure(each, request.get("scaler")) for each in inputs]
    return {"status": "ran", "results": [outcome for outcome, _ in ran]}, [output for _, output in ran]


def _find(reference: Dict[str, Any], blobs: List[bytes]) -> Optional[bytes]:
    blob: Optional[int] = reference.get("blob")
    return _cache.get(reference["id"]) if blob is None else blobs[blob]
