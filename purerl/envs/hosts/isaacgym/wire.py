"""Messages between purerl and the worker: a line of JSON, and then the bytes of its arrays.

Python 3.8 runs this file too.
"""

from __future__ import annotations

import json
from typing import IO, Any

import numpy as np


def send(stream: IO[bytes], **message: Any) -> None:
    arrays = {name: x for name, x in message.items() if isinstance(x, np.ndarray)}
    plain = {name: x for name, x in message.items() if name not in arrays}
    layout = [[name, x.dtype.str, x.shape] for name, x in arrays.items()]
    stream.write(json.dumps([plain, layout]).encode() + b"\n")
    for array in arrays.values():
        stream.write(array.tobytes())
    stream.flush()


def receive(stream: IO[bytes]) -> dict[str, Any]:
    """Raises `EOFError` if the other side has gone."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    message, layout = json.loads(line)
    for name, dtype, shape in layout:
        size = np.dtype(dtype).itemsize * int(np.prod(shape))
        content = bytearray(stream.read(size))
        if len(content) < size:
            raise EOFError
        message[name] = np.frombuffer(content, dtype).reshape(shape)
    return message
