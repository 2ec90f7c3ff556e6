"""Builds the package for pip.

Any other backend would have to be downloaded, which an offline site cannot do.
"""

from __future__ import annotations

import base64
import hashlib
import io
import tarfile
import zipfile
from pathlib import Path

_VERSION = "0.1.0"
_NAME = f"soam_bridge-{_VERSION}"
_METADATA = f"""Metadata-Version: 2.1
Name: soam-bridge
Version: {_VERSION}
Summary: A concurrent.futures.Executor on an IBM Spectrum Symphony grid
License: Apache-2.0
Classifier: Operating System :: POSIX :: Linux
Classifier: Typing :: Typed
Requires-Python: >=3.9
Requires-Dist: cloudpickle>=2.2
""".encode()
_WHEEL = b"Wheel-Version: 1.0\nGenerator: soam-bridge\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def _files(*patterns: str) -> dict[str, bytes]:
    return {str(path): path.read_bytes() for each in patterns for path in sorted(Path().glob(each))}


def _package() -> dict[str, bytes]:
    return _files("soam_bridge/*.py", "soam_bridge/py.typed")


def _write_wheel(folder: str, files: dict[str, bytes]) -> str:
    files = {**files, f"{_NAME}.dist-info/METADATA": _METADATA, f"{_NAME}.dist-info/WHEEL": _WHEEL}
    name = f"{_NAME}-py3-none-any.whl"
    record = ""
    with zipfile.ZipFile(Path(folder, name), "w") as wheel:
        for path, content in files.items():
            wheel.writestr(path, content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            record += f"{path},sha256={digest},{len(content)}\n"
        wheel.writestr(f"{_NAME}.dist-info/RECORD", f"{record}{_NAME}.dist-info/RECORD,,\n")
    return name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    return _write_wheel(wheel_directory, _package())


def build_editable(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    return _write_wheel(wheel_directory, {"soam_bridge.pth": bytes(Path.cwd())})


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    files = {**_package(), **_files("pyproject.toml", "soam_bridge_build.py"), "PKG-INFO": _METADATA}
    with tarfile.open(Path(sdist_directory, f"{_NAME}.tar.gz"), "w:gz") as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(f"{_NAME}/{path}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return f"{_NAME}.tar.gz"
