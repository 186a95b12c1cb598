"""A real capture's events with chosen times, so that no test depends on the real clock. Needs no torch."""

import shutil

import numpy as np

from etscope.etdump.merge import merge, select_blocks
from etscope.etdump.reader import read_trace
from etscope.etdump.trace import EventOrigin
from etscope.etdump.writer import encode_trace

WHOLE_RUN = "Method::execute"
QNN_TOTAL = "Accelerator (execute) time (cycles)"
# In nanoseconds.
FIRST_START = 1000
WRAPPER_COST = 500
HEAVY_COST = 400_000
LIGHT_COST = 20_000


def unchanged(name, instruction, run):
    return 1


def slowing(kernel, factor):
    """For `slower`: the events with `kernel` in their name take `factor` times as long."""
    return lambda name, instruction, run: factor if kernel in name else 1


def retimed(source_folder, folder, *, seed, runs=30, slower=unchanged, speed=1.0, noise=0.02):
    """Write a capture into `folder`, and return it: the first run of `source_folder`, repeated with no tensors.

    An event's time is a cost that depends only on its name, times `speed` (2 is twice as slow), times
    `slower(name, instruction, run)`, times a seeded log-normal factor of width `noise`.
    """
    folder.mkdir(parents=True)
    for name in ("model.pte", "model.etrecord"):
        shutil.copy(source_folder / name, folder)
    trace = _run_repeated(source_folder / "trace.etdp", runs, block=1)  # Block 0 is the method's load.
    events = trace.profile
    generator = np.random.default_rng(seed)
    now = call_start = run_start = FIRST_START
    for row, code in enumerate(events.name):
        name = trace.text(code)
        factor = slower(name, events.instruction[row], events.block[row])
        end = now + int(_cost(name) * speed * factor * generator.lognormal(0, noise))
        # A wrapper is logged after the events inside it, and starts before them.
        if name == WHOLE_RUN:
            events.start[row] = run_start
            run_start = call_start = end
        elif name.endswith("_CALL"):
            events.start[row] = call_start
            call_start = end
        else:
            events.start[row] = now
        events.end[row] = now = end
    (folder / "trace.etdp").write_bytes(encode_trace(trace))
    return folder


def rescaled(source_folder, folder, *, seed, runs=30, slower=unchanged, noise=0.02, host_speed=1.0, host_noise=0.02):
    """The same for a real Vulkan, QNN or OpenVINO capture. Its last run is repeated, and keeps its proportions.

    `slower` and `noise` scale the shaders and the nodes' cycles. The host's times are scaled apart from them, a whole
    run at a time, by `host_speed` and a factor of width `host_noise`.
    """
    folder.mkdir(parents=True)
    for path in source_folder.glob("model.*"):
        shutil.copyfile(path, folder / path.name)
    trace = _run_repeated(source_folder / "trace.etdp", runs, block=-1)
    events = trace.profile
    generator = np.random.default_rng(seed)
    names = [trace.text(code) for code in events.name]
    on_host = (events.origin == EventOrigin.RUNTIME) | np.char.startswith(names, "ETVK_")
    factors = host_speed * generator.lognormal(0, host_noise, runs)[events.block[on_host]]
    first_start = events.start[on_host].min()
    for stamps in (events.start, events.end):
        stamps[on_host] = first_start + ((stamps[on_host] - first_start) * factors).astype(np.int64)

    total = None  # QNN logs a call's cycles before those of its nodes.
    for row in np.flatnonzero(~on_host):
        if names[row] == QNN_TOTAL:
            total = row
        elif "kernel_name" in names[row] or "OpId_" in names[row]:
            factor = slower(names[row], events.instruction[row], events.block[row]) * generator.lognormal(0, noise)
            added = int((events.end[row] - events.start[row]) * (factor - 1))
            events.end[row] += added
            if total is not None:
                events.end[total] += added
    (folder / "trace.etdp").write_bytes(encode_trace(trace))
    return folder


def _run_repeated(path, runs, *, block):
    trace = read_trace(path)
    blocks = np.arange(len(trace.blocks.name))
    run = select_blocks(trace, blocks == blocks[block])
    run.debug = type(run.debug)()
    return merge("trace", [run] * runs) if runs > 1 else run


def _cost(name):
    if name == WHOLE_RUN or name.endswith("_CALL"):
        return WRAPPER_COST
    if "conv" in name.lower() or "mm" in name.lower():
        return HEAVY_COST
    return LIGHT_COST
