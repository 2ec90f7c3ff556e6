"""Keeps a child interpreter for a Python service, and passes each request to it.

Tasks cannot run in the service's own process, which could not be replaced after a module is edited or its
memory fills, and could not kill what a task had started before it crashed. soam_bridge_answers.py is the
child's half.
"""

import contextlib
import json
import mmap
import os
import signal
import socket
import struct
import subprocess
import sys
import time
import traceback
from typing import Any, Dict, List, NamedTuple, NoReturn, Optional, Sequence, Tuple, Union

from soam_bridge_envelope import header_of, seal, with_header
from soam_bridge_log import OutputPipes, TaskOutput, open_standard_descriptors

# A frame is this head and then its content. The head has the content's length and a sum of these flags.
HEAD = struct.Struct("<QB")
# To the child: the content is a pickled call, and not an envelope.
PICKLED_CALL = 1
# To the child: it was started for this request.
RESENT = 2
# To the child: it is to keep the envelope's inputs, and run nothing.
KEEP_INPUTS = 4
# From the child: the content is an error's text.
RAISED = 1
# From the child: it ran nothing, as its modules are old. The content is the version of any shipped code.
OUTDATED = 2
# From the child: it must be replaced.
SPENT = 4
# From the child: it ran nothing. The content is its version of shipped code, a slash, and the request's.
OTHER_CODE = 8
# From the child: the task did not succeed.
FAILED = 16
# From the child: the content is the name of the task's function, in case it dies. The reply is still to come.
LABEL = 32

_LARGE_REQUEST_BYTES = 16 * 2**20
# A site's service holds a request as the API's message, as an array, and as the argument of our function.
_COPIES_OF_REQUEST = 3
# Of the children for other versions of shipped code.
_MAX_SPARES = 3
_SPARE_SECONDS = 30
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


class Reply(NamedTuple):
    """A frame from the child."""

    flags: int
    content: bytes


class InterpreterDied(Exception):
    """The child has ended. `status` is as waitpid gives it. The text is what the Node runner would say."""

    def __init__(self, status: int) -> None:
        host = os.environ["SOAM_BRIDGE_HOST"]
        # The DeathRecord of src/protocol/death.ts.
        self.record: Dict[str, Any] = {"host": host, "status": None, "signal": None}
        if os.WIFSIGNALED(status):
            names = {each.value: each.name for each in signal.Signals}
            self.record["signal"] = names.get(os.WTERMSIG(status), str(os.WTERMSIG(status)))
            how = f"was killed by {self.record['signal']}"
        else:
            self.record["status"] = os.WEXITSTATUS(status)
            how = f"exited with status {self.record['status']}"
        self._words = f"{_PYTHON} {how}."
        super().__init__(f"On {host}, {self._words}")
        self.status = status
        self.label: Optional[str] = None

    def reply_to(self, envelope: bytes, run_ms: float, output: TaskOutput) -> Optional[bytes]:
        """The death as a result, if the envelope asks for that. Of a batch, the call is not known."""
        try:
            request = header_of(envelope)
        except Exception:
            return None
        if not request.get("reportsDeath") or len(request.get("calls") or ()) != 1:
            return None
        said = output.last_words()
        result = {
            "ok": False,
            "fault": {
                "code": "CALL_FAILED",
                "message": self._words + (said and f" Its last output:\n{said}"),
            },
            "death": {"status": self.record["status"], "signal": self.record["signal"]},
            "mayBeHost": True,
        }
        origin = {"host": self.record["host"], "instance": os.environ["SOAM_BRIDGE_INSTANCE"]}
        known = {"runMs": run_ms, "label": self.label, "tail": output.tail(True, run_ms)}
        return seal({"status": "ran", "results": [result], **origin, **known}, [b""])


class _Child:
    """One child process. With `inherited` it is a fork of the service, and otherwise a new Python."""

    def __init__(
        self,
        guard_script: str,
        sources: Sequence[Tuple[str, str]],
        inherited: Optional[Dict[str, Any]],
        unwanted: Optional[mmap.mmap],
        version: str,
    ) -> None:
        mark = str(10**17 + int.from_bytes(os.urandom(7), "little"))
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", guard_script, "soam-bridge-guard", mark],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            start_new_session=True,
        )
        self._socket, theirs = socket.socketpair()
        self._pipes = OutputPipes()
        self._status: Optional[int] = None
        # Flush first, or both processes would write what is buffered.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self._pid = os.fork()
        if self._pid == 0:
            if version:
                os.environ["SOAM_BRIDGE_CODE"] = version
            self._become_child(theirs, mark, inherited is not None, unwanted)
        theirs.close()
        self._pipes.read_in_parent()
        self._socket.settimeout(_POLL_SECONDS)
        self._send(json.dumps([list(map(str, sys.path)), sources, inherited]).encode() + b"\n")
        self.greeting = self._receive()
        # The service may now exit, if a preload has failed.
        self._pipes.drain()

    def _become_child(
        self, channel: socket.socket, mark: str, inherits: bool, unwanted: Optional[mmap.mmap]
    ) -> NoReturn:
        try:
            self._pipes.use_in_child()
            if unwanted:
                unwanted.close()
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

    def ask(self, flags: int, content: Union[bytes, mmap.mmap], output: Optional[TaskOutput] = None) -> Reply:
        label = None
        self._pipes.hand_to(output)
        try:
            self._send(HEAD.pack(len(content), flags))
            self._send(content)
            reply = self._receive()
            while reply.flags & LABEL:
                label = reply.content.decode()
                reply = self._receive()
            return reply
        except InterpreterDied as death:
            death.label = label
            raise
        finally:
            self._pipes.hand_to(None)

    def stop(self) -> None:
        """Also kills all that it started."""
        if not self.has_ended():
            os.kill(self._pid, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self._pid, 0)
            self._status = signal.SIGKILL
        self._socket.close()
        if self._guard.returncode is None:
            self._guard.communicate(b"end\n")
        self._pipes.drain()

    def _send(self, content: Union[bytes, mmap.mmap]) -> None:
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

    `guard_script` is the text of soam_bridge_guard.sh.

    A site's own service gives the `sources` of our modules, since its host has no files of ours. Its child is
    a fork, so that tasks find all that the service has set up.
    """

    def __init__(self, guard_script: str, sources: Sequence[Tuple[str, str]] = ()) -> None:
        os.environ.setdefault("SOAM_BRIDGE_HOST", socket.gethostname())
        os.environ.setdefault("SOAM_BRIDGE_INSTANCE", str(os.getpid()))
        open_standard_descriptors()
        self._guard_script = guard_script
        self._sources = sources
        self._modules = None
        if sources:
            from soam_bridge_inherited import InheritedModules

            self._modules = InheritedModules()
        self._child: Optional[_Child] = None
        # How long the latest request has waited for children to start.
        self._start_up_ms = 0.0
        # By their version of shipped code, each with when it was last used. The longest idle comes first.
        self._spares: Dict[str, Tuple[_Child, float]] = {}
        # The large request during which the child was forked. It is a mapping, which the next fork can drop.
        self._saved_request: Optional[mmap.mmap] = None

    def start(self) -> Optional[str]:
        """Returns why it cannot run tasks, if it cannot."""
        return self._running(b"").greeting.content.decode() or None

    def ask(self, request: bytes, flags: int = 0) -> bytes:
        started = time.perf_counter()
        output = TaskOutput(request)
        self._start_up_ms = 0
        try:
            reply = self._ask(request, flags, output)
        except InterpreterDied as death:
            result = death.reply_to(request, (time.perf_counter() - started) * 1000, output)
            if result is None:
                output.log(2, f"soam-bridge: {death}\n".encode())
                raise
            return result
        tail = output.tail(bool(reply.flags & FAILED), (time.perf_counter() - started) * 1000)
        if flags & PICKLED_CALL or not (tail or self._start_up_ms):
            return reply.content
        header = header_of(reply.content)
        for name in ("runMs", "startUpMs"):
            header[name] = header.get(name, 0) + self._start_up_ms
        return with_header(reply.content, {**header, "tail": tail})

    def _ask(self, request: bytes, flags: int, output: TaskOutput) -> Reply:
        if self._saved_request and len(request) < _LARGE_REQUEST_BYTES:
            self._fork_again(self._saved_request)
        reply = self._running(request).ask(flags, request, output)
        if reply.flags & OTHER_CODE:
            own, wanted = reply.content.decode().split("/", 1)
            self._switch(own, wanted)
            reply = self._running(request, wanted).ask(flags, request, output)
        if reply.flags & OUTDATED:
            self._stop_child()
            reply = self._running(request, reply.content.decode()).ask(flags | RESENT, request, output)
        if reply.flags & SPENT:
            self._stop_child()
        for version, (_, used_at) in list(self._spares.items()):
            if len(self._spares) > _MAX_SPARES or time.monotonic() - used_at > _SPARE_SECONDS:
                self._spares.pop(version)[0].stop()
        if reply.flags & RAISED:
            raise RuntimeError(reply.content.decode())
        return reply

    def ask_or_exit(self, request: bytes) -> bytes:
        """Ends as its child did, so that the grid retries the task. A ScalerService would catch an error."""
        try:
            return self.ask(request)
        except InterpreterDied as death:
            if os.WIFSIGNALED(death.status):
                # Python lets only its main thread reset a signal, and the service may handle this one.
                os.execv(
                    "/bin/sh", ["sh", "-c", f"ulimit -c 0; kill -{os.WTERMSIG(death.status)} $$; exit 1"]
                )
            os._exit(os.WEXITSTATUS(death.status))

    def stop(self) -> None:
        self._stop_child()
        while self._spares:
            self._spares.popitem()[1][0].stop()

    def _stop_child(self) -> None:
        if self._child:
            self._child.stop()
        self._child = None

    def _switch(self, own: str, wanted: str) -> None:
        # A child that replaced a dead one may have taken a version that a spare has too.
        if own in self._spares:
            self._spares.pop(own)[0].stop()
        if self._child:
            self._spares[own] = self._child, time.monotonic()
        self._child = self._spares.pop(wanted)[0] if wanted in self._spares else None

    def _running(self, request: bytes, version: str = "") -> _Child:
        """A child that is started here is for this version of shipped code, or with none for any."""
        if self._child and not self._child.has_ended():
            return self._child
        started = time.perf_counter()
        self._stop_child()
        inherited = None
        is_large = len(request) >= _LARGE_REQUEST_BYTES
        if self._modules:
            inherited = {
                "outdatedFile": self._modules.outdated_file(),
                "signatures": self._modules.signatures,
                "requestBytes": _COPIES_OF_REQUEST * len(request) if is_large else 0,
            }
        self._child = _Child(self._guard_script, self._sources, inherited, self._saved_request, version)
        if inherited and is_large:
            self._saved_request = mmap.mmap(-1, len(request))
            self._saved_request.write(request)
        self._start_up_ms += (time.perf_counter() - started) * 1000
        return self._child

    def _fork_again(self, saved_request: mmap.mmap) -> None:
        """A fork that was made during a large request can never free the service's copies of that.

        So it is replaced during a small one. The new child gets the inputs, which need not travel again.
        """
        self._stop_child()
        child = self._running(b"")
        self._saved_request = None
        child.ask(KEEP_INPUTS, saved_request)
