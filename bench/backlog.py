"""Submits sleeping tasks, says so, and checks their answers: backlog.py ADDRESS SECONDS COUNT."""

import sys
import time

from scaler import Client


def nap(number: int, seconds: float) -> int:
    time.sleep(seconds)
    return number


def main() -> None:
    address = sys.argv[1]
    seconds = float(sys.argv[2])
    count = int(sys.argv[3])
    with Client(address) as client:
        # All at once: a client that tops a backlog up cannot keep pace with 32 slots on a small machine.
        futures = [client.submit(nap, number, seconds) for number in range(count)]
        print("submitted", flush=True)
        if any(future.result() != number for number, future in enumerate(futures)):
            sys.exit("A task gave the wrong answer.")


if __name__ == "__main__":
    main()
