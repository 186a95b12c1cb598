"""The memory that a program was seen to take, beside what its files account for."""

from etscope.capture.opening import Capture
from etscope.support.wording import byte_size


def measured_bytes(capture: Capture) -> int | None:
    """Return how much the process that ran the program had grown at its peak."""
    memory = capture.manifest.memory if capture.manifest else None
    return max(memory.after_running - memory.at_start, 0) if memory else None


def measured_methods(capture: Capture) -> list[str]:
    return list(dict.fromkeys(capture.manifest.run_methods)) if capture.manifest else []


def measured_note(capture: Capture) -> str:
    assert capture.manifest is not None and capture.manifest.memory is not None
    memory, device = capture.manifest.memory, capture.manifest.device
    loading = max(memory.after_loading - memory.at_start, 0)
    methods = ", ".join(measured_methods(capture))
    note = (
        f"Do not add the measured memory to the rest. The process that ran {methods} began "
        f"with {byte_size(memory.at_start)}, and had grown by {byte_size(loading)} after loading and by "
        f"{byte_size(measured_bytes(capture) or 0)} after running. That includes what delegates allocate and the "
        "kernels' code, but no page that was never touched."
    )
    return note + (" It has the emulator's own growth too." if device and device.is_emulated else "")
