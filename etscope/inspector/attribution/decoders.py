"""Which methods are a language model's decoder: they take tokens, and keep a cache of the ones before."""

import re
from dataclasses import dataclass

from etscope.etrecord.graph import Ref
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.timings import Timings
from etscope.ops import kinds
from etscope.ops.names import OpName
from etscope.program.model import Tensor
from etscope.program.state import mutable_buffers
from etscope.tensors.data import TensorType

_CACHE_NAME = re.compile(r"cache(?!_pos)|past|(^|_)kv")
_POSITION_NAME = re.compile(r"pos")
_INDEX_TYPES = ("int64", "int32")
_EMBEDDED_RANK = 3  # [batch, token, width]


@dataclass(frozen=True, kw_only=True)
class Input:
    place: int
    name: str  # Empty with no record.
    type: TensorType


@dataclass(frozen=True, kw_only=True)
class Signature:
    """Where a method takes its tokens and their position. A trace alone does not say."""

    tokens: Input | None = None  # Their ids, or for the decoder of a multimodal model their embeddings.
    position: Input | None = None

    @property
    def token_axis(self) -> int:
        return -1 if self.tokens is None or self.tokens.type.dtype in _INDEX_TYPES else -2

    @property
    def fixed_count(self) -> int | None:
        if self.tokens is None or self.tokens.type.dynamic:
            return None
        return self.count(self.tokens.type.shape)

    def count(self, shape: tuple[int, ...]) -> int | None:
        """The tokens in each sequence of a token input with this shape."""
        if self.tokens is None or len(shape) != len(self.tokens.type.shape):
            return None
        return shape[self.token_axis] if shape else 1


def inputs_of(model: MethodModel) -> list[Input]:
    """Its tensors, and its whole numbers as tensors with no dimensions."""
    graph = model.graph.graph if model.graph else None
    ports = [port for port in graph.inputs if port.kind == "user_input"] if graph else []
    names = [port.value.name if isinstance(port.value, Ref) else "" for port in ports]
    types: list[TensorType | None] = [graph.types.get(name) for name in names] if graph else []
    if model.method:
        types = [_type_of(model.method.values[index]) for index in model.method.inputs]
    if len(names) != len(types):
        names = [""] * len(types)
    return [Input(place=place, name=names[place], type=each) for place, each in enumerate(types) if each]


def _type_of(value: object) -> TensorType | None:
    if isinstance(value, Tensor):
        return value.type
    return TensorType("int64", ()) if type(value) is int else None


def signature_of(model: MethodModel | None) -> Signature:
    if model is None:
        return Signature()
    inputs = inputs_of(model)
    indices = [each for each in inputs if each.type.dtype in _INDEX_TYPES]
    ids = [each for each in indices if not _POSITION_NAME.search(each.name)]
    embedded = [each for each in inputs if each not in indices and len(each.type.shape) == _EMBEDDED_RANK]
    tokens = max(ids, key=lambda each: len(each.type.shape), default=None)
    has_only_a_position = len(indices) == 1 and len(indices[0].type.shape) < 2 and not _embeds(model)
    if embedded and (tokens is None or has_only_a_position):
        tokens = embedded[0]
    others = [each for each in indices if each is not tokens]
    named = [each for each in others if _POSITION_NAME.search(each.name)]
    # With no names, a second input that has a batch may as well be an attention mask.
    flat = [each for each in others if not each.name and len(each.type.shape) < 2]
    return Signature(tokens=tokens, position=next(iter(named + flat), None))


def is_decoder(timings: Timings, method: str) -> bool:
    """A model that embeds tokens and remembers none, such as BERT, is not one; nor is one with state and no tokens."""
    if any(site.method == method and site.operator in kinds.CACHE_UPDATES for site in timings.sites):
        return True
    model = timings.models.get(method)
    if model is None:
        return False
    inputs = inputs_of(model)
    if not any(each.type.dtype in _INDEX_TYPES for each in inputs):
        return False
    if any(operator in kinds.CACHE_UPDATES for operator in _operators(model)):
        return True
    program = timings.capture.program
    is_exported_as_one = program is not None and "use_kv_cache" in program.methods  # `export_llm` adds it.
    takes_tokens = is_exported_as_one or _embeds(model)
    return takes_tokens and (_has_state(model) or any(_CACHE_NAME.search(each.name) for each in inputs))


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
