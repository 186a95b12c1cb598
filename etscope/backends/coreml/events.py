"""Core ML logs each op under its debug symbol, `output:operator`, with times that it estimates, in nanoseconds."""

import re
from collections.abc import Mapping

from etscope.backends.events import Arithmetic, DelegateSite, EventReader, Kernel, mapped_kernel
from etscope.etrecord.graph import Graph, Node
from etscope.etrecord.layers import GraphIndex
from etscope.ops import kinds

_COMPUTE_UNIT = re.compile(rb'"preferredComputeUnit"\s?:\s?"([^"]{1,40})"')
_PRODUCT_OPS = ("conv", "conv_transpose", "linear", "matmul")  # Core ML's names.
_PRODUCTS = kinds.FAMILIES["product"]
# Core ML folds these into the weights of the product before them, if their other inputs are constant.
_FOLDED = kinds.BATCH_NORMS | kinds.FAMILIES["arithmetic"]
_MAX_HOPS = 8  # More than are ever folded, and an end to a damaged graph that loops.


class CoreMlEvents(EventReader):
    def explain(self, site: DelegateSite) -> list[Kernel]:
        kernels = [mapped_kernel(site, event.name, event.name) for event in site.events]
        for kernel, event in zip(kernels, site.events, strict=True):
            kernel.clock = "coreml"
            kernel.unit = "ns"
            if ":" in event.name:
                kernel.stated_op = event.name.rpartition(":")[2]
                kernel.op = kernel.op or kernel.stated_op
            if unit := _COMPUTE_UNIT.search(event.metadata):
                kernel.details["compute_unit"] = unit[1].decode("utf-8", "replace")
        if site.graph:
            _link_to_products(kernels, site.graph)
        return kernels

    def arithmetic(self, compile_specs: Mapping[str, bytes] | None) -> Arithmetic:
        if compile_specs is None:
            return Arithmetic(may_be_half=True)
        return Arithmetic(is_half=compile_specs.get("model_compute_precision") != b"float32")  # Half is the default.


def _link_to_products(kernels: list[Kernel], index: GraphIndex) -> None:
    """Relink products and the casts added beside them, which carry the handle of the last op that was folded in."""
    for kernel in filter(lambda kernel: kernel.nodes, kernels):
        mapped = kernel.nodes[0]
        fused = _product_and_folded(mapped, index.owner[mapped])
        if kernel.stated_op == "cast" and mapped.operator not in kinds.COPIES:
            kernel.layer = index.layer(fused[0] if fused else mapped).inferred()
            kernel.op, kernel.nodes, kernel.inputs, kernel.outputs = "cast", (), (), ()
        elif kernel.stated_op in _PRODUCT_OPS and len(fused) > 1:
            product = fused[0]
            kernel.layer = index.layer(product).inferred()
            kernel.op, kernel.nodes = product.op, fused
            kernel.inputs, kernel.outputs = index.input_types(product), index.output_types(product)


def _product_and_folded(last: Node, graph: Graph) -> tuple[Node, ...]:
    """Return the product, if there is one, and the ops up to `last` that fold into it, in running order."""
    chain = [last]
    while len(chain) < _MAX_HOPS and chain[0].operator in _FOLDED:
        varying = [name for name in chain[0].inputs if name not in graph.constants]
        feeder = graph.producers.get(varying[0]) if len(varying) == 1 else None
        if feeder is None or len(graph.users(feeder)) > 1:
            break
        chain.insert(0, feeder)
    return tuple(chain) if chain[0].operator in _PRODUCTS else ()
