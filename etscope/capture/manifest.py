"""`capture.json`: what made a capture. Captures from other tools have none."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any, get_origin

from etscope.errors import FormatError
from etscope.files.blob import Blob

FILE_NAME = "capture.json"
FORMAT, VERSION = "etscope-capture", 1
_MAX_BYTES = 64 << 20


@dataclass
class Manifest:
    runtime: str = ""  # "reference" or "executorch"
    cpu: str = ""
    versions: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    run_methods: list[str] = field(default_factory=list)  # The method of each run in each timing trace.
    tensor_methods: list[str] = field(default_factory=list)  # Likewise for the trace that captured tensors.

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=1, default=str) + "\n"


def is_manifest(blob: Blob) -> bool:
    return len(blob.data) < _MAX_BYTES and FORMAT.encode() in bytes(blob.data[:400]).replace(b"\0", b"")


def read_manifest(blob: Blob) -> Manifest:
    document = read_versioned_json(blob, FORMAT, VERSION, "Delete it; the capture opens without it.")
    values = {}
    for each in fields(Manifest):
        if each.name in document:
            value = values[each.name] = document[each.name]
            listed = value if isinstance(value, list) else ()
            kind: Any = get_origin(each.type) or each.type
            if not isinstance(value, kind) or not all(isinstance(item, str) for item in listed):
                raise FormatError(
                    blob.name, f"`{each.name}` has the wrong type", "Delete the file; the capture opens without it."
                )
    return Manifest(**values)


def read_versioned_json(blob: Blob, name: str, newest: int, remedy: str) -> dict[str, Any]:
    """One of etscope's own JSON files, in any Unicode encoding."""
    try:
        document = json.loads(bytes(blob.data))
    except (ValueError, RecursionError) as error:
        raise FormatError(blob.name, f"this is not valid JSON ({error})", remedy) from None
    if not isinstance(document, dict) or document.get("format") != name or type(document.get("version")) is not int:
        raise FormatError(blob.name, f"this is not an {name} file", remedy)
    if document["version"] > newest:
        cause = f"it has format version {document['version']}, and this etscope reads up to {newest}"
        raise FormatError(blob.name, cause, "Upgrade etscope.")
    return document
