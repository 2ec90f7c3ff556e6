"""Makes a snapshot this interpreter's code, for the rest of its life."""

import errno
import importlib
import os
import sys
import time
from importlib.machinery import FrozenImporter, PathFinder
from typing import Any, Dict, List, Optional, Set

from soam_bridge_paths import is_within, use_paths_of
from soam_bridge_snapshots import Copy, local_path

# Python has loaded these before it looks beside a script, so nothing there takes their place.
_FIRST_MODULES = {
    "__main__",
    "abc",
    "codecs",
    "encodings",
    "genericpath",
    "io",
    "os",
    "posixpath",
    "site",
    "stat",
}
# Checking its files may take this share of an interpreter's time.
_CHECK_SHARE = 0.01


class _Withheld:
    """Fails the import of a module that the client did not ship. The host may have another version."""

    def __init__(self, root: str, reasons: Dict[str, str]) -> None:
        self._root = root
        self._reasons = {root + local_path(path): reason for path, reason in reasons.items()}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        folders = list(sys.path if path is None else path)
        for place, folder in enumerate(folders):
            module = f"{folder}/{name.rpartition('.')[2]}"
            if module in self._reasons and not PathFinder.find_spec(name, folders[:place]):
                raise ImportError(
                    f"{module[len(self._root) :]} was not shipped ({self._reasons[module]}). "
                    "To ship it, name its file with --ship or ship=.",
                    name=name,
                )


def _refuse_writes(root: str) -> None:
    """No mode stops root, whose task would write into the copy and lose its output unawares."""

    def on_event(event: str, args: Any) -> None:
        if event == "open":
            is_write = args[2] & (os.O_WRONLY | os.O_RDWR)
        else:
            is_write = event == "os.mkdir" and args[2] == -1 and not os.path.isdir(args[0])
        if not is_write or isinstance(args[0], int):
            return
        path = os.fsdecode(args[0])
        # The event does not say from which folder os.open takes a relative path.
        is_known = os.path.isabs(path) or args[1] is not None
        if is_known and is_within(os.path.abspath(path), root):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    if sys.version_info >= (3, 8):
        sys.addaudithook(on_event)


class Code:
    """A copy of a snapshot, as Python's imports see it."""

    def __init__(self, copy: Copy) -> None:
        self._copy = copy
        self._checked_until = 0.0
        index = copy.index
        # Where tasks start, if not where the interpreter did.
        self.folder = self._local(index["workIn"]) if index.get("workIn") else None
        beside = [self._local(index["beside"])] if index.get("beside") else []
        named = [self._local(path) for path in index["importFrom"]]
        self._folders = beside + named
        # A named folder may not be on the client's own path, so its logging.py must not hide Python's.
        library = os.path.dirname(os.__file__)
        standard = [each for each in sys.path if each in (library, os.path.join(library, "lib-dynload"))]
        self._path = beside + (standard + named if named else [])

    def shadows(self) -> Set[str]:
        """The top-level modules that are loaded, and that the snapshot has its own version of."""
        listed = (name for each in self._folders if os.path.isdir(each) for name in os.listdir(each))
        withheld = {os.path.basename(path) for path in self._copy.index["withheld"] if self._is_top(path)}
        names = {name.partition(".")[0] for name in listed} | withheld
        loaded = [name for name in names & sys.modules.keys() if _may_be_replaced(name)]
        return {name for name in loaded if name in withheld or self._provides(name)}

    def install(self) -> None:
        shadowed = self.shadows()
        # Whatever has imported one of these keeps it.
        for name in [name for name in sys.modules if name.partition(".")[0] in shadowed]:
            del sys.modules[name]
        sys.path[:0] = self._path
        if self._copy.index["withheld"]:
            place = sys.meta_path.index(PathFinder)
            sys.meta_path.insert(place, _Withheld(self._copy.root, self._copy.index["withheld"]))
        importlib.invalidate_caches()
        use_paths_of(self._copy)
        if os.geteuid() == 0:
            _refuse_writes(self._copy.root)

    def is_damaged(self, is_new_run: bool) -> bool:
        """Cheap enough to ask before every task. A run must not find what an earlier one has added."""
        started = time.monotonic()
        if started < self._checked_until and not is_new_run:
            return False
        is_damaged = self._copy.has_lost_files() or (is_new_run and self._copy.has_gained_files())
        self._checked_until = started + min((time.monotonic() - started) / _CHECK_SHARE, 60)
        return is_damaged

    def _local(self, path: str) -> str:
        return os.path.normpath(self._copy.root + local_path(path))

    def _is_top(self, path: str) -> bool:
        return os.path.dirname(self._local(path)) in self._folders

    def _provides(self, name: str) -> bool:
        spec = PathFinder.find_spec(name, self._path + sys.path)
        places: List[Optional[str]] = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
        return any(place and is_within(place, self._copy.root) for place in places)


def _may_be_replaced(name: str) -> bool:
    is_ours = name == "cloudpickle" or name.startswith("soam_bridge_")
    is_first = name in _FIRST_MODULES or name in sys.builtin_module_names or FrozenImporter.find_spec(name)
    return not is_ours and not is_first
