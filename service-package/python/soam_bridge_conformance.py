"""The Python services of `doctor --conformance`. Each sends back what it gets, as $CHECK_REPLY says."""

import os
from typing import Any

import soamapi
from soam_bridge_messages import BytesMessage


class Echo(soamapi.ServiceContainer):
    """A service that answers each task with its input."""

    def on_invoke(self, task_context: Any) -> None:
        kind = os.environ["CHECK_REPLY"]
        message = soamapi.DefaultTextMessage() if kind == "text" else BytesMessage()
        if kind != "ping":
            task_context.populate_task_input(message)
        task_context.set_task_output(message)


def main() -> None:
    Echo().run()
