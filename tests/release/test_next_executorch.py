"""What is newer than etscope costs that one thing its link or its replay, and nothing else."""

import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import etscope
from etscope.backends.xnnpack.cutting import cut
from etscope.backends.xnnpack.payload import read_payload, sections
from etscope.program.cutting import compacted, first_instructions
from etscope.program.reader import read_program
from etscope.program.writer import encode_program
from tests import future, oracle
from tests.future import Schema

pytestmark = pytest.mark.torch

NEW_TABLE = "table Future { name: string; sizes: [long]; }"
NEW_FIELDS = "flag: bool; count: uint; ratio: double; label: string; inner: Future; inners: [Future];"
NEW_VALUES = {
    "flag": True,
    "count": 16,  # It could be taken for a reference.
    "ratio": 0.5,
    "label": "later",
    "inner": {"name": "one", "sizes": [1 << 40, 2]},
    "inners": [{"name": "two"}, {"sizes": [3]}],
}


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """XNNPACK runs the layers 0 to 2, and ExecuTorch's own kernels the others."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("present")
    layers = nn.Linear(8, 16), nn.Sigmoid(), nn.Linear(16, 4), nn.LayerNorm(4), nn.Softplus()
    inputs = (torch.randn(2, 8),)
    (outputs, *_) = oracle.capture(folder, nn.Sequential(*layers).eval(), inputs, xnnpack=True, debug_bytes=1 << 16)
    np.savez(folder / "calls.npz", **{"0/forward/in0": inputs[0].numpy(), "0/forward/out0": outputs[0].numpy()})
    return folder


@pytest.fixture
def folder(captured, tmp_path):
    return future.copy_of(captured, tmp_path)


def layers_by_event(folder):
    table = etscope.Inspector.open(folder).table("event")
    return {(row.instruction, row.name): row.module for row in table.dropna(subset="module").itertuples()}


def edit_payload(folder, schema, edit):
    program = read_program((folder / "model.pte").read_bytes())
    delegate = program.methods["forward"].delegates[0]
    delegate.payload = future.edited_payload(delegate.payload, schema, edit)
    (folder / "model.pte").write_bytes(b"".join(encode_program(program)))


def every_command_works(cli, folder):
    for command in ("inspect", "triage", "memory"):
        cli(command, folder)
    cli("info", folder / "model.pte")
    cli("report", folder, "-o", folder.parent / "report.html")


def new_node(document):
    document["xnodes"][1]["xnode_union_type"] = "XNNFuture"


def new_node_field(document):
    document["xnodes"][1]["xnode_union"]["steepness"] = 2.0


def new_number_format(document):
    document["xvalues"][1]["xvalue_union"]["datatype"] = "xnn_datatype_future"


def new_kind_of_value(document):
    document["xvalues"][1]["xvalue_union_type"] = "XNNFutureValue"


NEXT_PAYLOAD = Schema(
    future.PAYLOAD,
    {
        "XNodeUnion": "XNNSpare: _XNNNode1x1, XNNFuture: _XNNNode1x1,",
        "_XNNNode1x1": "steepness: float;",
        "XNNDatatype": "xnn_datatype_future = 40,",
        "XValueUnion": "XNNFutureValue: XNNTensorValue,",
    },
)


@pytest.mark.parametrize("edit", [new_node, new_node_field, new_number_format, new_kind_of_value])
def test_news_in_a_payload_cost_only_its_replay(cli, captured, folder, edit):
    edit_payload(folder, NEXT_PAYLOAD, edit)
    every_command_works(cli, folder)
    assert layers_by_event(folder) == layers_by_event(captured)
    inspector = etscope.Inspector.open(folder)
    assert len(set(inspector.notes) - set(etscope.Inspector.open(captured).notes)) == 1
    assert inspector.numerics().attrs["verdict"] == "match"
    with pytest.raises(etscope.ExecutionError):
        etscope.runtime.load(folder / "model.pte").load_method()


def test_an_unknown_kernel_leaves_the_others_their_layers(captured, folder):
    edit_payload(folder, NEXT_PAYLOAD, new_node)
    trace = folder / "trace.etdp"
    trace.write_bytes(trace.read_bytes().replace(b"Sigmoid", b"Futuris"))
    assert sorted(layers_by_event(folder).values()) == sorted(layers_by_event(captured).values())


def replace_in_record(folder, old, new):
    path = folder / "model.etrecord"
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in data for data in members.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data.replace(old, new) if data.startswith(b"{") else data)


def test_a_new_op_that_xnnpack_builds_of_old_nodes_is_linked(captured, folder):
    replace_in_record(folder, b"aten.sigmoid.default", b"aten.future.default")
    assert layers_by_event(folder) == layers_by_event(captured)


@pytest.mark.parametrize("side", ["program", "record"])
def test_an_op_that_a_new_pass_replaces_loses_only_its_own_layer(captured, folder, side):
    if side == "record":
        replace_in_record(folder, b"aten.native_layer_norm.default", b"aten.future.default")
    else:
        for path in (folder / "model.pte", folder / "trace.etdp"):
            path.write_bytes(path.read_bytes().replace(b"native_layer_norm", b"future_layer_kind"))
    assert set(layers_by_event(captured).values()) - set(layers_by_event(folder).values()) == {"3"}


def test_a_known_op_in_its_place_still_makes_the_record_foreign(folder):
    replace_in_record(folder, b"aten.native_layer_norm.default", b"aten.cumsum.default")
    with pytest.raises(etscope.MismatchError):
        etscope.Inspector.open(folder)


def new_instruction(document):
    instruction = document["execution_plan"][0]["chains"][0]["instructions"][-1]
    instruction["instr_args_type"] = "FutureCall"


def new_value(document):
    value = next(value for value in document["execution_plan"][0]["values"] if value["val_type"] == "Double")
    value |= {"val_type": "Future", "val": {"name": "later"}}


def new_dtype(document):
    method = document["execution_plan"][0]
    method["values"][method["outputs"][0]]["val"]["scalar_type"] = "FUTURE"


NEXT_PROGRAM = Schema(
    future.PROGRAM,
    {"InstructionArguments": "FutureCall: KernelCall,", "KernelTypes": "Future,", "ScalarType": "FUTURE = 60,"},
    NEW_TABLE,
)


@pytest.mark.parametrize("edit", [new_instruction, new_value, new_dtype])
def test_news_in_a_program_cost_only_its_replay(cli, captured, folder, edit):
    future.edit_program(folder / "model.pte", NEXT_PROGRAM, edit)
    every_command_works(cli, folder)
    assert set(layers_by_event(folder).values()) == set(layers_by_event(captured).values())
    assert len(set(etscope.Inspector.open(folder).notes) - set(etscope.Inspector.open(captured).notes)) >= 1
    with pytest.raises(etscope.ExecutionError):
        etscope.runtime.load(folder / "model.pte").load_method()
    rewritten = b"".join(encode_program(read_program(folder / "model.pte")))
    assert instructions_and_kinds(rewritten) == instructions_and_kinds((folder / "model.pte").read_bytes())


def instructions_and_kinds(program):
    (method,) = NEXT_PROGRAM.decode(program, "--defaults-json")["execution_plan"]
    values = [
        (value["val_type"], value["val"].get("scalar_type"), value["val"].get("name")) for value in method["values"]
    ]
    return method["chains"][0]["instructions"], values


def tables_of_program(document):
    """Those that a rewritten program keeps, by their names in the schema."""
    (method,) = document["execution_plan"]
    (chain,) = method["chains"]
    calls = [(entry["instr_args_type"], entry["instr_args"]) for entry in chain["instructions"]]
    tensors = [value["val"] for value in method["values"] if value["val_type"] == "Tensor"]
    return {
        "Program": [document],
        "NamedData": document["named_data"],
        "ExecutionPlan": [method],
        "Chain": [chain],
        "Instruction": chain["instructions"],
        "KernelCall": [call for kind, call in calls if kind == "KernelCall"],
        "DelegateCall": [call for kind, call in calls if kind == "DelegateCall"],
        "Operator": method["operators"],
        "BackendDelegate": method["delegates"],
        "Tensor": tensors,
        "AllocationDetails": [tensor["allocation_info"] for tensor in tensors if "allocation_info" in tensor],
    }


def add_new_values(tables):
    for table in (table for listed in tables.values() for table in listed):
        table |= NEW_VALUES


def lacking_new_values(tables):
    assert all(tables.values())
    return [name for name, listed in tables.items() if any(table | NEW_VALUES != table for table in listed)]


def test_a_rewritten_program_keeps_the_fields_that_are_not_known(cli, folder):
    path = folder / "model.pte"
    names = tables_of_program(Schema(future.PROGRAM).decode(path.read_bytes()))
    # A field's place in its table is all that a file keeps of it, so this stands for 1.6's `scratch` on 1.5 too.
    padding = {"DelegateCall": "" if "scratch" in future.schema_text(future.PROGRAM) else "scratch: [Future];"}
    schema = Schema(future.PROGRAM, {name: padding.get(name, "") + NEW_FIELDS for name in names}, NEW_TABLE)
    future.edit_program(path, schema, lambda document: add_new_values(tables_of_program(document)))
    every_command_works(cli, folder)
    assert etscope.bisect(folder).attrs["verdict"] == "match"

    program = read_program(path.read_bytes())
    method = program.methods["forward"]
    program.methods["forward"] = compacted(first_instructions(method, len(method.instructions), method.outputs))
    path.write_bytes(b"".join(encode_program(program)))
    assert lacking_new_values(tables_of_program(schema.decode(path.read_bytes()))) == []
    saved = np.load(folder / "calls.npz")
    ((output,),) = oracle.run(folder, [("forward", (torch.tensor(saved["0/forward/in0"]),))], trace=None)
    assert np.array_equal(output, saved["0/forward/out0"])


def tables_of_payload(document):
    values = document["xvalues"]
    return {"XNNGraph": [document], "XValue": values, "XNNTensorValue": [value["xvalue_union"] for value in values]}


def test_a_cut_payload_keeps_the_fields_that_are_not_known(captured):
    schema = Schema(future.PAYLOAD, dict.fromkeys(("XNNGraph", "XValue", "XNNTensorValue"), NEW_FIELDS), NEW_TABLE)
    payload = read_program(captured / "model.pte").methods["forward"].delegates[0].payload
    payload = future.edited_payload(payload, schema, lambda document: add_new_values(tables_of_payload(document)))
    part = schema.decode(sections(cut(payload, read_payload(payload), {1, 2}).payload)[0])
    assert [node["xnode_union_type"] for node in part["xnodes"]] == ["XNNSigmoid", "XNNFullyConnected"]
    assert lacking_new_values(tables_of_payload(part)) == []


def test_new_events_in_a_trace_are_passed_over(cli, captured, folder):
    schema = Schema(
        future.TRACE, {"Event": "future: Future;", "ValueType": "Future,", "ScalarType": "FUTURE = 60,"}, NEW_TABLE
    )
    document = schema.decode((folder / "trace.etdp").read_bytes(), "--size-prefixed")
    for block in document["run_data"]:
        logged = [event["debug_event"]["debug_entry"] for event in block.get("events", ()) if "debug_event" in event]
        if logged:
            logged[2]["tensor"]["scalar_type"] = "FUTURE"
            logged[3]["val"] = "Future"
            block["events"].insert(3, {"future": {"name": "later"}})
    (folder / "trace.etdp").write_bytes(schema.encode(document, "--size-prefixed"))
    every_command_works(cli, folder)
    inspector, before = etscope.Inspector.open(folder), etscope.Inspector.open(captured)
    assert inspector.table("event")["self_time"].tolist() == before.table("event")["self_time"].tolist()
    assert len(set(inspector.notes) - set(before.notes)) == 1
    assert inspector.numerics().attrs["verdict"] == "match"
