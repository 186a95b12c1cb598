"""Our reader and writer against ExecuTorch's own encoder and decoder."""

import numpy as np
import pytest
from executorch.devtools.etdump import schema_flatcc as schema
from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc, serialize_to_etdump_flatcc
from executorch.exir.scalar_type import ScalarType

from etscope import FormatError
from etscope.etdump.debug_buffer import logged_value
from etscope.etdump.reader import read_trace
from etscope.etdump.writer import encode_trace
from etscope.files.blob import open_blob
from tests import oracle

pytestmark = pytest.mark.torch


def profile_rows(trace):
    p = trace.profile
    return list(
        zip(
            p.block.tolist(),
            map(trace.text, p.name),
            p.instruction.tolist(),
            p.start.tolist(),
            p.end.tolist(),
            strict=True,
        )
    )


def their_profile_rows(document):
    events = [(number, event.profile_event) for number, block in enumerate(document.run_data) for event in block.events]
    return [(n, e.name or e.delegate_debug_id_str, e.instruction_id, e.start_time, e.end_time) for n, e in events if e]


@pytest.mark.parametrize("name", ["encoder_xnnpack", "loop", "two_methods"])
def test_events_equal_executorchs_decoding(real, name):
    data = (real(name).folder / "trace.etdp").read_bytes()
    assert profile_rows(read_trace(data)) == their_profile_rows(deserialize_from_etdump_flatcc(data))


def test_executorch_decodes_what_we_write(real):
    data = (real("encoder_xnnpack").folder / "trace.etdp").read_bytes()
    original, rewritten = (deserialize_from_etdump_flatcc(each) for each in (data, encode_trace(read_trace(data))))
    assert their_profile_rows(rewritten) == their_profile_rows(original)
    for ours, theirs in zip(rewritten.run_data, original.run_data, strict=True):
        tensors = [
            [event.debug_event and event.debug_event.debug_entry.tensor for event in block.events]
            for block in (ours, theirs)
        ]
        assert tensors[0] == tensors[1]


def every_kind_of_event():
    def value(kind, **content):
        empty = dict.fromkeys(
            ["tensor", "tensor_list", "int_value", "float_value", "double_value", "bool_value", "output"]
        )
        entry = schema.Value(val=kind, **empty | content)
        event = schema.DebugEvent(
            name="v",
            chain_index=0,
            instruction_id=4,
            delegate_debug_id_int=-1,
            delegate_debug_id_str=None,
            debug_entry=entry,
        )
        return schema.Event(None, None, event)

    transposed = schema.Tensor(ScalarType.SHORT, [2, 3], [1, 2], 4)
    kernel = schema.ProfileEvent(None, 0, 4, 17, None, b"", 5, 9)
    events = [
        schema.Event(kernel, None, None),
        schema.Event(None, schema.AllocationEvent(1, 4096), None),
        value("Int", int_value=schema.Int(-7)),
        value("Bool", bool_value=schema.Bool(True)),
        value("Float", float_value=schema.Float(0.5)),
        value("Double", double_value=schema.Double(0.25)),
        value("Tensor", tensor=transposed, output=schema.Bool(True)),
        value(
            "TensorList",
            tensor_list=schema.TensorList(
                [schema.Tensor(ScalarType.BFLOAT16, [1], [1], 0), schema.Tensor(ScalarType.FLOAT, [0, 3], [3, 1], -1)]
            ),
        ),
    ]
    return serialize_to_etdump_flatcc(
        schema.ETDumpFlatCC(0, [schema.RunData("Execute", 2, [schema.Allocator("scratch")], events)])
    )


@pytest.mark.parametrize("rewrite", [False, True])
def test_every_value_type_without_a_size_prefix(rewrite):
    trace = read_trace(every_kind_of_event())
    trace = read_trace(encode_trace(trace)) if rewrite else trace
    buffer = open_blob(b"\xc0\x3f\0\0" + np.arange(6, dtype="<i2").tobytes())
    values = [logged_value(trace, row, buffer) for row in range(len(trace.debug.kind))]
    assert values[:4] == [-7, True, 0.5, 0.25]
    assert [value.numpy().tolist() for value in values[4:]] == [[[0, 2, 4], [1, 3, 5]], [1.5], []]
    assert trace.debug.is_output.tolist() == [False] * 4 + [True, False, False]
    assert profile_rows(trace) == [(0, "17", 4, 5, 9)]
    assert (trace.allocations.size.tolist(), trace.text(trace.allocators.name[0])) == ([4096], "scratch")
    assert trace.blocks.bundled_input.tolist() == [2]


def test_capturing_bfloat16_corrupts_the_real_trace_and_we_say_so(real, tmp_path):
    source = real("bfloat16")
    (tmp_path / "model.pte").write_bytes((source.folder / "model.pte").read_bytes())
    oracle.run(tmp_path, source.calls, debug_bytes=1 << 16)
    with pytest.raises(FormatError, match="bfloat16"):
        read_trace(tmp_path / "trace.etdp")
