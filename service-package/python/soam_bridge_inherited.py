"""Tells whether the modules that a site's service has loaded, and its interpreters inherit, are current.

No code of ours runs in such a service before its first task, so nothing saw it load them. A file that has
changed since the process started is therefore a suspect: it may have changed after it was loaded. A suspect
is cleared only by notes that an earlier start left on this host, which show that the service writes it.
"""

import contextlib
import hashlib
import json
import os
import stat
import sys
import time
from typing import Dict, List, NamedTuple, Optional, Set, Tuple

from soam_bridge_modules import Signature, module_files, remove_stale_bytecode, signature_of

_NOTES_VERSION = 1
# A module that gets new content during this many starts in a row is the service's own work.
_STARTS_OF_GENERATED = 3
_CLOCK_BOOTTIME = 7


class _Note(NamedTuple):
    """What the starts of a service have seen of one suspect."""

    digest: str
    # When it was first seen with that content.
    seen_at: float
    # How many starts in a row gave it new content, and when the last of them was counted.
    starts: int
    counted_at: float


class InheritedModules:
    """Watches the files of a site's service's modules. It lives in the service's own process."""

    def __init__(self) -> None:
        # Of each file, when it last had the content that was loaded.
        self.signatures: Dict[str, Signature] = {}
        self._started_at = _start_time("/proc/self")
        # Symphony's API is taken to start a thread to begin serving.
        self._serving_at = max(
            _start_time(f"/proc/self/task/{each}") for each in os.listdir("/proc/self/task")
        )
        self._notes_file = _notes_file()
        self._notes: Dict[str, _Note] = {}
        # By path, for suspects that are cleared. None stands for any content.
        self._cleared: Dict[str, Optional[str]] = {}
        self._outdated: Optional[str] = None

    def outdated_file(self) -> Optional[str]:
        """The file of a module that the service may have in an older form, if there is one."""
        if self._outdated is None:
            known = [path for path in self.signatures if not self._is_unchanged(path)]
            self._outdated = next(iter(known + self._check_new_modules()), None)
        return self._outdated

    def _is_unchanged(self, path: str) -> bool:
        signature = signature_of(path)
        if signature == self.signatures[path]:
            return True
        self.signatures[path] = signature
        # Each other instance writes the service's own modules again as it starts.
        if path in self._cleared and self._cleared[path] in (None, _digest_of(path)):
            return True
        remove_stale_bytecode(path)
        return False

    def _check_new_modules(self) -> List[str]:
        """Returns the files of those that may be outdated."""
        files = dict(module_files())
        new = {name: path for name, path in files.items() if path not in self.signatures}
        if not new:
            return []
        self.signatures.update((path, signature_of(path)) for path in new.values())
        outdated = [path for path in new.values() if remove_stale_bytecode(path)]
        earlier_names, earlier_notes = _read_notes(self._notes_file)
        # For a module that has a new name at each start.
        unnamed = max(earlier_notes.values(), key=lambda note: note.starts, default=None)
        folders: Dict[str, float] = {}
        for name, path in new.items():
            changed_at = _change_time(path, folders)
            if changed_at < self._started_at:
                continue
            earlier = earlier_notes.get(name)
            if unnamed and name not in earlier_names:
                earlier = unnamed._replace(digest="")
            note = self._notes[name] = self._next_note(earlier, _digest_of(path), changed_at)
            if note.seen_at < self._started_at:
                self._cleared[path] = note.digest
            elif note.starts >= _STARTS_OF_GENERATED:
                self._cleared[path] = None
            else:
                outdated.append(path)
        _write_notes(self._notes_file, list(files), self._notes)
        return outdated

    def _next_note(self, earlier: Optional[_Note], digest: str, changed_at: float) -> _Note:
        now = time.time()
        if earlier is None:
            return _Note(digest, now, 1, now)
        if earlier.digest == digest:
            return earlier._replace(starts=1) if earlier.seen_at < self._started_at else earlier
        # Instances that start together count as one start, since one edit can catch them all.
        if earlier.counted_at < self._started_at and changed_at <= self._serving_at:
            return _Note(digest, now, earlier.starts + 1, now)
        return earlier._replace(digest=digest, seen_at=now)


def _start_time(folder: str) -> float:
    """The end of the clock tick in which a process or a thread started. Python imports nothing that soon."""
    try:
        with open(f"{folder}/stat", "rb") as file:
            ticks = int(file.read().rpartition(b")")[2].split()[19]) + 1
    except OSError:
        # The thread has ended.
        return 0
    return time.time() - time.clock_gettime(_CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def _change_time(path: str, folders: Dict[str, float]) -> float:
    """The latest time at which the path can have come to give other content. `folders` is a cache."""
    try:
        times = [_latest_ctime(os.stat(path)), _latest_ctime(os.lstat(path))]
        return max(*times, _swap_time(os.path.dirname(path), folders))
    except OSError:
        # It has gone, so there is no newer content.
        return 0


def _swap_time(folder: str, known: Dict[str, float]) -> float:
    """When a link on the way to this folder was last made, or a folder on the way was renamed."""
    parent = os.path.dirname(folder)
    if folder not in known and parent != folder:
        found = os.lstat(folder)
        if stat.S_ISLNK(found.st_mode):
            own = max(_latest_ctime(found), _swap_time(os.path.realpath(folder), known))
        else:
            # A new entry in a folder sets both times, and a rename of the folder only one.
            own = _latest_ctime(found) if found.st_ctime_ns != found.st_mtime_ns else 0
        known[folder] = max(own, _swap_time(parent, known))
    return known.get(folder, 0)


def _latest_ctime(found: os.stat_result) -> float:
    """Some file systems keep only whole seconds."""
    return found.st_ctime + (0 if found.st_ctime_ns % 10**9 else 1)


def _digest_of(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.sha256(file.read()).hexdigest()
    except OSError:
        return "unreadable"


def _notes_file() -> str:
    script = os.path.abspath(getattr(sys.modules["__main__"], "__file__", ""))
    service = hashlib.sha256(os.fsencode(f"{os.getuid()} {sys.executable} {script}")).hexdigest()[:16]
    return os.path.join(os.environ.get("TMPDIR") or "/tmp", f"soam-bridge-modules-{service}.json")


def _read_notes(path: str) -> Tuple[Set[str], Dict[str, _Note]]:
    """The names of all the modules of the last start, and its notes by name."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        # The folder is shared with other users.
        if os.lstat(path).st_uid == os.getuid():
            with open(path) as file:
                found = json.load(file)
            if found["version"] == _NOTES_VERSION:
                return set(found["names"]), {name: _Note(*note) for name, note in found["notes"].items()}
    return set(), {}


def _write_notes(path: str, names: List[str], notes: Dict[str, _Note]) -> None:
    """A start with no suspect removes them, since it shows that the service writes no module."""
    with contextlib.suppress(OSError):
        if not notes:
            os.remove(path)
            return
        draft = f"{path}.{os.urandom(4).hex()}"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            json.dump({"version": _NOTES_VERSION, "names": names, "notes": notes}, file)
        os.replace(draft, path)
