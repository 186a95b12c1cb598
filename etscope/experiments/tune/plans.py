"""What can be chosen: a precision for each layer, and one option for the whole program."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

# `recipe.py` spells these out, since it stands alone.
DYNAMIC = "dynamic int8"
STATIC = "static int8"
FOUR_BIT = "4-bit"
INT8_TABLE = "int8 table"
FOUR_BIT_TABLE = "4-bit table"
# What each uniform export gives a layer, and an embedding.
UNIFORM = {DYNAMIC: (DYNAMIC, INT8_TABLE), STATIC: (STATIC, INT8_TABLE), FOUR_BIT: (FOUR_BIT, FOUR_BIT_TABLE)}

Choice = tuple[str, str]  # A layer's module, and a precision.
Choices = frozenset[Choice]  # A layer that is not among them stays in float.


@dataclass(frozen=True, kw_only=True)
class PrecisionPlan:
    choices: Choices = field(default_factory=frozenset)
    channels_last: bool = False

    @property
    def by_layer(self) -> dict[str, str]:
        return dict(sorted(self.choices))

    def in_words(self, layers: int) -> str:
        counts: Mapping[str, int] = Counter(sorted(precision for _, precision in self.choices))
        parts = [f"{count} {name}" for name, count in {"float": layers - len(self.choices), **counts}.items() if count]
        return ", ".join([*parts, "channels-last"] if self.channels_last else parts)
