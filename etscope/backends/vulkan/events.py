"""Vulkan logs nested `ETVK_*` spans on the CPU's clock, then each shader on the GPU's, with JSON for a name."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from etscope.backends.events import (
    Arithmetic,
    DelegateSite,
    EventReader,
    InnerValue,
    Kernel,
    StoredWeight,
    Unexplained,
    nest_by_time,
)
from etscope.backends.vulkan.copies import CASTS
from etscope.backends.vulkan.linking import OperatorLink, link
from etscope.backends.vulkan.operators import Operator, op_of
from etscope.backends.vulkan.origins import squeezed
from etscope.backends.vulkan.payload import VulkanPayload, read_named_sizes, read_payload
from etscope.backends.vulkan.shaders import Shader, operators_of, read_shaders
from etscope.backends.vulkan.weights import stored_weights
from etscope.etrecord.graph import Node
from etscope.ops import kinds
from etscope.tensors.data import TensorType

_SPAN = "ETVK_"
_RESIZE_SPAN = "ETVK_RESIZE"  # A run's sizes were not the bounds, which are all that the events give.
_LAYOUT_OPS = (
    *("clone", "view_copy", "squeeze_copy", "unsqueeze_copy", "expand_copy"),
    *("permute", "permute_copy", "t_copy"),
)
# An operator may dispatch these around its main shader, which alone does the arithmetic of a product.
_PREPARING = re.compile(r"(conv2d_|q8ta_)?im2col|col2im|quantize_and_pack|unpack_|transpose_cast")


class VulkanEvents(EventReader):
    def recognises(self, names: Sequence[str]) -> bool:
        return any(name.startswith(_SPAN) or '"kernel_name"' in name for name in names)

    def explain(self, site: DelegateSite) -> list[Kernel]:
        names = [event.name for event in site.events]
        texts = [name for name in names if not name.startswith(_SPAN)]
        shaders, operators = _with_operators(read_shaders(texts), site)
        links = link(operators, site)
        by_text = {
            text: _kernel(shader, links, resized=_RESIZE_SPAN in names)
            for text, shader in zip(texts, shaders, strict=True)
        }
        kernels = [replace(by_text[name]) if name in by_text else Kernel(name) for name in names]
        nest_by_time(site.events, kernels)
        return kernels

    def require_same_graph(self, site: DelegateSite) -> None:
        operators = site.decoded(read_payload).operators
        if site.handles_by_id and len(site.handles_by_id) != len(operators):
            raise Unexplained(f"it has {len(operators)} operators, and {len(site.handles_by_id)} in the record")
        link(list(operators.values()), site)

    def inner_values(self, site: DelegateSite, ids: Sequence[str]) -> dict[str, InnerValue]:
        return {}

    def arithmetic(self, compile_specs: Mapping[str, bytes] | None) -> Arithmetic:
        if compile_specs is None:
            return Arithmetic(may_be_half=True)
        return Arithmetic(is_half=any(compile_specs.get("force_fp16", b"")))

    def weights(self, site: DelegateSite, named_data: Mapping[str, memoryview]) -> list[StoredWeight]:
        return stored_weights(site)

    def named_data_sizes(self, payload: memoryview) -> dict[str, int]:
        return read_named_sizes(payload)


def _with_operators(shaders: list[Shader], site: DelegateSite) -> tuple[list[Shader], list[Operator]]:
    """Use the payload's operators if the events can be tied to them, since it also has those that dispatch nothing."""
    dispatched = [shader for shader in shaders if shader.target is not None]
    node_ids = [shader.node_id for shader in dispatched if shader.node_id is not None]
    if site.payload is not None and node_ids and len(node_ids) == len(dispatched):
        payload = site.decoded(read_payload)
        return [_tied_to(payload, shader) for shader in shaders], list(payload.operators.values())
    if site.handles_by_id and max(node_ids, default=0) >= len(site.handles_by_id):
        raise Unexplained(f"Vulkan ran an operator {max(node_ids)}, and the record has only {len(site.handles_by_id)}")
    if any(shader.operator is None for shader in dispatched):  # The dataflow has gaps.
        return shaders, []
    return shaders, operators_of(shaders)


def _tied_to(payload: VulkanPayload, shader: Shader) -> Shader:
    if shader.node_id is None:
        return shader
    stored = payload.operators.get(shader.node_id)
    if stored is None or stored.target != shader.target:
        there = stored.name if stored else "nothing"
        raise Unexplained(f"Vulkan ran {shader.target} as operator {shader.node_id}, where the payload has {there}")
    if shader.operator and not _shapes(shader.operator) <= _shapes(stored):
        raise Unexplained(f"Vulkan ran operator {shader.node_id} ({stored.name}) on other shapes than the payload's")
    return replace(shader, operator=stored)


def _shapes(operator: Operator) -> Counter[tuple[int, ...]]:
    return Counter(squeezed(tensor.type) for tensor in (*operator.inputs.values(), *operator.outputs) if tensor.type)


def _kernel(shader: Shader, links: Mapping[Operator, OperatorLink], *, resized: bool) -> Kernel:
    name = shader.name if shader.dispatch_id is None else f"{shader.name} #{shader.dispatch_id}"
    op = op_of(shader.target) if shader.target else None
    fields = {
        "kernel_name": shader.name,
        "operator": shader.target,
        "operator_id": shader.operator_id,
        "dispatch_id": shader.dispatch_id,
    }
    details = {key: str(value) for key, value in fields.items() if value is not None}
    kernel = Kernel(name=name, op=op, role=_role(shader, op), clock="gpu", unit="ns", details=details)
    operator = shader.operator
    if operator is None:
        return kernel
    operator_link = links.get(operator, OperatorLink())
    kernel.layer = operator_link.layer
    kernel.nodes = operator_link.nodes
    kernel.fused = _fused(operator, operator_link.nodes)
    if not _PREPARING.match(shader.name):
        kernel.inputs, kernel.outputs = _types(operator, resized=resized)
    return kernel


def _fused(operator: Operator, nodes: tuple[Node, ...]) -> tuple[str, ...]:
    """A pattern such as `rms_norm` has no node of its own, so all of its nodes are listed."""
    if operator.op == "sdpa_with_kv_cache":  # The record does not name the op that these nodes wrap.
        return tuple("update_cache" for _ in nodes[1:])
    is_pattern = len(nodes) > 1 and operator.op not in (nodes[0].op, "linear")
    return tuple(node.op for node in nodes) if is_pattern else ()


def _role(shader: Shader, op: str | None) -> str | None:
    if shader.is_staging or op in _LAYOUT_OPS:
        return "layout"
    if shader.is_blit or op in CASTS or op in kinds.QUANTIZATION:
        return "conversion"
    return None


def _types(operator: Operator, *, resized: bool) -> tuple[tuple[TensorType, ...], tuple[TensorType, ...]]:
    """Return the types of its inputs and of its outputs."""
    outputs = tuple(tensor.type for tensor in operator.outputs if tensor.type)
    inputs = operator.input_types
    if not resized:
        return inputs, outputs
    is_stored = [tensor.is_stored for tensor in operator.inputs.values() if tensor.type]
    inputs = tuple(replace(tensor, dynamic=not stored) for tensor, stored in zip(inputs, is_stored, strict=True))
    return inputs, tuple(replace(tensor, dynamic=True) for tensor in outputs)
