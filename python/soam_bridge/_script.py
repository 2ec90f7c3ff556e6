"""Finds the folder whose modules are shipped."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def script_folder(caller: Mapping[str, Any]) -> str:
    """Where the script is a tool such as pytest, the module that calls stands in.

    A notebook has only its folder.
    """
    return _root_of(vars(sys.modules["__main__"])) or _root_of(caller) or os.getcwd()


def _root_of(module: Mapping[str, Any]) -> str | None:
    file = module.get("__file__")
    if not isinstance(file, str) or not os.path.isfile(file):
        return None
    path = Path(file).resolve()
    tools = (Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "scripts"))
    if {"site-packages", "dist-packages"} & set(path.parts) or any(map(path.is_relative_to, tools)):
        return None
    package = module.get("__package__")
    return str(path.parents[package.count(".") + 1 if package else 0])
