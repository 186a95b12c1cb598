"""What `tune` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from etscope.support.results import INTERNAL, WHERE_USED, PassOrFail, Result
from etscope.support.wording import byte_size, number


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
    minor_columns = ("predicted_time", "predicted_bytes", "predicted_snr_db", "worst_input")
    verdict: PassOrFail
    plan: Mapping[str, str] | None  # The chosen precision of each layer.
    exports: int
    minimize: str
    min_snr_db: float | None
    min_score: float | None
    floor: str = field(metadata=INTERNAL)
    target: str = field(metadata=INTERNAL)

    def conclusion(self) -> list[str]:
        return [self._headline()]

    def _headline(self) -> str:
        plain = self.rows[0]
        chosen = next((row for row in self.rows if row.chosen), None)
        if chosen is None:
            score = "" if plain.score is None else f", with a score of {plain.score:g}"
            return f"No plan keeps {self.floor}. The float program has {_worst(plain)}{score}, on {self.target}."
        facts = f"{number(chosen.time)} ms and {byte_size(chosen.bytes)} on {self.target}, and {_worst(chosen)}"
        if chosen is plain:
            return (
                f"Chose float: {facts}. Nothing {'faster' if self.minimize == 'time' else 'smaller'} kept {self.floor}."
            )
        time, size = chosen.time / plain.time, chosen.bytes / plain.bytes
        against = f"{time:.0%} of the float program's time, and {size:.0%} of its size"
        return f"Chose {chosen.candidate}: {facts}. It keeps {self.floor} in {against}."


def _worst(row: Candidate) -> str:
    return f"{row.snr_db:.1f} dB on its worst input, number {row.worst_input}"
