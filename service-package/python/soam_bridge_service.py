"""The runner for hosts with no Node. It is also a PickleRunner, for Scaler's own worker up to 2.9."""

import os
import sys
from typing import Any

import soamapi
from soam_bridge_answers import answer, problems
from soam_bridge_host import confined, preload, see_package, use_threads
from soam_bridge_messages import BytesMessage
from soam_bridge_start import log_start

_PICKLE = b"\x80"
# How src/runner/pickles.ts starts. The refusal of that pickle tells the bridge that it can send envelopes.
_BRIDGES_PICKLE = b"\x80\x03X\x0b\0\0\0soam-bridge"


class Runner(soamapi.ServiceContainer):
    def on_invoke(self, task_context: Any) -> None:
        request = BytesMessage()
        task_context.populate_task_input(request)
        is_call = request.payload.startswith(_PICKLE) and not request.payload.startswith(_BRIDGES_PICKLE)
        task_context.set_task_output(BytesMessage((_call if is_call else answer)(request.payload)))


def _call(pickled: bytes) -> bytes:
    if problems:
        raise RuntimeError(problems[0])
    import cloudpickle

    with confined():
        function, *arguments = cloudpickle.loads(pickled)
        return bytes(cloudpickle.dumps(function(*arguments)))


def main() -> None:
    see_package()
    use_threads(1)
    problem = os.environ.get("SOAM_BRIDGE_PROBLEM") or preload()
    if os.environ.get("SOAM_BRIDGE_PREPARED"):
        log_start(problem)
    if problem and not os.environ.get("SOAM_BRIDGE_ANSWER_FAILURES"):
        sys.exit(problem)
    problems.extend(filter(None, [problem]))
    Runner().run()
