"""What a capture's files are called when etscope writes them."""

import re
from collections.abc import Sequence

MANIFEST = "capture.json"
PROGRAM = "model.pte"
RECORD = "model.etrecord"
DATA = "model.ptd"
BUNDLE = "model.bpte"
CALLS = "calls.npz"
EAGER = "eager.npz"
DEBUG_BUFFER = "debug.bin"

_STANDARD_NAME = re.compile(r"trace(_\d+|_tensors)?\.etdp|model(_\d+)?\.ptd")
_PLAIN_DATA_NAME = re.compile(r"\w[\w.-]{0,99}\.ptd", re.ASCII)


def is_standard(name: str) -> bool:
    is_fixed = name in (MANIFEST, PROGRAM, RECORD, BUNDLE, CALLS, EAGER, DEBUG_BUFFER)
    return is_fixed or bool(_STANDARD_NAME.fullmatch(name))


def traces(count: int, *, last_has_tensors: bool) -> list[str]:
    """Name the traces so that they sort in this order."""
    listed = ["trace.etdp" if number == 1 else f"trace_{number}.etdp" for number in range(1, count + 1)]
    if last_has_tensors and count > 1:
        listed[-1] = "trace_tensors.etdp"
    return listed


def weights_files(sources: Sequence[str]) -> list[str]:
    """Several files keep their names, which tell an adapter from its foundation, if those are plain and distinct."""
    file_names = [re.split(r"[/\\]", source)[-1] for source in sources]
    are_distinct = len({name.lower() for name in file_names}) == len(file_names)
    if len(file_names) > 1 and are_distinct and all(map(_PLAIN_DATA_NAME.fullmatch, file_names)):
        return file_names
    return [DATA if number == 1 else f"model_{number}.ptd" for number in range(1, len(file_names) + 1)]
