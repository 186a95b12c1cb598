"""What a capture's files are called when etscope writes them."""

MANIFEST = "capture.json"
PROGRAM = "model.pte"
RECORD = "model.etrecord"
DATA = "model.ptd"
BUNDLE = "model.bpte"
CALLS = "calls.npz"
EAGER = "eager.npz"
DEBUG_BUFFER = "debug.bin"


def traces(count: int, *, last_has_tensors: bool) -> list[str]:
    """Names that sort in this order."""
    listed = ["trace.etdp" if number == 1 else f"trace_{number}.etdp" for number in range(1, count + 1)]
    if last_has_tensors and count > 1:
        listed[-1] = "trace_tensors.etdp"
    return listed
