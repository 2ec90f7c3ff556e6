"""Importing this puts the soamapi folder for the running Python on sys.path."""

import glob
import os
import sys


def _folders_for(major: int, minor: int) -> "list[str]":
    return glob.glob(f"{glob.escape(os.path.dirname(os.path.abspath(__file__)))}/pythonapi_{major}.{minor}.*")


# Like IBM's, it falls back to the folder for 3.4, from which the import then fails.
sys.path += _folders_for(*sys.version_info[:2]) or _folders_for(3, 4)
