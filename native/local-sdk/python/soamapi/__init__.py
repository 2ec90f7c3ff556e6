"""The local grid's Python SOAM API. It is not IBM's: it has the names that public code is seen to use."""

from . import _version  # noqa: F401
from ._client import (
    Connection,
    DefaultSecurityCallback,
    Session,
    SessionCallback,
    SessionCloseFlags,
    SessionCreationAttributes,
    SessionFlags,
    TaskSubmissionAttributes,
    connect,
    initialize,
    uninitialize,
)
from ._messages import DefaultTextMessage, Message
from ._service import ServiceContainer
from ._wire import SoamException

__all__ = [
    "Connection",
    "DefaultSecurityCallback",
    "DefaultTextMessage",
    "Message",
    "ServiceContainer",
    "Session",
    "SessionCallback",
    "SessionCloseFlags",
    "SessionCreationAttributes",
    "SessionFlags",
    "SoamException",
    "TaskSubmissionAttributes",
    "connect",
    "initialize",
    "uninitialize",
]
