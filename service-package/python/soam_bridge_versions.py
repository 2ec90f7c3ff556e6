"""Refuses a function that another version of Python pickled. Running its bytecode could do anything.

A pickle does not say which version made it, but the shape of its code objects mostly does.
"""

import contextlib
import functools
import platform
import sys
import types
from typing import Any, Iterator, Optional, Sequence

import cloudpickle

# By the opcode with which a function starts.
_RESUME = {149: range(13, 14), 128: range(14, 100)}
_RESUME_OF_11_AND_12 = 151
_LOAD_GLOBAL = 116
_RETURN_CONST_OF_12 = 121
_PRECALL_OF_11 = 166


class PythonVersionMismatch(Exception):
    """A function was pickled by another minor version of Python."""


def minor_versions_of(fields: Sequence[Any]) -> Optional[range]:
    """The versions that could have given these arguments of types.CodeType."""
    if len(fields) == 15:
        return range(6, 8)
    if len(fields) == 16:
        # From 3.10 the table of lines covers all of the code. Before, only dead code could make it do so.
        lines = fields[13]
        if sum(lines[::2]) != len(fields[6]):
            return range(8, 10)
        return range(10, 11) if lines[0] else range(8, 11)
    return _minor_versions_of_bytecode(fields[6]) if len(fields) == 18 else None


@functools.lru_cache(maxsize=256)
def _minor_versions_of_bytecode(code: bytes) -> Optional[range]:
    opcodes = code[::2]
    starts = (
        op for op, arg in zip(opcodes, code[1::2]) if arg == 0 and op in (*_RESUME, _RESUME_OF_11_AND_12)
    )
    resume = next(starts, 0)
    if resume != _RESUME_OF_11_AND_12:
        return _RESUME.get(resume)
    # An instruction's cache follows it as zeros, and LOAD_GLOBAL's is one word longer in 3.11.
    after_global = opcodes[opcodes.find(_LOAD_GLOBAL) + 1 :] if _LOAD_GLOBAL in opcodes else b""
    if _PRECALL_OF_11 in opcodes or after_global.startswith(bytes(5)):
        return range(11, 12)
    return range(12, 13) if _RETURN_CONST_OF_12 in opcodes or after_global else range(11, 13)


# The check is off on a Python whose own bytecode it takes for another version's.
_IS_CHECK_RELIABLE = sys.version_info < (3, 11) or sys.version_info[1] in (
    _minor_versions_of_bytecode(minor_versions_of.__code__.co_code) or ()
)


def _checked_code(*fields: Any) -> types.CodeType:
    minors = minor_versions_of(fields)
    if minors is None or sys.version_info[1] in minors:
        return types.CodeType(*fields)
    theirs = f"3.{minors[0]} or later" if len(minors) > 3 else " or ".join(f"3.{minor}" for minor in minors)
    raise PythonVersionMismatch(
        f"The task was pickled by Python {theirs}, and the host runs Python {platform.python_version()}. "
        "Use one minor version for both: deploy with another --python, or change the client's."
    )


@contextlib.contextmanager
def checking_versions() -> Iterator[None]:
    """cloudpickle gets the type of code objects from a function of its own, whatever the serializer."""
    module: Any = sys.modules.get("cloudpickle.cloudpickle", cloudpickle)
    original = getattr(module, "_builtin_type", None) if _IS_CHECK_RELIABLE else None
    if original is not None:
        module._builtin_type = lambda name: _checked_code if name == "CodeType" else original(name)
    try:
        yield
    finally:
        if original is not None:
            module._builtin_type = original
