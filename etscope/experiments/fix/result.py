"""What `fix` returns."""

from dataclasses import dataclass, field

from etscope.support.results import INTERNAL, WHERE_USED, Result, Word


class FixVerdict(Word):
    """The verdicts, from the one that matters most."""

    FAILED = "failed"
    FASTER = "faster"
    NOTHING_TO_GAIN = "nothing to gain"


@dataclass(frozen=True, kw_only=True)
class RewriteRow:
    program: int | None = field(default=None, metadata=WHERE_USED)  # If a command made several.
    rewrite: str
    places: int
    kept: bool
    # The times are of the layers that it changed, which other rewrites may have changed too.
    base_time: float | None = None
    new_time: float | None = None
    unit: str = "ms"
    layers: str
    change: str
    reason: str | None = None  # Why it was not kept.


@dataclass(frozen=True, eq=False, kw_only=True)
class Fixing(Result[RewriteRow]):
    """Its times, bytes and SNRs are of the original program and of the best one, which may be the same."""

    row_type = RewriteRow
    verdict: FixVerdict
    speedup: float = 1.0
    base_time: float | None = None  # Of one call of each method, in ms.
    new_time: float | None = None
    base_bytes: int
    new_bytes: int
    base_snr_db: float | None = None  # Against eager PyTorch, for the worst output of any call.
    new_snr_db: float | None = None
    lowerings: int
    code: str | None = None  # The line that keeps the gain.
    headline: str = field(metadata=INTERNAL)

    def conclusion(self) -> list[str]:
        return [self.headline, f"To keep the gain, before lowering: {self.code}"] if self.code else [self.headline]
