"""The payload format of etscope's own delegates: a magic word, a version, a JSON description, then aligned blobs."""

import json
import struct
from collections.abc import Sequence
from typing import Any

from etscope.errors import Damage
from etscope.etrecord.graph_reader import parse_json

VERSION = 1
_HEADER = struct.Struct("<4sIQI")  # Magic, version, the description's length, the number of blobs.
_EXTENT = struct.Struct("<QQ")  # A blob's offset in the payload, and its size.
_ALIGNMENT = 64  # Blobs are used in place as tensors, and torch aligns its own like this.


def pack(magic: bytes, description: Any, blobs: Sequence[bytes | memoryview]) -> bytes:
    text = json.dumps(description).encode()
    header = _HEADER.pack(magic, VERSION, len(text), len(blobs))
    position = _HEADER.size + _EXTENT.size * len(blobs) + len(text)
    extents = []
    padded_blobs: list[bytes | memoryview] = []
    for blob in blobs:
        padding = -position % _ALIGNMENT
        extents.append(_EXTENT.pack(position + padding, len(blob)))
        padded_blobs += [bytes(padding), blob]
        position += padding + len(blob)
    return b"".join([header, *extents, text, *padded_blobs])


def unpack(magic: bytes, payload: memoryview) -> tuple[Any, list[memoryview]]:
    """Return the description and the blobs. Raises Damage."""
    if len(payload) < _HEADER.size or payload[: len(magic)] != magic:
        raise Damage("it does not begin with this backend's mark")
    _, version, text_length, blob_count = _HEADER.unpack_from(payload)
    if version > VERSION:
        raise Damage(f"it has format version {version}, and this etscope reads up to {VERSION}")
    text_start = _HEADER.size + _EXTENT.size * blob_count
    text = _part(payload, text_start, text_length)
    extents = _EXTENT.iter_unpack(payload[_HEADER.size : text_start])
    blobs = [_part(payload, offset, size) for offset, size in extents]
    return parse_json(text, "its description"), blobs


def _part(payload: memoryview, offset: int, size: int) -> memoryview:
    if offset + size > len(payload):
        raise Damage("it is cut short")
    return payload[offset : offset + size]
