"""The runner for hosts with no Node. It is also a PickleRunner, for Scaler's own worker up to 2.9."""

import json
import os
import sys
from typing import Any, Optional

import soamapi
from soam_bridge_interpreter import PICKLED_CALL, Interpreter, InterpreterDied
from soam_bridge_messages import BytesMessage
from soam_bridge_start import log_start

_PICKLE = b"\x80"
# How src/protocol/pickles.ts starts. The refusal of that pickle tells the bridge that it can send envelopes.
_BRIDGES_PICKLE = b"\x80\x03X\x0b\0\0\0soam-bridge"
# What starts the record of src/protocol/death.ts.
_DEATH_MARK = "soam-bridge-death/1"

with open(os.path.join(os.path.dirname(__file__), "soam_bridge_guard.sh")) as _script:
    _interpreter = Interpreter(_script.read())


class Runner(soamapi.ServiceContainer):
    """The service, which passes each task to its interpreter."""

    def on_invoke(self, task_context: Any) -> None:
        request = BytesMessage()
        task_context.populate_task_input(request)
        is_call = request.payload.startswith(_PICKLE) and not request.payload.startswith(_BRIDGES_PICKLE)
        try:
            reply = _interpreter.ask(request.payload, PICKLED_CALL if is_call else 0)
        except InterpreterDied as death:
            # Scaler's own worker would show the record to its user.
            if not is_call:
                death.args = (f"{_DEATH_MARK}{json.dumps(death.record)} {death}",)
            raise
        task_context.set_task_output(BytesMessage(reply))

    def on_destroy_service(self) -> None:
        _interpreter.stop()


def main() -> None:
    problem: Optional[str]
    try:
        problem = _interpreter.start()
    except InterpreterDied as death:
        sys.exit(_log(str(death)))
    _log(problem)
    if problem and not os.environ.get("SOAM_BRIDGE_ANSWER_FAILURES"):
        sys.exit(problem)
    Runner().run()


def _log(problem: Optional[str]) -> Optional[str]:
    if os.environ.get("SOAM_BRIDGE_PREPARED"):
        log_start(problem)
    return problem
