"""What `bench` returns."""

from dataclasses import dataclass

from etscope.support.results import Result, Word
from etscope.support.wording import number


class Agreement(Word):
    MATCH = "match"
    MISMATCH = "mismatch"
    UNCHECKED = "unchecked"  # There was nothing to hold any setting's outputs to.


@dataclass(frozen=True, kw_only=True)
class BenchRow:
    """Each time has its 95% interval. `ratio` is over the first setting with the same inputs."""

    setting: str
    threads: int | None
    input_shapes: str
    load_time: float | None
    first_time: float
    first_low: float | None
    first_high: float | None
    steady_time: float
    steady_low: float | None
    steady_high: float | None
    traced_time: float
    traced_low: float | None
    traced_high: float | None
    unit: str = "ms"
    ratio: float
    ratio_low: float | None
    ratio_high: float | None
    snr_db: float | None
    matches: bool | None
    capture: str | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Bench(Result[BenchRow]):
    row_type = BenchRow
    minor_columns = "threads input_shapes traced_time traced_low traced_high first_low first_high capture".split()
    verdict: Agreement

    def conclusion(self) -> list[str]:
        wrong = [row.setting for row in self.rows if row.matches is False]
        lines = [f"{self.verdict}: " + (f"wrong outputs from {', '.join(wrong)}." if wrong else _OUTPUTS[self.verdict])]
        for shapes in dict.fromkeys(row.input_shapes for row in self.rows):
            rivals = [row for row in self.rows if row.input_shapes == shapes and row.matches is not False]
            if len(rivals) > 1:
                best, second, *_ = sorted(rivals, key=lambda row: row.steady_time)
                is_clear = best.steady_high is not None and best.steady_high < (second.steady_low or 0)
                doubt = "" if is_clear else f", though not clearly ahead of {second.setting}"
                lines.append(f"Quickest: {best.setting}, at {number(best.steady_time)} {best.unit}{doubt}.")
        return lines


_OUTPUTS = {Agreement.MATCH: "the outputs agree.", Agreement.UNCHECKED: "there are no outputs to compare with."}
