"""Keeps a child interpreter for a Python service, and passes each request to it.

Tasks cannot run in the service's own process, which could not be replaced after a module is edited or its
memory fills, and could not kill what a task had started before it crashed. soam_bridge_answers.py is the
child's half.
"""

import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
import traceback
from typing import Any, Dict, List, NamedTuple, NoReturn, Optional, Sequence, Tuple

# A frame is this head and then its content. The head has the content's length and a sum of these flags.
HEAD = struct.Struct("<QB")
# To the child: the content is a pickled call and not an envelope. The child was started for this request.
PICKLED_CALL, RESENT = 1, 2
# From the child: the content is an error's text. It ran nothing, as its modules are old. It must be replaced.
RAISED, OUTDATED, SPENT = 1, 2, 4

_POLL_SECONDS = 0.2
_USUAL_PATH = "/usr/local/bin:/usr/bin:/bin"
# A Python that was started by a bare name, with no PATH, does not know its own.
_PYTHON = sys.executable or os.readlink("/proc/self/exe")

_CHILD = """import json, os, sys
requests = open(descriptor, "rb")
os.set_inheritable(descriptor, False)
sys.path[:], sources, inherited = json.loads(requests.readline().decode())
for name, source in sources:
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, name + ".py", "exec"), vars(module))
import soam_bridge_answers
soam_bridge_answers.serve(requests, open(os.dup(descriptor), "wb"), inherited)"""

# Its input ends when the service does, however that dies. src/host/process-tree.ts does the same for Node.
_GUARD = """read -r _
for round in 1 2; do
  for file in $(grep -lsaE "(SOAM_BRIDGE_TREE=|^Max file locks +)$1" /proc/[0-9]*/environ /proc/[0-9]*/limits)
  do file=${file#/proc/}; kill -s KILL "${file%/*}"; done
done"""


class Reply(NamedTuple):
    flags: int
    content: bytes


class InterpreterDied(Exception):
    """Its text is what the Node runner would say. `status` is as waitpid gives it."""

    def __init__(self, status: int) -> None:
        if os.WIFSIGNALED(status):
            names = {each.value: each.name for each in signal.Signals}
            how = f"was killed by {names.get(os.WTERMSIG(status), os.WTERMSIG(status))}"
        else:
            how = f"exited with status {os.WEXITSTATUS(status)}"
        super().__init__(f"On {os.environ['SOAM_BRIDGE_HOST']}, {_PYTHON} {how}.")
        self.status = status


class _Child:
    """One child process. With `inherited` it is a fork of the service, and otherwise a new Python."""

    def __init__(self, sources: Sequence[Tuple[str, str]], inherited: Optional[Dict[str, Any]]) -> None:
        mark = str(10**17 + int.from_bytes(os.urandom(7), "little"))
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "soam-bridge-guard", mark],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": _USUAL_PATH},
            start_new_session=True,
        )
        self._socket, theirs = socket.socketpair()
        self._status: Optional[int] = None
        # Or both processes would write what is buffered.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self._pid = os.fork()
        if self._pid == 0:
            self._become_child(theirs, mark, inherited is not None)
        theirs.close()
        self._socket.settimeout(_POLL_SECONDS)
        self._send(json.dumps([list(map(str, sys.path)), sources, inherited]).encode() + b"\n")
        self.greeting = self._receive()

    def _become_child(self, channel: socket.socket, mark: str, inherits: bool) -> NoReturn:
        try:
            self._socket.close()
            if self._guard.stdin:
                self._guard.stdin.close()
            os.environ["SOAM_BRIDGE_TREE"] = mark
            # A site's own service has no launcher to do this.
            os.environ["PATH"] = os.environ.get("PATH") or _USUAL_PATH
            channel.setblocking(True)
            descriptor = channel.detach()
            source = f"descriptor = {descriptor}\n{_CHILD}"
            if inherits:
                exec(source, {})
            else:
                os.set_inheritable(descriptor, True)
                os.execv(_PYTHON, [_PYTHON, "-u", "-c", source])
        except BaseException:
            traceback.print_exc()
        finally:
            # It must never return into the service.
            os._exit(1)

    def has_ended(self) -> bool:
        if self._status is None:
            try:
                pid, status = os.waitpid(self._pid, os.WNOHANG)
                self._status = status if pid else None
            except ChildProcessError:
                # Something else in the service has collected its status.
                self._status = signal.SIGKILL
        return self._status is not None

    def ask(self, flags: int, content: bytes) -> Reply:
        self._send(HEAD.pack(len(content), flags))
        self._send(content)
        return self._receive()

    def stop(self) -> None:
        """Also kills all that it started."""
        if not self.has_ended():
            os.kill(self._pid, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self._pid, 0)
            self._status = signal.SIGKILL
        self._socket.close()
        if self._guard.returncode is None:
            self._guard.communicate(b"\n")

    def _send(self, content: bytes) -> None:
        rest = memoryview(content)
        while rest:
            try:
                rest = rest[self._socket.send(rest) :]
            except OSError as error:
                self._check(is_closed=not isinstance(error, socket.timeout))

    def _receive(self) -> Reply:
        length, flags = HEAD.unpack(self._read(HEAD.size))
        return Reply(flags, self._read(length))

    def _read(self, length: int) -> bytes:
        parts: List[bytes] = []
        while length:
            try:
                parts.append(self._socket.recv(min(length, 2**18)))
            except OSError as error:
                self._check(is_closed=not isinstance(error, socket.timeout))
                continue
            length -= len(parts[-1])
            if not parts[-1]:
                self._check(is_closed=True)
        return b"".join(parts)

    def _check(self, is_closed: bool) -> None:
        """Raises if it has died. Its socket need not close then, since a child of its own may hold that."""
        deadline = time.monotonic() + (1 if is_closed else 0)
        while not self.has_ended() and time.monotonic() < deadline:
            time.sleep(0.002)
        if is_closed or self.has_ended():
            self.stop()
            raise InterpreterDied(self._status or 0)


class Interpreter:
    """A service's interpreter, which is replaced whenever it has to be.

    A site's own service gives the `sources` of our modules, since its host has no files of ours. Its child is
    a fork, so that tasks find all that the service has set up.
    """

    def __init__(self, sources: Sequence[Tuple[str, str]] = ()) -> None:
        os.environ.setdefault("SOAM_BRIDGE_HOST", socket.gethostname())
        os.environ.setdefault("SOAM_BRIDGE_INSTANCE", str(os.getpid()))
        self._sources = sources
        self._modules = None
        if sources:
            from soam_bridge_inherited import InheritedModules

            self._modules = InheritedModules()
        self._child: Optional[_Child] = None

    def start(self) -> Optional[str]:
        """Returns why it cannot run tasks, if it cannot."""
        return self._running().greeting.content.decode() or None

    def ask(self, request: bytes, flags: int = 0) -> bytes:
        reply = self._running().ask(flags, request)
        if reply.flags & OUTDATED:
            self.stop()
            reply = self._running().ask(flags | RESENT, request)
        if reply.flags & SPENT:
            self.stop()
        if reply.flags & RAISED:
            raise RuntimeError(reply.content.decode())
        return reply.content

    def ask_or_exit(self, request: bytes) -> bytes:
        """Ends as its child did, so that the grid retries the task. A ScalerService would catch an error."""
        try:
            return self.ask(request)
        except InterpreterDied as death:
            os.write(2, f"soam-bridge: {death}\n".encode())
            if os.WIFSIGNALED(death.status):
                # Python lets only its main thread reset a signal, and the service may handle this one.
                os.execv(
                    "/bin/sh", ["sh", "-c", f"ulimit -c 0; kill -{os.WTERMSIG(death.status)} $$; exit 1"]
                )
            os._exit(os.WEXITSTATUS(death.status))

    def stop(self) -> None:
        if self._child:
            self._child.stop()
        self._child = None

    def _running(self) -> _Child:
        if self._child is None or self._child.has_ended():
            self.stop()
            self._child = _Child(self._sources, self._inherited())
        return self._child

    def _inherited(self) -> Optional[Dict[str, Any]]:
        if self._modules is None:
            return None
        return {"outdatedFile": self._modules.outdated_file(), "signatures": self._modules.signatures}
