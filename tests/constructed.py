"""Traces with chosen events and times, for what no runtime on this computer produces."""

import shutil

import numpy as np
from executorch.devtools.etdump import schema_flatcc as schema
from executorch.devtools.etdump.serialize import serialize_to_etdump_flatcc

from etscope.etdump.merge import merge, select_blocks
from etscope.etdump.reader import read_trace
from etscope.etdump.writer import encode_trace
from tests import models, oracle


def own(name, instruction, start, end):
    return schema.Event(schema.ProfileEvent(name, 0, instruction, -1, None, b"", start, end), None, None)


def delegated(debug_id, start, end, metadata=b""):
    number, text = (debug_id, None) if isinstance(debug_id, int) else (-1, debug_id)
    return schema.Event(schema.ProfileEvent(None, 0, 0, number, text, metadata, start, end), None, None)


def one_delegate_call(events, start=1_000, end=2_001_000):
    return [*events, own("DELEGATE_CALL", 0, start, end), own("Method::execute", 0, start - 500, end + 500)]


def serialized(*runs):
    """By ExecuTorch's own serializer."""
    return serialize_to_etdump_flatcc(
        schema.ETDumpFlatCC(0, [schema.RunData("Execute", -1, [], events) for events in runs])
    )


def record_of_backend(folder, backend, handles_by_id):
    """A real record of steps.0, tanh, steps.1, tanh (handles 1 to 4) in one call, filed under another backend."""
    program = oracle.export(folder, {"forward": models.chain(4, 4, 4)}, xnnpack=True)
    record = program.get_etrecord()
    record._delegate_map = {"forward": {0: {"name": backend, "delegate_map": handles_by_id}}}
    record.save(folder / "model.etrecord")
    (folder / "model.pte").unlink()


def retimed(capture, folder, *, seed, runs=30, slower=lambda name, instruction, run: 1, speed=1.0, noise=0.02):
    """A real capture's events, with steady times that depend only on each event's name. Returns the folder."""
    folder.mkdir(parents=True)
    for name in ("model.pte", "model.etrecord"):
        shutil.copy(capture.folder / name, folder)
    real = read_trace(capture.folder / "trace.etdp")
    one = select_blocks(real, np.arange(len(real.blocks.name)) == 1)
    one.debug = type(one.debug)()
    trace, generator = merge("trace", [one] * runs) if runs > 1 else one, np.random.default_rng(seed)
    now = call_start = run_start = 1000
    for row, (code, instruction, run) in enumerate(
        zip(trace.profile.name, trace.profile.instruction, trace.profile.block, strict=True)
    ):
        name = trace.text(code)
        start = run_start if name == "Method::execute" else call_start if name.endswith("_CALL") else now
        cost = (
            500
            if name.endswith("_CALL") or name == "Method::execute"
            else 400_000
            if any(word in name.lower() for word in ("conv", "gemm", "mm"))
            else 20_000
        )
        now += int(cost * speed * slower(name, instruction, run) * generator.lognormal(0, noise))
        trace.profile.start[row], trace.profile.end[row] = start, now
        call_start = now if name.endswith(("_CALL", "::execute")) else call_start
        run_start = now if name == "Method::execute" else run_start
    (folder / "trace.etdp").write_bytes(encode_trace(trace))
    return folder
