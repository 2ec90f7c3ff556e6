"""Tells whether the file of any module that this interpreter has loaded has changed since."""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any, Dict, Iterator, Optional, Tuple

_INSTALLED = (os.path.dirname(os.__file__) + os.sep, os.path.join(sys.prefix, "lib", ""))

# What changes whenever a file does. It is None for one that is missing.
Signature = Optional[Tuple[int, ...]]

_loaded: Dict[str, Signature] = {}
_modules_noted = 0


def watch_imports() -> None:
    """Notes a source file as it is read, since it may be edited before the task that imported it ends."""
    loader: Any = importlib.machinery.SourceFileLoader
    original = loader.path_stats

    def path_stats(self: Any, path: str) -> Any:
        _note(path)
        if _is_bytecode_outdated(path):
            # The loader then compiles the source.
            raise OSError(f"The bytecode of {path} is older than it.")
        return original(self, path)

    loader.path_stats = path_stats
    note_modules()


def _is_bytecode_outdated(path: str) -> bool:
    """Python compares whole seconds and sizes, so it can miss an edit in the second that it compiled."""
    try:
        compiled = os.stat(importlib.util.cache_from_source(path)).st_mtime_ns
        edited = os.stat(path).st_mtime_ns
    except (OSError, NotImplementedError):
        return False
    return compiled < edited and compiled // 10**9 == edited // 10**9


def remove_stale_bytecode(path: str) -> bool:
    """Whether a plain import would take bytecode of an earlier source. If so, it tries to mend that."""
    if not path.endswith(".py") or path.startswith(_INSTALLED) or not _is_bytecode_outdated(path):
        return False
    loader = importlib.machinery.SourceFileLoader("module", path)
    with contextlib.suppress(Exception):
        if loader.get_code("module") == loader.source_to_code(loader.get_data(path), path):
            return False
    with contextlib.suppress(OSError):
        os.remove(importlib.util.cache_from_source(path))
    return True


def note_inherited(signatures: Dict[str, Any]) -> None:
    """For modules that a site's service loaded, as its own check found them. Each has come as JSON."""
    _loaded.update((path, each and tuple(each)) for path, each in signatures.items())


def note_modules() -> None:
    """Notes the modules that watch_imports does not see, such as extensions and those in a zip."""
    global _modules_noted
    if len(sys.modules) != _modules_noted:
        _modules_noted = len(sys.modules)
        for _, path in module_files():
            _note(path)


def changed_file() -> Optional[str]:
    importlib.invalidate_caches()
    return next((path for path, noted in list(_loaded.items()) if signature_of(path) != noted), None)


def _note(path: str) -> None:
    path = os.path.abspath(path)
    if path not in _loaded:
        _loaded[path] = signature_of(path)


def module_files() -> Iterator[Tuple[str, str]]:
    """The name and the absolute path of each loaded module that has a file."""
    for name, module in list(sys.modules.items()):
        # A lazy module would load if it were asked for an attribute. The current folder may have gone.
        with contextlib.suppress(AttributeError, OSError):
            names = object.__getattribute__(module, "__dict__")
            path = getattr(names.get("__loader__"), "archive", None) or names.get("__file__")
            if isinstance(path, str):
                yield name, os.path.abspath(path)


def signature_of(path: str) -> Signature:
    try:
        # NFS answers stat from its cache until a file is opened. Installed files are too many to open.
        if not path.startswith(_INSTALLED):
            os.close(os.open(path, os.O_RDONLY))
        found = os.stat(path)
    except OSError:
        return None
    return found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino
