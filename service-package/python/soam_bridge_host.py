"""Sets an interpreter up on its host: its libraries, its thread counts, and what its children inherit."""

import contextlib
import gc
import os
import re
import resource
import site
import sys
from typing import Any, Dict, Optional

from soam_bridge_preload import run_preloads

# src/protocol/host-settings.ts has the same two.
_CREDENTIAL = re.compile(r"(SOAM|EGO)_(\w*_)?(USER(NAME)?$|PASSW|CRED|TOKEN|SECRET)")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

_UNSET_THREAD_VARIABLES = [name for name in _THREAD_VARIABLES if name not in os.environ]
_MAX_PACKAGES = 2000
_RLIMIT_LOCKS = 10


def add_package_to_path() -> None:
    """Lets tasks import the modules and libraries that were added to the package."""
    sys.path.insert(1, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    # They are on PYTHONPATH already, which does not read .pth files.
    if os.environ.get("SOAM_BRIDGE_LIBRARIES"):
        site.addsitedir(os.environ["SOAM_BRIDGE_LIBRARIES"])


def package_name() -> Optional[str]:
    """From the file that src/protocol/package-name.ts names."""
    try:
        with open(os.path.join(os.path.dirname(os.path.abspath(__file__)), "package-name")) as file:
            return file.read()
    except FileNotFoundError:
        return None


def preload() -> Optional[str]:
    """Runs the deploy's --preload. Returns what went wrong, if anything did."""
    made_for = os.environ.get("SOAM_BRIDGE_LIBRARIES_PYTHON")
    running = "{}.{}".format(*sys.version_info)
    if made_for and made_for != running:
        return (
            f"The package's libraries are for Python {made_for}, and {sys.executable} is {running}. "
            "Deploy again with a --python of one version."
        )
    preloads = os.environ.get("SOAM_BRIDGE_PRELOAD")
    if not preloads:
        return None
    from urllib.parse import unquote

    # src/protocol/preloads.ts wrote it.
    return run_preloads(unquote(each) for each in preloads.split(",") if each)


def use_threads(cores: int) -> None:
    """Sets the thread counts that the site has not set. A library that is loaded already keeps its own."""
    for name in _UNSET_THREAD_VARIABLES:
        os.environ[name] = str(cores)


def hide_credentials() -> None:
    for name in list(filter(_CREDENTIAL.match, os.environ)):
        del os.environ[name]


def mark_descendants() -> None:
    """Lets all that tasks start be found and killed, even in a new session with an empty environment.

    The mark is the limit on file locks, which children inherit, /proc shows, and Linux does not enforce.
    """
    with contextlib.suppress(KeyError, OSError, ValueError):
        mark = int(os.environ["SOAM_BRIDGE_TREE"])
        resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def revive_thread_pools() -> None:
    """After a fork, a pool still counts the threads that it had, and would wait for them for ever."""
    module: Any = sys.modules.get("concurrent.futures.thread")
    for each in gc.get_objects() if module else ():
        if issubclass(type(each), module.ThreadPoolExecutor):
            each._threads = set()
            each._work_queue = type(each._work_queue)()
            each._idle_semaphore = module.threading.Semaphore(0)


def installed_packages() -> Dict[str, str]:
    """Reads versions from the names of metadata folders, which needs no import and no particular Python."""
    found: Dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for entry in sorted(os.listdir(folder or ".")):
                match = re.match(r"([^-]+)-([^-]+?)(-py[\d.]+)?\.(dist|egg)-info$", entry)
                if match and len(found) < _MAX_PACKAGES:
                    found.setdefault(re.sub(r"[_.]+", "-", match.group(1)).lower(), match.group(2))
    return found
