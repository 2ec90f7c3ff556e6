"""The same work in each peer's own API. Each imports only its own library."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

import pandas
from executor_tasks import echo, read_cell, read_cell_of_file, worker_id

WORKERS = 4
LOOPBACK = "127.0.0.1"

Task = Callable[..., Any]


class Peer(ABC):
    """Runs tasks on four worker processes. What is written here suits any peer with ordinary futures."""

    @abstractmethod
    def __init__(self, stack: ExitStack) -> None:
        """Starts the peer, and leaves its shutdown on the stack."""

    @abstractmethod
    def submit(self, task: Task, *arguments: Any) -> Any: ...

    def call(self, task: Task, number: int) -> Any:
        return self.submit(task, number).result()

    def gather(self, task: Task, numbers: Iterable[int], *shared: Any) -> list[Any]:
        """Submits task(*shared, number) for every number, and then waits for them all."""
        futures = [self.submit(task, *shared, number) for number in numbers]
        return [future.result() for future in futures]

    def map(self, task: Task, numbers: Iterable[int]) -> Iterable[Any]:
        return self.gather(task, numbers)

    def read_shared(self, frame: pandas.DataFrame, rows: Sequence[int]) -> list[Any]:
        """With no way to share a value, a user would write a file that each worker loads once."""
        with tempfile.NamedTemporaryFile() as file:
            frame.to_pickle(file.name)
            return self.gather(read_cell_of_file, rows, file.name)


class SoamBridge(Peer):
    def __init__(self, stack: ExitStack) -> None:
        from soam_bridge import Executor

        self._grid = stack.enter_context(Executor("Bench", progress=False))

    def submit(self, task: Task, *arguments: Any) -> Any:
        return self._grid.submit(task, *arguments)

    def map(self, task: Task, numbers: Iterable[int]) -> Iterable[Any]:
        results: Iterable[Any] = self._grid.map(task, numbers)
        return results

    def read_shared(self, frame: pandas.DataFrame, rows: Sequence[int]) -> list[Any]:
        return self.gather(read_cell, rows, self._grid.share(frame))


class StandardLibrary(Peer):
    def __init__(self, stack: ExitStack) -> None:
        self._pool = stack.enter_context(ProcessPoolExecutor(WORKERS))

    def submit(self, task: Task, *arguments: Any) -> Any:
        return self._pool.submit(task, *arguments)

    def map(self, task: Task, numbers: Iterable[int]) -> Iterable[Any]:
        return self._pool.map(task, numbers, chunksize=1000)


class Ray(Peer):
    def __init__(self, stack: ExitStack) -> None:
        import ray

        ray.init("local", num_cpus=WORKERS, num_gpus=0, include_dashboard=False, _node_ip_address=LOOPBACK)
        stack.callback(ray.shutdown)
        self._ray = ray
        self._remote: dict[Task, Any] = {task: ray.remote(task) for task in (echo, worker_id, read_cell)}

    def submit(self, task: Task, *arguments: Any) -> Any:
        return self._remote[task].remote(*arguments)

    def call(self, task: Task, number: int) -> Any:
        return self._ray.get(self.submit(task, number))

    def gather(self, task: Task, numbers: Iterable[int], *shared: Any) -> list[Any]:
        return list(self._ray.get([self.submit(task, *shared, number) for number in numbers]))

    def read_shared(self, frame: pandas.DataFrame, rows: Sequence[int]) -> list[Any]:
        return self.gather(read_cell, rows, self._ray.put(frame))


class Parsl(Peer):
    def __init__(self, stack: ExitStack) -> None:
        import parsl

        # By default it starts no more workers than there are cores, and writes a debug log of every task.
        executor = parsl.HighThroughputExecutor(
            address=LOOPBACK, max_workers_per_node=WORKERS, cores_per_worker=1 / WORKERS
        )
        config = parsl.Config(
            [executor], run_dir=tempfile.mkdtemp(), initialize_logging=False, usage_tracking=0
        )
        stack.enter_context(parsl.load(config))
        self._apps: dict[Task, Any] = {
            task: parsl.python_app(task) for task in (echo, worker_id, read_cell_of_file)
        }

    def submit(self, task: Task, *arguments: Any) -> Any:
        return self._apps[task](*arguments)


class Dask(Peer):
    def __init__(self, stack: ExitStack) -> None:
        from distributed import Client, LocalCluster

        cluster = LocalCluster(n_workers=WORKERS, threads_per_worker=1, host=LOOPBACK, dashboard_address=None)
        self._client = stack.enter_context(Client(stack.enter_context(cluster)))

    def submit(self, task: Task, *arguments: Any) -> Any:
        return self._client.submit(task, *arguments, pure=False)

    def gather(self, task: Task, numbers: Iterable[int], *shared: Any) -> list[Any]:
        listed = list(numbers)
        repeated = [[value] * len(listed) for value in shared]
        return list(self._client.gather(self._client.map(task, *repeated, listed, pure=False)))

    def read_shared(self, frame: pandas.DataFrame, rows: Sequence[int]) -> list[Any]:
        return self.gather(read_cell, rows, self._client.scatter(frame, broadcast=True, hash=False))


PEERS: dict[str, Callable[[ExitStack], Peer]] = {
    "soam-bridge": SoamBridge,
    "ProcessPoolExecutor": StandardLibrary,
    "Ray": Ray,
    "Parsl": Parsl,
    "Dask": Dask,
}
