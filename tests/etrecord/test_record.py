"""Records that real ExecuTorch wrote, against the models that they were made from."""

import pytest

from etscope import FormatError
from etscope.etrecord.graph_reader import read_graph
from etscope.etrecord.graph_writer import encode_graph
from etscope.etrecord.layers import GraphIndex
from etscope.etrecord.record import Record
from etscope.program.model import Tensor
from etscope.program.reader import read_program
from tests.archives import rezipped
from tests.stored import stored


def record_of(name):
    return Record(stored(name) / "model.etrecord")


def test_each_method_has_its_own_graph():
    record = record_of("two_methods")
    linear_layers = {
        method: [node.module for node in record.method_graph(method).nodes if node.op == "addmm"]
        for method in record.methods
    }
    assert linear_layers == {"first": ["steps.0"], "second": ["steps.0", "steps.1"]}
    assert record.method_graph("third") is None


def test_each_instruction_maps_to_a_node_of_its_own_op():
    record = record_of("conv")
    index = GraphIndex(record.method_graph("forward"))
    calls = read_program(stored("conv") / "model.pte").methods["forward"].instructions
    handles = record.methods["forward"].handles
    assert len(handles) == len(calls) > 0
    for number, call in enumerate(calls):
        assert call.op in [node.op for node in index.nodes(handles[number])]


def test_the_weights_are_those_in_the_program():
    record = record_of("chain")
    recorded = {tensor.numpy().tobytes() for tensor in record.weights(record.graph_name("forward")).values()}
    values = read_program(stored("chain") / "model.pte").methods["forward"].values
    constants = [value for value in values if isinstance(value, Tensor) and value.is_constant]
    assert len(recorded) == 2 * 12  # A weight and a bias for each layer.
    assert recorded == {tensor.over(tensor.data).numpy().tobytes() for tensor in constants}


def test_a_quantization_node_gets_the_layer_that_it_serves():
    graph = record_of("conv_int8").method_graph("forward")
    index = GraphIndex(graph)
    for convolution in (node for node in graph.nodes if node.op == "convolution"):
        layer = index.layer(graph.producers[convolution.argument("weight").name])
        assert (layer.module, layer.attribution) == (convolution.module, "inferred")


def described(graph):
    return [(node.name, node.target, node.inputs, node.outputs, node.handle, node.metadata) for _, node in graph.walk()]


@pytest.mark.parametrize("name", ["encoder", "conv_int8", "stateful"])
def test_a_graph_that_is_written_again_is_the_same(name):
    graph = record_of(name).method_graph("forward")
    again = read_graph(memoryview(encode_graph(graph)), "again")
    assert described(again) == described(graph)
    assert (again.inputs, again.outputs, again.types) == (graph.inputs, graph.outputs, graph.types)


def test_a_record_zipped_again_inside_a_folder_is_the_same(tmp_path):
    moved = Record(rezipped(stored("nan") / "model.etrecord", tmp_path / "zip", lambda name: f"model/{name}"))
    assert described(moved.method_graph("forward")) == described(record_of("nan").method_graph("forward"))


def test_a_record_whose_saving_failed_says_so(tmp_path):
    path = rezipped(stored("nan") / "model.etrecord", tmp_path / "zip", lambda name: name == "ETRECORD_V0" and name)
    with pytest.raises(FormatError, match="saving it failed part-way"):
        Record(path)
