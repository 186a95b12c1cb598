"""Traces with chosen events and times, for what no runtime on this computer produces."""

from executorch.devtools.etdump import schema_flatcc as schema
from executorch.devtools.etdump.serialize import serialize_to_etdump_flatcc

from tests import models, oracle, retiming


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


def retimed(capture, folder, **options):
    return retiming.retimed(capture.folder, folder, **options)
