"""Text files, as editors and shells on any system save them."""

import json
from typing import TYPE_CHECKING, Any

from etscope.errors import FormatError

if TYPE_CHECKING:
    from etscope.files.blob import Blob


def decode_text(data: memoryview | bytes) -> str:
    """Decode UTF-8, UTF-16 (as PowerShell redirects) or UTF-32, with or without a byte-order mark."""
    raw = bytes(data)
    return raw.decode(json.detect_encoding(raw), "replace")


def read_versioned_json(blob: "Blob", name: str, newest: int, remedy: str) -> dict[str, Any]:
    """Read one of etscope's own JSON files, and check its format and version."""
    try:
        document = json.loads(decode_text(blob.data))
    except (ValueError, RecursionError) as error:
        raise FormatError(blob.name, f"this is not valid JSON ({error})", remedy) from None
    if not isinstance(document, dict) or document.get("format") != name or type(document.get("version")) is not int:
        raise FormatError(blob.name, f"this is not an {name} file", remedy)
    if document["version"] > newest:
        cause = f"it has format version {document['version']}, and this etscope reads up to {newest}"
        raise FormatError(blob.name, cause, "Upgrade etscope.")
    return document
