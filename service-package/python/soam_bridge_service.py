"""The runner for hosts with no Node. It answers as src/runner/service.ts does, for Scaler's tasks only."""

import os
import platform
import shlex
import socket
import sys
import time
from collections import OrderedDict
from typing import Any, Dict, List, Optional, Tuple

import soamapi
from soam_bridge_envelope import seal, unseal
from soam_bridge_executor import measure, see_package
from soam_bridge_messages import BytesMessage

Answer = Tuple[Dict[str, Any], List[bytes]]

_CACHE_BYTES = 512 * 2**20
_MAX_HOLD_MS = 60_000
# An instance that turns tasks away at once would be the first to be offered every other.
_UNAVAILABLE_PAUSE_SECONDS = 1


class Runner(soamapi.ServiceContainer):
    def __init__(self) -> None:
        super().__init__()
        self._origin = {
            "host": os.environ.setdefault("SOAM_BRIDGE_HOST", socket.gethostname()),
            "instance": os.environ.setdefault("SOAM_BRIDGE_INSTANCE", str(os.getpid())),
        }
        # By id alone, since this API tells no session's id. Scaler never uses an id twice.
        self._cache: OrderedDict[str, bytes] = OrderedDict()

    def on_invoke(self, task_context: Any) -> None:
        started = time.perf_counter()
        request = BytesMessage()
        task_context.populate_task_input(request)
        try:
            answer, blobs = self._answer(*unseal(request.payload))
        except Exception as error:
            answer, blobs = {"status": "refused", "reason": str(error)}, []
        reply = {**answer, **self._origin, "runMs": (time.perf_counter() - started) * 1000}
        task_context.set_task_output(BytesMessage(seal(reply, blobs)))

    def _answer(self, request: Dict[str, Any], blobs: List[bytes]) -> Answer:
        time.sleep(min(request.get("holdMs") or 0, _MAX_HOLD_MS) / 1000)
        try:
            import cloudpickle
        except ImportError as error:
            time.sleep(_UNAVAILABLE_PAUSE_SECONDS)
            reason = (
                f"{sys.executable} cannot import cloudpickle ({error}). "
                f"Install it on the compute hosts: {shlex.quote(sys.executable)} -m pip install cloudpickle"
            )
            return {"status": "unavailable", "reason": reason}, []
        if request["op"] == "probe":
            versions = {
                "node": None,
                "python": platform.python_version(),
                "cloudpickle": cloudpickle.__version__,
            }
            return {"status": "ready", "versions": versions, "allow": ["scaler"]}, []
        if request["kind"] != "scaler":
            raise ValueError(f'This application runs only Scaler\'s tasks, not "{request["kind"]}" calls.')
        return self._run(request, blobs)

    def _run(self, request: Dict[str, Any], blobs: List[bytes]) -> Answer:
        calls = request["calls"]
        references = [reference for call in calls for reference in call]
        named = {each["id"]: self._find(each, blobs) for each in references if each.get("id") is not None}
        for key, content in named.items():
            if content is not None:
                self._keep(key, content)
        missing = [key for key, content in named.items() if content is None]
        if missing:
            return {"status": "missing", "ids": missing}, []
        inputs = [[named.get(each.get("id")) or blobs[each["blob"]] for each in call] for call in calls]
        ran = [measure(each, request.get("scaler")) for each in inputs]
        return {"status": "ran", "results": [outcome for outcome, _ in ran]}, [output for _, output in ran]

    def _find(self, reference: Dict[str, Any], blobs: List[bytes]) -> Optional[bytes]:
        blob: Optional[int] = reference.get("blob")
        return self._cache.get(reference["id"]) if blob is None else blobs[blob]

    def _keep(self, key: str, content: bytes) -> None:
        is_new = key not in self._cache
        self._cache[key] = content
        self._cache.move_to_end(key)
        while is_new and sum(map(len, self._cache.values())) > _CACHE_BYTES:
            self._cache.popitem(last=False)


def main() -> None:
    see_package()
    Runner().run()
