"""Which methods are a language model's decoder: they take tokens, and keep a cache of the ones before."""

import re

from etscope.etrecord.graph import Ref
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.timings import Timings
from etscope.ops import kinds
from etscope.ops.names import OpName
from etscope.program.signature import INDEX_TYPES, DecoderSignature, MethodInput, decoder_signature, method_inputs
from etscope.program.state import mutable_buffers

_CACHE_NAME = re.compile(r"cache(?!_pos)|past|(^|_)kv")


def inputs_of(model: MethodModel) -> list[MethodInput]:
    graph = model.graph.graph if model.graph else None
    ports = [port for port in graph.inputs if port.kind == "user_input"] if graph else []
    names = [port.value.name if isinstance(port.value, Ref) else "" for port in ports]
    if model.method:
        return method_inputs(model.method, names)
    types = graph.types if graph else {}
    return [MethodInput(place=place, name=name, type=types[name]) for place, name in enumerate(names) if name in types]


def signature_of(model: MethodModel | None) -> DecoderSignature:
    return decoder_signature(inputs_of(model), embeds=_embeds(model)) if model else DecoderSignature()


def is_decoder(timings: Timings, method: str) -> bool:
    """A model that embeds tokens and remembers none, such as BERT, is not one; nor is one with state and no tokens."""
    if any(site.method == method and site.operator in kinds.CACHE_UPDATES for site in timings.sites):
        return True
    model = timings.models.get(method)
    if model is None:
        return False
    inputs = inputs_of(model)
    if not any(argument.type.dtype in INDEX_TYPES for argument in inputs):
        return False
    if any(operator in kinds.CACHE_UPDATES for operator in _operators(model)):
        return True
    program = timings.capture.program
    is_exported_as_one = program is not None and "use_kv_cache" in program.methods  # `export_llm` adds it.
    takes_tokens = is_exported_as_one or _embeds(model)
    return takes_tokens and (_has_state(model) or any(_CACHE_NAME.search(argument.name) for argument in inputs))


def _operators(model: MethodModel) -> set[OpName | None]:
    operators = {entry.operator for entry in (model.listing or {}).values()}
    if model.graph:
        operators |= {node.operator for node in model.graph.graph.nodes}
    return operators


def _embeds(model: MethodModel) -> bool:
    return any(operator in kinds.EMBEDDINGS for operator in _operators(model))


def _has_state(model: MethodModel) -> bool:
    if model.method and mutable_buffers(model.method):
        return True
    return model.graph is not None and any(port.kind == "buffer_mutation" for port in model.graph.graph.outputs)
