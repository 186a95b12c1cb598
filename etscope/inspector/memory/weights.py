"""The bytes of weights that each module has, and where the program stores them."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from etscope.capture.opening import Capture
from etscope.etrecord.layers import principal
from etscope.inspector.attribution.delegates import delegate_site, event_reader, reading_payload
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.memory.sizes import MAX_BYTES, Sizes, chosen_models, record_notes
from etscope.program.dataflow import accesses, tensors_among
from etscope.program.model import Delegate, DelegateCall, Tensor
from etscope.support.garbage import gc_paused


@dataclass(frozen=True, kw_only=True)
class ModuleWeights:
    module: str | None
    stored_in: str  # "constants", "weights file" or a delegate's backend.
    bytes: int
    share: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Weights(Sizes[ModuleWeights]):
    row_type = ModuleWeights
    size_columns = ("bytes",)


@dataclass(frozen=True, kw_only=True)
class _Use:
    """One instruction's use of one weight."""

    identity: Hashable  # Equal for the uses of the same stored bytes.
    module: str | None
    stored_in: str
    bytes: int


@gc_paused()
def weight_table(profile: Profile, method: str | None) -> Weights:
    first_uses: dict[Hashable, _Use] = {}  # A weight that layers share counts for the first.
    for model in chosen_models(profile, method):
        for use in _uses(profile.capture, model):
            first_uses.setdefault(use.identity, use)
    sizes = Counter[tuple[str | None, str]]()
    for use in first_uses.values():
        sizes[use.module, use.stored_in] += min(use.bytes, MAX_BYTES)
    total = sizes.total() or 1
    rows = [
        ModuleWeights(module=module, stored_in=stored_in, bytes=min(size, MAX_BYTES), share=size / total)
        for (module, stored_in), size in sizes.most_common()
    ]
    return Weights(rows=rows, notes=record_notes(profile))


def _uses(capture: Capture, model: MethodModel) -> Iterator[_Use]:
    method = model.method
    assert method is not None
    links = model.links({}).by_instruction
    for number, (instruction, access) in enumerate(zip(method.instructions, accesses(method), strict=True)):
        constants = [tensor for tensor in tensors_among(method, access.reads) if tensor.is_constant]
        for tensor in constants:
            named_owner = tensor.name.rpartition(".")[0] or None
            yield _Use(
                identity=_identity(tensor),
                module=links[number].layer.module if number in links else named_owner,
                stored_in="weights file" if tensor.external else "constants",
                bytes=tensor.type.nbytes,
            )
        if isinstance(instruction, DelegateCall):
            yield from _uses_in_delegate(capture, model, number, method.delegates[instruction.delegate])


def _identity(constant: Tensor) -> Hashable:
    """Its name in the weights file, or else the address of its bytes."""
    if constant.data is None:
        return constant.name
    return np.frombuffer(constant.data, np.uint8).ctypes.data


def _uses_in_delegate(capture: Capture, model: MethodModel, instruction: int, delegate: Delegate) -> Iterator[_Use]:
    with reading_payload(capture.require_program("memory").name, model, instruction):
        reader = event_reader(delegate.backend, model.extensions)
        weights = reader.weights_at(delegate_site(model, instruction), capture.named_data)
    if weights is None:  # The payload is opaque, so all of it counts.
        payload = delegate.payload
        yield _Use(identity=("payload", id(payload)), module=None, stored_in=delegate.backend, bytes=len(payload))
        return
    for handle, key, size in weights:
        yield _Use(identity=key, module=_module_of_handle(model, handle), stored_in=delegate.backend, bytes=size)


def _module_of_handle(model: MethodModel, handle: int | None) -> str | None:
    if model.graph is None or handle is None:
        return None
    node = principal(model.graph.nodes((handle,)))
    return model.graph.layer(node).module if node else None
