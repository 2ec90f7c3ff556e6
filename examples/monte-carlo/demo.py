"""Deploys the runner, starts Scaler and the bridge, runs pricing.py, and stops them all again.

Run it with a Python that has opengris-scaler, in a shell where SOAM_HOME names a grid.
"""

import argparse
import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import IO

APPLICATION = "MonteCarlo"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PR_SET_PDEATHSIG = 1
LIBC = ctypes.CDLL(None)


def say(text: str) -> None:
    print(f"== {text}", file=sys.stderr, flush=True)


def on_stop_signal(number: int, _frame: object) -> None:
    # A second Ctrl-C must not cut the clean-up short.
    for each in STOP_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    raise SystemExit(128 + number)


@contextlib.contextmanager
def running(*command: str, log: IO[bytes] | None = None) -> Iterator["subprocess.Popen[bytes]"]:
    """Each program gets its own session, so that Ctrl-C reaches only this one, which stops them in order."""
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
        preexec_fn=lambda: LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGTERM),
    )
    try:
        yield process
    finally:
        try:
            process.terminate()
            process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            pass
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def scaler_server(name: str, port: int, *options: str) -> Iterator[None]:
    program = str(Path(sys.executable).with_name(name))
    with (
        tempfile.TemporaryFile() as log,
        running(program, f"tcp://127.0.0.1:{port}", *options, log=log) as server,
    ):
        deadline = time.monotonic() + 60
        while not is_listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                log.seek(0)
                sys.exit(f"{name} did not start. It said:\n{log.read().decode(errors='replace')}")
            time.sleep(0.05)
        yield


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soam-bridge", default="soam-bridge", help="the soam-bridge command")
    soam_bridge = parser.parse_args().soam_bridge
    for number in STOP_SIGNALS:
        signal.signal(number, on_stop_signal)

    say("Deploying the runner")
    with running(soam_bridge, "deploy", APPLICATION, "--python", sys.executable) as deploy:
        if deploy.wait() != 0:
            return 1

    say(f"Starting the storage server and scheduler of Scaler {version('opengris-scaler')}")
    storage, scheduler, monitor = free_ports(3)
    address = f"tcp://127.0.0.1:{scheduler}"
    monitor_flag = f"--monitor-address=tcp://127.0.0.1:{monitor}"
    links = [f"--object-storage-address=tcp://127.0.0.1:{storage}", monitor_flag]
    with (
        scaler_server("scaler_object_storage_server", storage),
        scaler_server("scaler_scheduler", scheduler, *links),
    ):
        say("Starting soam-bridge cluster, and pricing the portfolio")
        with (
            running(soam_bridge, "cluster", address, APPLICATION, monitor_flag, "--grace-period=5") as bridge,
            running(sys.executable, str(Path(__file__).with_name("pricing.py")), address) as pricing,
        ):
            # Were the bridge to fail, the client would wait for a worker that never comes.
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
            return 0 if pricing.poll() == 0 and bridge.poll() is None else 1


if __name__ == "__main__":
    sys.exit(main())
