"""What `tune` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from etscope.support.results import INTERNAL, WHERE_USED, PassOrFail, Result
from etscope.support.wording import byte_size, number


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A row of the table. If it was not `measured`, its time, bytes and accuracy are predictions."""

    candidate: str
    time: float
    unit: str = "ms"
    bytes: int
    snr_db: float
    score: float | None = field(default=None, metadata=WHERE_USED)
    meets_floor: bool
    measured: bool
    chosen: bool = False
    predicted_time: float | None = None  # The predictions were made before it was exported.
    predicted_bytes: int | None = None
    predicted_snr_db: float | None = None
    layers: str
    worst_input: int  # The place of the input that gave `snr_db`.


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
        plain = self.rows[0]
        chosen = next((row for row in self.rows if row.chosen), None)
        if chosen is None:
            score = "" if plain.score is None else f", with a score of {plain.score:g}"
            return [f"No plan keeps {self.floor}. The float program has {_worst(plain)}{score}, on {self.target}."]
        facts = f"{number(chosen.time)} ms and {byte_size(chosen.bytes)} on {self.target}, and {_worst(chosen)}"
        if chosen is plain:
            better = "faster" if self.minimize == "time" else "smaller"
            return [f"Chose float: {facts}. Nothing {better} kept {self.floor}."]
        time, size = chosen.time / plain.time, chosen.bytes / plain.bytes
        against = f"{time:.0%} of the float program's time, and {size:.0%} of its size"
        return [f"Chose {chosen.candidate}: {facts}. It keeps {self.floor} in {against}."]


def _worst(row: Candidate) -> str:
    return f"{row.snr_db:.1f} dB on its worst input, number {row.worst_input}"
