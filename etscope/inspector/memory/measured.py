"""The memory that a program was seen to take, beside what its files account for."""

from etscope.capture.opening import Capture


def measured_bytes(capture: Capture) -> int | None:
    """How much the process that ran it grew, at its peak."""
    memory = capture.manifest.memory if capture.manifest else None
    return max(memory.after_running - memory.at_start, 0) if memory else None


def measured_methods(capture: Capture) -> list[str]:
    """Those that the process ran."""
    return list(dict.fromkeys(capture.manifest.run_methods)) if capture.manifest else []


def measured_note(capture: Capture) -> str:
    assert capture.manifest is not None and capture.manifest.memory is not None
    memory, device = capture.manifest.memory, capture.manifest.device
    note = (
        f"`measured` is no part of the sum. It is how far the process that ran {', '.join(measured_methods(capture))} "
        f"grew from its {memory.at_start:,} bytes: by {max(memory.after_loading - memory.at_start, 0):,} after "
        f"loading, and by {measured_bytes(capture):,} after running. That has what the delegates allocate and the "
        "kernels' code, but no page that was never touched."
    )
    return note + (" It has the emulator's own growth too." if device and device.is_emulated else "")
