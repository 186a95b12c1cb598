"""The op and the layer that make a planned tensor."""

from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex, Layer
from etscope.etrecord.provenance import common_ancestor
from etscope.inspector.attribution.model import MethodModel
from etscope.program.lifetimes import Lifetime
from etscope.program.model import Tensor


def op_that_makes(model: MethodModel, life: Lifetime) -> str | None:
    """For a delegate's output, return the backend."""
    if life.writer is None or model.listing is None:
        return None
    entry = model.listing[life.writer]
    return entry.op or entry.backend


def layer_that_makes(model: MethodModel, tensor: Tensor, life: Lifetime) -> Layer:
    if life.writer is None:
        is_named_buffer = life.is_state and tensor.name
        return Layer(module=tensor.name.rpartition(".")[0]) if is_named_buffer else Layer()
    if model.graph and life.writer in model.maps.delegates:
        return _layer_inside_delegate(model.graph, set(model.maps.handles.get(life.writer, ())), tensor)
    link = model.links({}).by_instruction.get(life.writer)
    return link.layer if link else Layer()


def _layer_inside_delegate(index: GraphIndex, handles: set[int], output: Tensor) -> Layer:
    """No file says which node makes a delegate's output. Take those whose result has its shape and leaves the delegate.

    If they are of several layers, the answer is the smallest module that holds them all.
    """

    def has_its_shape(node: Node) -> bool:
        return any(result.dynamic or result.shape == output.shape for result in index.output_types(node))

    def leaves_delegate(node: Node) -> bool:
        is_returned = any(name in index.graph.output_names for name in node.outputs)
        return is_returned or any(user.handle not in handles for user in index.graph.users(node))

    fitting = [node for node in index.nodes(tuple(handles)) if has_its_shape(node)]
    leaving = [node for node in fitting if leaves_delegate(node)]
    layers = [index.layer(node) for node in leaving or fitting]
    places = {(layer.module, layer.source) for layer in layers if layer.module is not None}
    if len(places) == 1:
        module, source = places.pop()
        return Layer(module=module, source=source)
    return Layer(module=common_ancestor({module for module, _ in places}))
