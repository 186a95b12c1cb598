"""Our tables against the installed wheel's schemas, kernels and partitioner. A new release fails here first."""

import re

import pytest

from etscope.backends.vulkan import payload as vulkan
from etscope.backends.xnnpack import layout as xnnpack
from etscope.backends.xnnpack import nodes, vocabulary
from etscope.backends.xnnpack.refusals import PARTITIONERS
from etscope.etdump import slots
from etscope.etdump.trace import ValueKind
from etscope.etrecord import graph_reader
from etscope.flatbuffer.layout import Bytes, TableLayout, Union, Vector
from etscope.ops.kernels import WITH_KERNEL
from etscope.program import bundle
from etscope.program import layout as program
from etscope.tensors import dtypes
from tests import future, oracle

pytestmark = pytest.mark.torch

SCALARS = {
    "bool": "bool", "byte": "i8", "ubyte": "u8", "short": "i16", "ushort": "u16", "int": "i32", "uint": "u32",
    "uint32": "u32", "long": "i64", "int64": "i64", "ulong": "u64", "uint64": "u64", "float": "f32", "double": "f64",
    "string": "str", "int32": "i32", "uint8": "u8",
}  # fmt: skip


class Schema:
    def __init__(self, path):
        text = future.schema_text(path) + future.schema_text("schema/scalar_type.fbs")
        self.root = re.search(r"root_type (\w+)", text)[1]
        self.tables, self.unions, self.enums, self.scalars = {}, {}, {}, dict(SCALARS)
        for kind, name, base, body in re.findall(r"(table|union|enum) (\w+)\s*(?::\s*(\w+))?\s*\{(.*?)\}", text, re.S):
            items = [item.strip() for item in body.split(",") if item.strip()]
            if kind == "table":
                self.tables[name] = re.findall(r"(\w+)\s*:\s*(\[?[\w.]+\]?)[^;]*;", body)
            elif kind == "union":
                self.unions[name] = [(item.split(":")[0], item.split(":")[-1].strip()) for item in items]
            else:
                self.scalars[name] = SCALARS[base]
                self.enums[name] = dict(re.match(r"(\w+)\s*=?\s*(\d*)", item).groups() for item in items)

    def differences(self, ours, theirs, path, *, whole):
        """Where a field of ours is not of the schema's type. A `whole` layout must also have every field."""
        theirs = theirs.replace("executorch_flatbuffer.", "")
        if isinstance(ours, TableLayout):
            yield from self._of_table(ours, self.tables[theirs], path, whole)
        elif isinstance(ours, Union):
            if len(ours.members) < len(self.unions[theirs]):
                yield f"{path} lacks {self.unions[theirs][len(ours.members) :]}"
            for (name, layout), (_, table) in zip(ours.members, self.unions[theirs], strict=False):
                yield from self.differences(layout, table, f"{path}.{name}", whole=whole)
        elif isinstance(ours, Vector) and theirs.startswith("["):
            yield from self.differences(ours.item, theirs[1:-1], path, whole=whole)
        elif theirs != "[ubyte]" if isinstance(ours, Bytes) else ours != self.scalars.get(theirs):
            yield f"{path} is {theirs}"

    def _of_table(self, ours, fields, path, whole):
        by_slot = {slot: field for _, slot, field in ours.fields}
        slot = 0
        for name, kind in fields:
            if slot in by_slot:
                yield from self.differences(by_slot[slot], kind, f"{path}.{name}", whole=whole)
            elif whole and slot >= ours.slots:
                yield f"{path} lacks {name}"
            slot += 2 if kind in self.unions else 1


LAYOUTS = {
    future.PROGRAM: program.PROGRAM,
    future.PAYLOAD: xnnpack.GRAPH,
    "extension/flat_tensor/serialize/flat_tensor.fbs": program.DATA,
    "devtools/bundled_program/schema/bundled_program_schema.fbs": bundle.LAYOUT,
    "backends/vulkan/serialization/schema.fbs": vulkan._GRAPH,  # It is only read, and only in part.
}


@pytest.mark.parametrize("path", LAYOUTS)
def test_a_layout_is_the_schemas(path):
    schema, layout = Schema(path), LAYOUTS[path]
    assert list(schema.differences(layout, schema.root, schema.root, whole=layout is not vulkan._GRAPH)) == []


def test_a_layout_that_lacks_something_is_noticed():
    schema = Schema(future.PROGRAM)
    assert list(schema.differences(TableLayout(offset="i32"), "DataSegment", "segment", whole=True)) == [
        "segment.offset is uint64",
        "segment lacks size",
    ]


def test_the_trace_has_the_known_kinds():
    schema = Schema(future.TRACE)
    assert len(schema.tables["Event"]) == slots.EventWrapper.COUNT
    assert len(schema.enums["ValueType"]) == len(ValueKind)
    assert set(map(int, schema.enums["ScalarType"].values())) <= dtypes.BY_CODE.keys()


def test_every_xnnpack_node_and_number_format_is_known():
    schema = Schema(future.PAYLOAD)
    kinds = [name.removeprefix("XNN") for name, _ in schema.unions["XNodeUnion"]]
    assert kinds == [name for name, _ in xnnpack._NODE.members][: len(kinds)]
    assert set(kinds) - vocabulary.OPS_OF_NODE.keys() == set()
    assert set(kinds) - nodes.FUNCTIONS.keys() == {"ScaledDotProductAttention"}  # No exporter writes it.
    formats = {int(code): name.removeprefix("xnn_datatype_") for name, code in schema.enums["XNNDatatype"].items()}
    assert formats == {0: "invalid"} | xnnpack.DTYPES


def test_the_ops_with_a_rule_are_the_partitioners():
    taken = PARTITIONERS[oracle.RELEASE].taken
    assert {f"{op}.{overload}" for op, overload in taken.items()} == set(
        oracle.XnnpackPartitioner().target_partitioner_configs
    )


def test_the_records_version_tells_the_release():
    from executorch.exir.serde import schema

    assert graph_reader.RELEASE_OF_SCHEMA["{}.{}".format(*schema.SCHEMA_VERSION)] == oracle.RELEASE


def test_every_kernel_is_familiar():
    listed = (future.WHEEL / "kernels/portable/functions.yaml").read_text()
    assert set(re.findall(r"^- (?:op|func): (\w+)(?:[.(]|$)", listed, re.M)) - WITH_KERNEL == set()
