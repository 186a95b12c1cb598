"""The payload format of etscope's own delegates: a magic word, a version, a JSON description, then aligned blobs."""

import json
import struct
from collections.abc import Sequence
from typing import Any

from etscope.errors import Damage
from etscope.etrecord.graph_reader import parse_json

VERSION = 1
_HEADER = struct.Struct("<4sIQI")  # Magic, version, the description's length, the number of blobs.
_EXTENT = struct.Struct("<QQ")
_ALIGNMENT = 64


def pack(magic: bytes, description: Any, blobs: Sequence[bytes | memoryview]) -> bytes:
    text = json.dumps(description).encode()
    position, extents, chunks = _HEADER.size + _EXTENT.size * len(blobs) + len(text), [], list[bytes | memoryview]()
    for blob in blobs:
        padding = -position % _ALIGNMENT
        extents.append(_EXTENT.pack(position + padding, len(blob)))
        chunks += [bytes(padding), blob]
        position += padding + len(blob)
    return b"".join([_HEADER.pack(magic, VERSION, len(text), len(blobs)), *extents, text, *chunks])


def unpack(magic: bytes, payload: memoryview) -> tuple[Any, list[memoryview]]:
    """Raises Damage."""
    if len(payload) < _HEADER.size or payload[:4] != magic:
        raise Damage("it does not begin with this backend's mark")
    _, version, length, count = _HEADER.unpack_from(payload)
    if version > VERSION:
        raise Damage(f"it has format version {version}, and this etscope reads up to {VERSION}")
    start = _HEADER.size + _EXTENT.size * count
    extents = list(_EXTENT.iter_unpack(payload[_HEADER.size : start])) if start + length <= len(payload) else None
    if extents is None or any(offset + size > len(payload) for offset, size in extents):
        raise Damage("it is cut short")
    return parse_json(payload[start : start + length], "its description"), [
        payload[offset : offset + size] for offset, size in extents
    ]
