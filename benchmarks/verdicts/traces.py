"""Edits of a real trace, through ExecuTorch's own serializer."""

from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc, serialize_to_etdump_flatcc

from benchmarks.verdicts.program_faults import raw
from tests import oracle


def keep_outputs_only(folder):
    """As the runtime logs at its `ProgramOutputs` level, which its Python binding cannot set."""
    path = folder / "trace.etdp"
    trace = deserialize_from_etdump_flatcc(path.read_bytes())
    for block in trace.run_data:
        block.events = [event for event in block.events or [] if not event.debug_event or _is_output(event)]
    path.write_bytes(serialize_to_etdump_flatcc(trace))


def rewrite_outputs(folder, before, after):
    """Write the changed outputs of each call over the logged ones, and over the same results of their kernels."""
    buffer = (folder / "debug.bin").read_bytes()
    with open(folder / "debug.bin", "r+b") as file:
        for block, olds, news in zip(oracle.decoded_blocks(folder / "trace.etdp"), before, after, strict=True):
            events = [event for event in block.events if event.debug_event]
            logged = [_tensors(event)[0] for event in events if _is_output(event)][-len(olds) :]
            inner = [tensor for event in events if not _is_output(event) for tensor in _tensors(event)]
            for output, old, new in zip(logged, olds, news, strict=True):
                old_bytes, new_bytes = (raw(tensor.permute(old.dim_order())) for tensor in (old, new))
                if not buffer.startswith(old_bytes, output.offset):
                    raise ValueError(f"{folder}: the trace does not hold the output that the runtime returned")
                twins = [tensor for tensor in inner if tensor.sizes == output.sizes]
                twins = [twin for twin in twins if buffer.startswith(old_bytes, twin.offset)]
                for tensor in [output, *twins] if new_bytes != old_bytes else []:
                    file.seek(tensor.offset)
                    file.write(new_bytes)


def _is_output(event):
    flag = event.debug_event.debug_entry.output
    return bool(flag and flag.bool_val)


def _tensors(event):
    entry = event.debug_event.debug_entry
    if entry.tensor_list:
        return entry.tensor_list.tensors
    return [entry.tensor] if entry.tensor else []
