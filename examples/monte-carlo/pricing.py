"""Prices European options by Monte Carlo on a Scaler cluster, and checks them against Black-Scholes.

It is an ordinary Scaler program. Run it with either of:

    soam-bridge up MonteCarlo --local -- python pricing.py
    python pricing.py tcp://127.0.0.1:2345
"""

import math
import os
import random
import signal
import socket
import statistics
import sys
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from scaler import Client

RATE = 0.03
BATCHES = 12
PATHS_IN_BATCH = 60_000
TOLERATED_STANDARD_ERRORS = 4.0


@dataclass(frozen=True)
class Option:
    kind: str
    spot: float
    strike: float
    years: float
    volatility: float

    def __str__(self) -> str:
        terms = f"S={self.spot:<4g} K={self.strike:<4g} T={self.years:<4g}"
        return f"{self.kind:4} {terms} vol={self.volatility:.0%}"


@dataclass(frozen=True)
class Batch:
    mean: float
    variance: float
    host: str
    instance: str


# Made up for the demo.
PORTFOLIO = [
    Option("call", 100, 100, 1, 0.20),
    Option("put", 100, 100, 1, 0.20),
    Option("call", 100, 120, 2, 0.25),
    Option("put", 100, 85, 0.5, 0.35),
    Option("call", 42, 40, 0.25, 0.30),
    Option("put", 42, 50, 3, 0.15),
    Option("call", 250, 200, 1.5, 0.40),
    Option("put", 250, 275, 0.75, 0.22),
]


def closed_form(option: Option) -> float:
    spread = option.volatility * math.sqrt(option.years)
    strike_today = option.strike * math.exp(-RATE * option.years)
    upper = math.log(option.spot / strike_today) / spread + spread / 2
    sign = 1 if option.kind == "call" else -1
    chance = statistics.NormalDist().cdf
    return sign * (option.spot * chance(sign * upper) - strike_today * chance(sign * (upper - spread)))


def simulate(option: Option, seed: int) -> Batch:
    """Runs on a compute host."""
    normal = random.Random(seed).gauss
    spread = option.volatility * math.sqrt(option.years)
    strike_today = option.strike * math.exp(-RATE * option.years)
    sign = 1 if option.kind == "call" else -1
    payoffs = [
        max(0.0, sign * (option.spot * math.exp(normal(-spread * spread / 2, spread)) - strike_today))
        for _ in range(PATHS_IN_BATCH)
    ]
    mean = statistics.fmean(payoffs)
    return Batch(
        mean=mean,
        variance=statistics.fmean((payoff - mean) ** 2 for payoff in payoffs),
        host=os.environ.get("SOAM_BRIDGE_HOST", socket.gethostname()),
        instance=os.environ.get("SOAM_BRIDGE_INSTANCE", str(os.getpid())),
    )


def show_progress(done: int, total: int) -> None:
    filled = 40 * done // total
    line = f"[{'#' * filled}{'.' * (40 - filled)}] {done}/{total} tasks"
    if sys.stderr.isatty():
        print(f"\r{line}", end="\n" if done == total else "", file=sys.stderr, flush=True)
    elif done % BATCHES == 0:
        print(line, file=sys.stderr, flush=True)


def run_batches(client: Client) -> dict[Option, list[Batch]]:
    jobs = [option for option in PORTFOLIO for _ in range(BATCHES)]
    futures = {client.submit(simulate, option, seed): option for seed, option in enumerate(jobs)}
    batches: dict[Option, list[Batch]] = {option: [] for option in PORTFOLIO}
    # Not as_completed: in Scaler 2.9.0 that can raise KeyError for a task that has ended before it is called.
    for done, (future, option) in enumerate(futures.items(), start=1):
        batches[option].append(future.result(timeout=600))
        show_progress(done, len(jobs))
    return batches


def report_prices(batches: dict[Option, list[Batch]]) -> bool:
    """Returns whether every price agrees with its closed form."""
    print(f"\n{'Option':35}{'Monte Carlo':>12}{'Std error':>11}{'Closed form':>13}")
    agreed = True
    for option, parts in batches.items():
        price = statistics.fmean(part.mean for part in parts)
        error = math.sqrt(statistics.fmean(part.variance for part in parts) / (len(parts) * PATHS_IN_BATCH))
        agrees = abs(price - closed_form(option)) <= TOLERATED_STANDARD_ERRORS * error
        agreed = agreed and agrees
        verdict = "ok" if agrees else "WRONG"
        print(f"{option!s:35}{price:12.4f}{error:11.4f}{closed_form(option):13.4f}  {verdict}")
    return agreed


def report_hosts(batches: dict[Option, list[Batch]]) -> None:
    tasks: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for parts in batches.values():
        for part in parts:
            tasks[part.host][part.instance] += 1
    print(f"\n{'Host':20}{'Instance':>10}{'Tasks':>7}")
    for host, by_instance in sorted(tasks.items()):
        for instance, count in sorted(by_instance.items()):
            print(f"{host:20}{instance:>10}{count:7}")


def main(address: str) -> int:
    started = time.perf_counter()
    with Client(address=address) as client:
        batches = run_batches(client)
    seconds = time.perf_counter() - started
    agreed = report_prices(batches)
    report_hosts(batches)
    tasks = len(PORTFOLIO) * BATCHES
    print(f"\n{tasks * PATHS_IN_BATCH:,} paths in {tasks} tasks took {seconds:.1f} s.")
    return 0 if agreed else 1


if __name__ == "__main__":
    address = sys.argv[1] if len(sys.argv) == 2 else os.environ.get("SCALER_ADDRESS")
    if not address or len(sys.argv) > 2:
        sys.exit(__doc__)
    try:
        sys.exit(main(address))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
