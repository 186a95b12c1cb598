"""Account for every byte of a program's file."""

from collections import Counter

from etscope.flatbuffer.layout import Table

_TABLES = "instructions and tables"
_CONSTANTS = "constants"
_UNUSED = "unused data"


def sizes_by_purpose(root: Table, *, flatbuffer_size: int, file_size: int) -> dict[str, int]:
    """`root` is the program's root table, whose indices have been checked."""
    inline = Counter({_CONSTANTS: sum(len(entry["data"]) for entry in root["inline_constants"])})
    inline_purposes = _payload_purposes(root, in_segment=False)
    for index, entry in enumerate(root["inline_payloads"]):
        inline[inline_purposes.get(index, _UNUSED)] += len(entry["data"])

    sizes = Counter({_TABLES: flatbuffer_size - inline.total(), **inline})
    segment_purposes = _segment_purposes(root)
    for index, segment in enumerate(root["segments"]):
        sizes[segment_purposes.get(index, _UNUSED)] += segment["size"]
    sizes["padding"] = file_size - sizes.total()
    return {purpose: size for purpose, size in sizes.items() if size}


def _segment_purposes(root: Table) -> dict[int, str]:
    purposes = {entry["segment"]: "named data (delegates' weights)" for entry in root["named_data"]}
    purposes |= {entry["segment"]: "initial buffer contents" for entry in root["mutable_data"]}
    if root["constants"] and root["constants"]["offsets"]:
        purposes[root["constants"]["segment"]] = _CONSTANTS
    return purposes | _payload_purposes(root, in_segment=True)


def _payload_purposes(root: Table, *, in_segment: bool) -> dict[int, str]:
    """Label each delegate's payload, by its index among the segments or among the inline payloads."""
    purposes = {}
    for method in root["methods"]:
        for delegate in method["delegates"]:
            payload = delegate["payload"]
            if bool(payload["in_segment"]) == in_segment:
                purposes[payload["index"]] = f"{delegate['backend']} payloads"
    return purposes
