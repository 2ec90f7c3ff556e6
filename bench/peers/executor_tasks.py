"""What the workers of executor_client.py run. Whichever of these a worker runs first, it imports pandas."""

import functools
import os
import time

import pandas


def echo(number: int) -> int:
    return number


def worker_id(_: int) -> int:
    # Long enough that one worker cannot take all of these tasks.
    time.sleep(0.05)
    return os.getpid()


def read_cell(frame: pandas.DataFrame, row: int) -> float:
    return float(frame.iat[row, row % frame.shape[1]])


@functools.lru_cache(maxsize=1)
def _load(path: str) -> pandas.DataFrame:
    return pandas.read_pickle(path)


def read_cell_of_file(path: str, row: int) -> float:
    return read_cell(_load(path), row)
