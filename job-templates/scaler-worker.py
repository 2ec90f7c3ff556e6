"""Scaler's worker manager, with workers that can be drained. Run it with `python -c` and the usual arguments.

Scaler cannot keep tasks from a worker, and one that is told to stop drops the task that it is running. So
each of these waits for a note in Scaler's storage. After that it starts no task, and leaves when given one.
"""

# ruff: noqa: E402
import sys

# `python -c` would import from the job's folder, which Scaler's own program does not.
sys.path[:] = filter(None, sys.path)

import asyncio
import hashlib
import os
import signal
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle
from scaler.entry_points.worker_manager import main
from scaler.worker.worker import Worker


def heed_note() -> None:
    from scaler.utility.identifiers import ObjectID
    from scaler.worker.agent.processor_manager import VanillaProcessorManager as Manager

    initialize = Manager.initialize
    start_task = Manager.on_task
    told = []

    async def initialize_and_wait(self: Any) -> None:
        await initialize(self)
        # As in src/scaler/notes.ts. Storage answers once the object exists.
        note = ObjectID(hashlib.sha256(b"soam-bridge note 1 leave " + bytes(self._identity)).digest())
        await self._connector_storage.get_object(note)
        told.append(True)
        await self._connector_storage.delete_object(note)

    async def start_task_or_leave(self: Any, task: Any) -> Any:
        # A suspended task has started, and may be waiting for this one.
        if told and not self._suspended_holders_by_task_id:
            # The last result has been sent, and the scheduler gives the tasks that are left to others.
            os.kill(os.getpid(), signal.SIGTERM)
            await asyncio.Event().wait()
        return await start_task(self, task)

    Manager.initialize = initialize_and_wait
    Manager.on_task = start_task_or_leave


class HeedNote:
    """Each worker is a new Python, with none of this file. Unpickling this calls heed_note there."""

    def __reduce__(self) -> Any:
        return heed_note, ()


def start_heeding(worker: Any, start: Any = Worker.start) -> None:
    worker.heed_note = HeedNote()
    start(worker)


# Only cloudpickle sends a function's code, and not just its name.
ForkingPickler.register(HeedNote, lambda hook: (cloudpickle.loads, (cloudpickle.dumps(hook),)))
Worker.start = start_heeding
sys.argv[0] = "scaler_worker_manager"
sys.exit(main())
