"""The bytes of weights that each module has, and where the program stores them."""

from collections import Counter
from dataclasses import dataclass

from etscope.inspector.attribution.profile import Profile
from etscope.inspector.memory.sizes import MAX_BYTES, chosen_models, record_notes
from etscope.inspector.memory.weight_uses import first_uses, weight_uses
from etscope.support.garbage import gc_paused
from etscope.support.results import Result


@dataclass(frozen=True, kw_only=True)
class ModuleWeights:
    module: str | None
    stored_in: str  # "constants", "weights file" or a delegate's backend.
    bytes: int
    share: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Weights(Result[ModuleWeights]):
    row_type = ModuleWeights


@gc_paused()
def weight_table(profile: Profile, method: str | None) -> Weights:
    sizes = Counter[tuple[str | None, str]]()
    for use in first_uses(weight_uses(profile.capture, chosen_models(profile, method))):
        sizes[use.module, use.stored_in] += min(use.bytes, MAX_BYTES)
    total = sizes.total() or 1
    rows = [
        ModuleWeights(module=module, stored_in=stored_in, bytes=min(size, MAX_BYTES), share=size / total)
        for (module, stored_in), size in sizes.most_common()
    ]
    return Weights(rows=rows, notes=record_notes(profile))
