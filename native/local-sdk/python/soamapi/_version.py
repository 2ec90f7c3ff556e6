"""IBM ships bytecode, so a folder's soamapi loads only into the version of Python that the folder names."""

import os
import sys

_lib64, _folder = os.path.split(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_prefix = "pythonapi_{}.{}.".format(*sys.version_info)
# The grid's shell has the folder with no version, which stands for whichever of the others fits.
_folders = os.listdir(_lib64) if _folder == "pythonapi" else [_folder]

if not any(name.startswith(_prefix) for name in _folders):
    raise ImportError(
        "bad magic number in 'soamapi': {} is not for Python {}.{}. Name that version's folder, or start the "
        "local grid with --python-api if it has none.".format(_folder, *sys.version_info)
    )
