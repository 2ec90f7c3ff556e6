"""A made-up job with two faults to find. See docs/guides/watch-a-job.md."""

import os
import random
import time
from concurrent.futures import wait

from soam_bridge import Executor

SICK_HOST = "local-03"
STUCK_TRADE = 0


def load_curves() -> None:
    if os.environ["SOAM_BRIDGE_HOST"] == SICK_HOST:
        raise FileNotFoundError("/mnt/market/curves.csv")


def price(trade: int) -> None:
    load_curves()
    while trade == STUCK_TRADE:
        print(f"trade {trade}: the solver has not converged, and the error is {random.random():.3f}")
        time.sleep(1)
    time.sleep(random.uniform(0.6, 0.9))


def simulate(scenario: int) -> None:
    load_curves()
    time.sleep(random.uniform(1.2, 1.8))


with Executor(output=False) as grid:
    futures = []
    for number in range(1500):
        futures.append(grid.submit(price, number))
        if number % 3 == 0:
            futures.append(grid.submit(simulate, number))
    wait(futures)

errors = [error for future in futures if (error := future.exception())]
print(f"{len(futures) - len(errors)} succeeded", *errors, sep="\n")
