"""Keeps a backlog of sleeping tasks on a scheduler: backlog.py ADDRESS SECONDS. It runs until it is ended."""

import itertools
import sys
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait

from scaler import Client

BACKLOG = 400


def nap(number: int, seconds: float) -> int:
    time.sleep(seconds)
    return number


def main() -> None:
    address, seconds = sys.argv[1], float(sys.argv[2])
    numbers = itertools.count()
    waiting: dict[Future[int], int] = {}
    with Client(address) as client:
        while True:
            for number in itertools.islice(numbers, BACKLOG - len(waiting)):
                waiting[client.submit(nap, number, seconds)] = number
            for future in wait(waiting, return_when=FIRST_COMPLETED).done:
                if future.result() != waiting.pop(future):
                    sys.exit("A task gave the wrong answer.")
            # So that one look at the futures serves many results.
            time.sleep(0.05)


if __name__ == "__main__":
    main()
