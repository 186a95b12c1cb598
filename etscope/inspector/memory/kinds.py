"""Each method's memory in three totals: weights, state and activations. They add up to the program's."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from etscope.etrecord.provenance import any_block
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.memory.measured import measured_bytes, measured_methods, measured_note
from etscope.inspector.memory.sizes import MAX_BYTES, chosen_models, delegate_notes
from etscope.inspector.memory.state import named_buffers, separate_state_notes, shared_arena_note
from etscope.inspector.memory.tied import Copy, TiedWeights, tied_weights
from etscope.inspector.memory.weight_uses import WeightUse, first_uses, weight_uses
from etscope.program.model import Method
from etscope.program.state import SHARED_ARENA, methods_with_shared_arena, mutable_buffers
from etscope.support.caller import hint
from etscope.support.garbage import gc_paused
from etscope.support.results import Result, Word
from etscope.support.wording import listed

# As in kv_cache.k_cache, key_cache_0, cache_v, past_keys, attn.keys, static_cache.layers.0.values, or just cache.
_KEYS_OR_VALUES = r"(k|v|keys?|values?)"
_KV_CACHE = re.compile(
    rf"(?<![a-z])((kv|{_KEYS_OR_VALUES})_?caches?|(cached?|past)_{_KEYS_OR_VALUES})(?![a-z]|\.\w*pos)"
    rf"|(cache|attn|attention)[\w.]{{0,100}}\.{_KEYS_OR_VALUES}$"
    r"|(^|\.)(cache|kv)$"
)
_NAMES_SHOWN = 4


class MemoryKind(Word):
    WEIGHTS = "weights"
    STATE = "state"
    ACTIVATIONS = "activations"
    MEASURED = "measured"  # Of the whole process, and so no part of the sum.


PLANNED_KINDS = (MemoryKind.WEIGHTS, MemoryKind.STATE, MemoryKind.ACTIVATIONS)


@dataclass(frozen=True, kw_only=True)
class KindSize:
    method: str
    kind: MemoryKind
    bytes: int


@dataclass(frozen=True, kw_only=True)
class StateBuffer:
    method: str
    name: str | None
    tensor: str
    bytes: int
    is_kv_cache: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class KindSizes(Result[KindSize]):
    row_type = KindSize
    kv_cache_bytes: int | None  # None if some of the state has no name to tell it by.
    buffers: Sequence[StateBuffer]
    tied_weights: Sequence[TiedWeights]


@gc_paused()
def kind_table(profile: Profile, method: str | None) -> KindSizes:
    models = chosen_models(profile, method)
    sharing = methods_with_shared_arena(profile.capture.require_program("memory"))
    uses = weight_uses(profile.capture, models)
    buffers = _state_buffers(models, sharing)

    sizes = Counter[tuple[str, MemoryKind]]()
    for use in first_uses(uses):
        sizes[use.model.name, MemoryKind.WEIGHTS] += use.bytes
    for buffer in buffers:
        sizes[buffer.method, MemoryKind.STATE] += buffer.bytes
    for model in models:
        assert model.method is not None
        sizes[model.name, MemoryKind.ACTIVATIONS] = _activation_bytes(model.method, shares=model.name in sharing)
    # A constant method, such as get_max_seq_len, has no instructions and needs no memory.
    working = [model.name for model in models if model.method and model.method.instructions]
    rows = [
        KindSize(method=name, kind=kind, bytes=min(sizes[name, kind], MAX_BYTES))
        for name in working
        for kind in PLANNED_KINDS
    ]

    tied = tied_weights(uses)
    notes = [*_state_notes(buffers), *map(_tied_note, tied), *_weight_notes(uses)]
    if counted_under := next((model.name for model in models if model.name in sharing), None):
        notes.append(shared_arena_note(sharing, counted_under=counted_under))
    notes += separate_state_notes(profile) + delegate_notes(models)
    if measured := _measured_row(profile, working):
        rows.append(measured)
        notes.append(measured_note(profile.capture))
    is_named = all(buffer.name for buffer in buffers)
    kv_cache_bytes = sum(buffer.bytes for buffer in buffers if buffer.is_kv_cache) if is_named else None
    return KindSizes(rows=rows, kv_cache_bytes=kv_cache_bytes, buffers=buffers, tied_weights=tied, notes=notes)


def _measured_row(profile: Profile, shown: list[str]) -> KindSize | None:
    """The size covers all methods that ran, so it goes under the first, and only if all of them are shown."""
    size = measured_bytes(profile.capture)
    methods = profile.capture.require_program("memory").methods
    ran = [name for name in measured_methods(profile.capture) if name in methods and methods[name].instructions]
    if size is None or not ran or not set(ran) <= set(shown):
        return None
    return KindSize(method=ran[0], kind=MemoryKind.MEASURED, bytes=min(size, MAX_BYTES))


def _state_buffers(models: list[MethodModel], sharing: list[str]) -> list[StateBuffer]:
    """Buffers in a shared arena count under the first of its methods, and take their name from any."""
    first_sharing = next((model.name for model in models if model.name in sharing), "")
    by_place: dict[Hashable, StateBuffer] = {}
    for model in models:
        owner = first_sharing if model.name in sharing else model.name
        for buffer in named_buffers(model):
            place = owner, buffer.tensor.placement or buffer.name
            if place not in by_place or buffer.name:
                by_place[place] = StateBuffer(
                    method=owner,
                    name=buffer.name,
                    tensor=str(buffer.tensor.type),
                    bytes=min(buffer.tensor.type.nbytes, MAX_BYTES),
                    is_kv_cache=_KV_CACHE.search((buffer.name or "").lower()) is not None,
                )
    return list(by_place.values())


def _activation_bytes(method: Method, *, shares: bool) -> int:
    """Return the size of the method's arenas, less the state that lies in them."""
    if shares:
        return sum(method.arena_sizes[:SHARED_ARENA])
    state = sum(buffer.tensor.type.nbytes for buffer in mutable_buffers(method) if buffer.tensor.placement)
    return max(sum(method.arena_sizes) - state, 0)


def _state_notes(buffers: list[StateBuffer]) -> list[str]:
    notes = []
    if cache := [buffer for buffer in buffers if buffer.is_kv_cache]:
        notes.append(f"The KV cache is {sum(buffer.bytes for buffer in cache):,} bytes of the state: {_names(cache)}.")
    if others := [buffer for buffer in buffers if buffer.name and not buffer.is_kv_cache]:
        size = sum(buffer.bytes for buffer in others)
        notes.append(f"{size:,} bytes of state are not named like a KV cache: {_names(others)}.")
    if unnamed := sum(buffer.bytes for buffer in buffers if not buffer.name):
        with_option = hint(" ({etrecord})")
        notes.append(
            f"{unnamed:,} bytes of state have no name to tell a KV cache by. "
            f"Names come from the ETRecord{with_option}, or an export with emit_mutable_buffer_names=True."
        )
    return notes


def _names(buffers: list[StateBuffer]) -> str:
    names = list(dict.fromkeys(any_block(buffer.name or "") for buffer in buffers))
    if len(names) > _NAMES_SHOWN:
        names[_NAMES_SHOWN - 1 :] = [f"{len(names) - _NAMES_SHOWN + 1} more"]
    return listed(names)


def _tied_note(tied: TiedWeights) -> str:
    embedding = _copy_in_words(tied.embedding, "an embedding")
    output_layer = _copy_in_words(tied.output_layer, "an output layer")
    return f"Tied weights are stored twice, for {embedding} and for {output_layer}: {tied.evidence}."


def _copy_in_words(copy: Copy, otherwise: str) -> str:
    size = "" if copy.bytes is None else f"{copy.bytes:,} bytes "
    return f"{copy.module or otherwise} ({size}in {copy.stored_in})"


def _weight_notes(uses: list[WeightUse]) -> list[str]:
    """Note the weights that methods share, and the payloads that count whole."""
    users: dict[Hashable, dict[str, None]] = defaultdict(dict)
    for use in uses:
        users[use.identity][use.model.name] = None
    shared = Counter[tuple[str, ...]]()
    for use in first_uses(uses):
        shared[tuple(users[use.identity])] += use.bytes
    notes = [
        f"{listed(methods)} share {size:,} bytes of weights, which count once, under {methods[0]}."
        for methods, size in shared.items()
        if len(methods) > 1
    ]
    if opaque := sorted({use.stored_in for use in uses if use.is_opaque}):
        notes.append(f"The payloads of {listed(opaque)} cannot be taken apart, so all of each counts as weights.")
    return notes
