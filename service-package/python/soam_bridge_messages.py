"""Messages for services on Symphony's Python API."""

import array
from typing import Any

import soamapi


class BytesMessage(soamapi.Message):
    """A message that is one array of bytes."""

    def __init__(self, payload: bytes = b"") -> None:
        super().__init__()
        self.payload = payload

    def on_serialize(self, stream: Any) -> None:
        stream.write_byte_array(array.array("b", self.payload), 0, len(self.payload))

    def on_deserialize(self, stream: Any) -> None:
        self.payload = stream.read_byte_array("b").tobytes()
