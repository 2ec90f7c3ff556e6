"""Pickles a task's exception so that the client can raise it, whatever its class."""

import operator
import os
import pickle
import traceback
from typing import Any, Iterator, List, Optional, Tuple

import cloudpickle

# The runner sets it.
HOST = os.environ.get("SOAM_BRIDGE_HOST") or os.uname().nodename

# Leaves room for the envelope within the limit of 1 GiB on a message.
MAX_RESULT_BYTES = 2**30 - 2**16

# Runs in the client, which may lack the class. It goes as text, since the client's Python may be another.
# A future takes an exception that is false, such as an empty collection of errors, for a result of None.
# The cause is set past the class's own __setattr__ and __setstate__, which may refuse it.
_LOAD = """def load(payload, stand_in):
    import pickle
    try:
        error = pickle.loads(payload)
        if not error:
            kind = type(error)
            names = {"__bool__": lambda self: True, "__module__": kind.__module__, "__slots__": ()}
            error.__class__ = type(kind)(kind.__name__, (kind,), names)
        BaseException.__cause__.__set__(error, stand_in.__cause__)
        return error
    except Exception:
        return stand_in"""


class _Rebuilt:
    """Unpickles as whatever its arguments, which are those of __reduce__, describe."""

    def __init__(self, *recipe: Any) -> None:
        self._recipe = recipe

    def __reduce__(self) -> Tuple[Any, ...]:
        return self._recipe


def pickle_error(message: str) -> bytes:
    """For a task that the runner fails itself."""
    return pickle.dumps(RuntimeError(f"On {HOST}: {message}"), protocol=4)


def pickle_failure(error: BaseException, doing: str) -> bytes:
    """Scaler's client reads a failure as a plain pickle of an exception, whatever its serializer."""
    frames = error.__traceback__.tb_next if error.__traceback__ else None
    trace = "".join(traceback.format_exception(type(error), error, frames))
    # Pickle drops tracebacks. An exception's __setstate__ sets any attribute, so this one goes as the cause.
    state = {"__cause__": Exception(f"{doing}:\n{trace.rstrip()}")}
    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    stand_in = _Rebuilt(RuntimeError, (f"The task raised {summary}"[:10_000],), state)

    # SystemExit and its like would end the client's program, so they do not keep their type.
    forms = _forms_of(error) if isinstance(error, Exception) else ()
    payload = next(filter(None, (_pickle_if_faithful(form, error) for form in forms)), None)
    if payload is None:
        return pickle.dumps(stand_in, protocol=4)
    load = _Rebuilt(eval, (f"(lambda names: exec({_LOAD!r}, names) or names['load'])({{}})", {}))
    return pickle.dumps(_Rebuilt(operator.methodcaller("__call__", payload, stand_in), (load,)), protocol=4)


def _forms_of(error: Exception) -> Iterator[Any]:
    members = getattr(error, "exceptions", None)
    if isinstance(members, tuple) and all(isinstance(member, BaseException) for member in members):
        # An exception group. The client may lack the class of one member, and have the others.
        rebuilt = [
            _Rebuilt(pickle.loads, (pickle_failure(member, f"in a group on {HOST}"),)) for member in members
        ]
        yield _Rebuilt(type(error), (getattr(error, "message", ""), rebuilt), vars(error))
        yield _Rebuilt(type(error), (getattr(error, "message", ""), rebuilt))
    yield error
    # For a class whose __init__ does not take its own args back, which pickle assumes.
    blank = _Rebuilt(getattr, (type(error), "__new__"))
    fields = ("args", "errno", "strerror", "filename") if isinstance(error, OSError) else ("args",)
    built_in = {name: getattr(error, name) for name in fields if getattr(error, name) is not None}
    for attributes in (vars(error), {}):
        yield _Rebuilt(operator.methodcaller("__call__", type(error)), (blank,), {**attributes, **built_in})


def _pickle_if_faithful(candidate: Any, error: BaseException) -> Optional[bytes]:
    try:
        # cloudpickle, so that a class from the client's own script finds its way back to that class.
        payload = bytes(cloudpickle.dumps(candidate, protocol=4))
        copy = pickle.loads(payload)
        same = type(copy) is type(error) and _text_arguments(copy) == _text_arguments(error)
        return payload if same and len(payload) <= MAX_RESULT_BYTES // 2 else None
    except Exception:
        return None


def _text_arguments(error: BaseException) -> List[str]:
    """Shows an __init__ that formats its message again on unpickling. Other arguments need not compare."""
    return [argument for argument in error.args if isinstance(argument, str)]
