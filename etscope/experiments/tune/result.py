"""What `tune` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from etscope.support.results import INTERNAL, WHERE_USED, PassOrFail, Result


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """If it was not `measured`, its time, bytes and accuracy are the predictions."""

    candidate: str
    time: float
    unit: str = "ms"
    bytes: int
    snr_db: float
    score: float | None = field(default=None, metadata=WHERE_USED)
    meets_floor: bool
    measured: bool
    chosen: bool = False
    predicted_time: float | None = None  # Made before it was exported, like the next two.
    predicted_bytes: int | None = None
    predicted_snr_db: float | None = None
    layers: str
    worst_input: int  # The place among the given inputs of the one that `snr_db` is of.


@dataclass(frozen=True, eq=False, kw_only=True)
class Tuning(Result[Candidate]):
    row_type = Candidate
    verdict: PassOrFail
    plan: Mapping[str, str] | None  # The chosen precision of each layer.
    exports: int
    minimize: str
    min_snr_db: float | None
    min_score: float | None
    floor: str = field(metadata=INTERNAL)
    target: str = field(metadata=INTERNAL)
