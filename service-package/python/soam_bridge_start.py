"""Starts the Python service that its argument names, with Symphony's API for this version of Python."""

import contextlib
import glob
import importlib
import importlib.util
import os
import subprocess
import sys
import traceback
from typing import Optional

_MAX_REASON_LENGTH = 10_000


def find_soamapi() -> None:
    """Symphony ships it as bytecode, in a folder of lib64 for each version of Python."""
    if importlib.util.find_spec("soamapi"):
        return
    libraries = [each for each in os.environ.get("LD_LIBRARY_PATH", "").split(":") if each]
    folders = [path for each in libraries for path in glob.glob(glob.escape(each) + "/pythonapi_*")]
    versions = {".".join(path.rsplit("_", 1)[1].split(".")[:2]): path for path in sorted(folders)}
    version = "{}.{}".format(*sys.version_info)
    if version not in versions:
        raise ImportError(
            f"Symphony has no soamapi for Python {version} in {':'.join(libraries) or 'LD_LIBRARY_PATH'}. "
            f"It has one for: {', '.join(versions) or 'no version'}. Deploy with one of those as --python."
        )
    sys.path += [versions[version], os.path.dirname(versions[version])]


def log_start(problem: Optional[str]) -> None:
    """Has the launcher put the problem in the host's start log, or with none remove that."""
    reason = (problem or "")[:_MAX_REASON_LENGTH].replace("\0", " ").encode(errors="replace")
    with contextlib.suppress(OSError):
        subprocess.call(["/bin/sh", os.environ["SOAM_BRIDGE_PACKAGE"] + "/start-service", "log", reason])


def main() -> None:
    try:
        find_soamapi()
        importlib.import_module(sys.argv[1]).main()
    except Exception as error:
        traceback.print_exc()
        log_start(f"{type(error).__name__}: {error}")
        sys.exit(1)


if __name__ == "__main__":
    main()
