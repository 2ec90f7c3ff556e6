"""Answers envelopes for a Python service, as src/host/service.ts does, for Scaler's tasks only.

It runs in the child that soam_bridge_interpreter.py starts.
"""

import os
import platform
import shlex
import sys
import time
import traceback
from collections import OrderedDict
from typing import IO, Any, Dict, List, Optional, Tuple

from soam_bridge_envelope import seal, unseal
from soam_bridge_host import (
    hide_credentials,
    installed_packages,
    mark_descendants,
    revive_thread_pools,
    see_package,
    use_threads,
)
from soam_bridge_interpreter import HEAD, OUTDATED, PICKLED_CALL, RAISED, RESENT, SPENT
from soam_bridge_modules import note_inherited

Answer = Tuple[Dict[str, Any], List[bytes]]

_CACHE_BYTES = 512 * 2**20
_MAX_CACHED = 10_000
_MAX_HOLD_MS = 60_000
# An instance that turns tasks away at once would be the first to be offered every other.
_UNAVAILABLE_PAUSE_SECONDS = 1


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


class _Outdated(Exception):
    pass


class _Answers:
    def __init__(self, outdated_file: Optional[str]) -> None:
        """`outdated_file` is that of a module which a site's service loaded, and which has since changed."""
        self._outdated_file = outdated_file
        self._cache = _Cache()
        self._origin = {
            "host": os.environ["SOAM_BRIDGE_HOST"],
            "instance": os.environ["SOAM_BRIDGE_INSTANCE"],
        }
        # That of the set-up script or a preload. It keeps the instance from starting, unless deployed not to.
        self.start_problem = os.environ.get("SOAM_BRIDGE_PROBLEM")
        # While there is one, every task is turned away with it.
        self._problem = self.start_problem
        if self._problem:
            return
        try:
            import cloudpickle
        except ImportError as error:
            self._problem = (
                f"{sys.executable} cannot import cloudpickle ({error}). "
                f"Install it on the compute hosts: {shlex.quote(sys.executable)} -m pip install cloudpickle"
            )
            return
        from soam_bridge_task import Tasks

        self._cloudpickle = cloudpickle.__version__
        self._tasks = Tasks()
        self._problem = self.start_problem = self._tasks.problem

    def reply(self, flags: int, request: bytes) -> Tuple[int, bytes]:
        if flags & PICKLED_CALL:
            flags, content = self._call(request)
        else:
            try:
                flags, content = 0, self._open(request, bool(flags & RESENT))
            except _Outdated:
                return OUTDATED, b""
        # After a problem too, since a new interpreter may find it mended.
        return flags | (SPENT if self._problem or self._tasks.is_spent else 0), content

    def _call(self, pickled: bytes) -> Tuple[int, bytes]:
        if self._problem:
            return RAISED, self._problem.encode(errors="replace")
        try:
            return 0, self._tasks.run_pickled_call(pickled)
        except Exception as error:
            traceback.print_exc()
            return RAISED, f"{type(error).__name__}: {error}".encode(errors="replace")

    def _open(self, envelope: bytes, is_resent: bool) -> bytes:
        started = time.perf_counter()
        try:
            body, blobs = self._answer(*unseal(envelope), is_resent)
        except _Outdated:
            raise
        except Exception as error:
            body, blobs = {"status": "refused", "reason": str(error)}, []
        return seal({**body, **self._origin, "runMs": (time.perf_counter() - started) * 1000}, blobs)

    def _answer(self, request: Dict[str, Any], blobs: List[bytes], is_resent: bool) -> Answer:
        if request.get("holdMs"):
            time.sleep(min(request["holdMs"], _MAX_HOLD_MS) / 1000)
        if self._outdated_file and request.get("restart"):
            # The service then ends too, and Symphony starts another. This task was sent to bear that.
            os._exit(0)
        if self._outdated_file and request["op"] == "run":
            time.sleep(_UNAVAILABLE_PAUSE_SECONDS)
            reason = f"{self._outdated_file} has changed since the service started, so it must start again."
            return {"status": "unavailable", "reason": reason, "mustRestart": True}, []
        if self._problem:
            time.sleep(_UNAVAILABLE_PAUSE_SECONDS)
            return {"status": "unavailable", "reason": self._problem}, []
        if request["op"] == "probe":
            versions = {"node": None, "python": platform.python_version(), "cloudpickle": self._cloudpickle}
            listed = {"packages": installed_packages()} if request.get("packages") else {}
            ready = {"status": "ready", "allow": ["scaler"], "abilities": ["shared-inputs"]}
            return {**ready, "versions": {**versions, **listed}}, []
        if request["kind"] != "scaler":
            raise ValueError(f'This application runs only Scaler\'s tasks, not "{request["kind"]}" calls.')
        scaler = request.get("scaler") or {}
        if self._tasks.is_outdated_for(scaler) and not is_resent:
            raise _Outdated
        return self._run(request["calls"], blobs, scaler)

    def _run(self, calls: List[List[Dict[str, Any]]], blobs: List[bytes], scaler: Dict[str, Any]) -> Answer:
        references = [reference for call in calls for reference in call]
        named = {each["id"]: self._find(each, blobs) for each in references if each.get("id") is not None}
        for key, content in named.items():
            if content is not None:
                self._cache.keep(key, content)
        missing = [key for key, content in named.items() if content is None]
        if missing:
            return {"status": "missing", "ids": missing}, []
        inputs = [[named.get(each.get("id")) or blobs[each["blob"]] for each in call] for call in calls]
        use_threads(int(scaler.get("cores") or 1))
        ran = [self._tasks.run(each, scaler) for each in inputs]
        return {"status": "ran", "results": [outcome for outcome, _ in ran]}, [output for _, output in ran]

    def _find(self, reference: Dict[str, Any], blobs: List[bytes]) -> Optional[bytes]:
        blob: Optional[int] = reference.get("blob")
        return self._cache.get(reference["id"]) if blob is None else blobs[blob]


def serve(requests: IO[bytes], replies: IO[bytes], inherited: Optional[Dict[str, Any]]) -> None:
    """`inherited` describes the modules of a site's service, if this process is a fork of one."""

    def send(flags: int, content: bytes) -> None:
        replies.write(HEAD.pack(len(content), flags))
        replies.write(content)
        replies.flush()

    mark_descendants()
    hide_credentials()
    use_threads(1)
    if inherited is None:
        see_package()
    else:
        revive_thread_pools()
        note_inherited(inherited["signatures"])
    answers = _Answers(inherited["outdatedFile"] if inherited else None)
    send(0, (answers.start_problem or "").encode(errors="replace"))
    for head in iter(lambda: requests.read(HEAD.size), b""):
        length, flags = HEAD.unpack(head)
        send(*answers.reply(flags, requests.read(length)))
