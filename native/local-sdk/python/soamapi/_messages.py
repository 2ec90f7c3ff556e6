"""Messages and streams, in the encoding of base/streams.h."""

import array
import os
import struct
from typing import List

from ._wire import SoamException

_HEAD = struct.Struct("<BI")
_STRING = 10
QUIRKS = os.environ.get("SOAM_LOCAL_QUIRKS", "").split(",")
# 11 is a SoamDataBlock.
_BYTE_ARRAY = 11 if "python-data-blocks" in QUIRKS else 13
_NAMES = {_STRING: "a string", _BYTE_ARRAY: "a byte array"}


class OutputStream:
    def __init__(self) -> None:
        self._parts: List[bytes] = []

    def write_string(self, text: str) -> None:
        self._write(_STRING, text.encode())

    def write_byte_array(self, values: "array.array[int]", offset: int, length: int) -> None:
        if not isinstance(values, array.array) or values.typecode not in "bB":
            raise SoamException('write_byte_array takes an array.array of type "b" or "B".')
        if offset < 0 or length < 0 or offset + length > len(values):
            raise SoamException("The offset and length lie outside the array.")
        self._write(_BYTE_ARRAY, memoryview(values)[offset : offset + length].tobytes())

    def _write(self, tag: int, value: bytes) -> None:
        self._parts += [_HEAD.pack(tag, len(value)), value]


class InputStream:
    def __init__(self, data: bytes) -> None:
        self._left = memoryview(data)

    def read_string(self) -> str:
        return self._read(_STRING).tobytes().decode()

    def read_byte_array(self, typecode: str) -> "array.array[int]":
        values: array.array[int] = array.array(typecode)
        values.frombytes(self._read(_BYTE_ARRAY))
        return values

    def _read(self, wanted: int) -> memoryview:
        if len(self._left) < _HEAD.size:
            raise SoamException(f"Tried to read {_NAMES[wanted]} past the end of the message.")
        found, length = _HEAD.unpack_from(self._left)
        if found != wanted:
            raise SoamException(
                f"Tried to read {_NAMES[wanted]}, but found {_NAMES.get(found, 'another type')}."
            )
        value, self._left = self._left[_HEAD.size :][:length], self._left[_HEAD.size + length :]
        return value


class Message:
    def on_serialize(self, stream: OutputStream) -> None:
        raise SoamException(f"{type(self).__name__} must define on_serialize.")

    def on_deserialize(self, stream: InputStream) -> None:
        raise SoamException(f"{type(self).__name__} must define on_deserialize.")


class DefaultTextMessage(Message):
    _text = ""

    def set_text(self, text: str) -> None:
        self._text = text

    def get_text(self) -> str:
        return self._text

    def on_serialize(self, stream: OutputStream) -> None:
        if "headed-text" in QUIRKS:
            stream.write_string("text/plain")
        stream.write_string(self._text)

    def on_deserialize(self, stream: InputStream) -> None:
        self._text = stream.read_string()


def serialize(message: Message) -> bytes:
    stream = OutputStream()
    message.on_serialize(stream)
    return b"".join(stream._parts)
