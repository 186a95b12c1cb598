"""One side of a comparison, reduced to a few numbers per layer and process. A baseline file holds the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from etscope.capture.calls import SavedCall
from etscope.capture.origin import CaptureOrigin
from etscope.extensions.extensions import Extensions
from etscope.inspector.attribution.phases import part_label
from etscope.inspector.regression.costs import ProgramCosts
from etscope.inspector.regression.statistics import Times
from etscope.program.model import Program

TIME_FIELDS = ("median", "median_error", "quiet", "quiet_error")
TOTAL_FIELDS = (*TIME_FIELDS, "least", "most")

LayerKey = tuple[int | None, str]


@dataclass(frozen=True, kw_only=True)
class TrackLayer:
    """What a baseline keeps of a Site. The fields are its columns, in this order."""

    instruction: int | None
    name: str
    kind: str
    backend: str | None
    op: str | None
    module: str | None
    source: str | None
    role: str | None
    fused: str | None  # The ops that were fused into it, with ", " between them.

    @property
    def key(self) -> LayerKey:
        """What identifies the layer in every capture of one program."""
        return self.instruction, self.name


@dataclass(frozen=True, kw_only=True)
class Statistic:
    """One summary of the runs, the median or the quiet time, for a method and for its layers."""

    total: Times
    layers: Times


class TrackKey(NamedTuple):
    method: str
    clock: str
    phase: str | None = None

    @property
    def label(self) -> str:
        return part_label(self.method, self.phase)


@dataclass(frozen=True, kw_only=True)
class Track:
    """One method in one phase, on one clock."""

    unit: str
    counts_cycles: bool
    layers: list[TrackLayer]
    resolution: np.ndarray  # For each layer, the smallest step seen in its times.
    runs: np.ndarray  # [process]
    total: np.ndarray  # [process, TOTAL_FIELDS]
    times: np.ndarray  # [process, TIME_FIELDS, layer]
    tokens: float | None = None  # The mean per run, if known.
    # A baseline keeps none of these.
    by_run: Sequence[np.ndarray] = ()  # For paired runs: each load's times, as [run, layer].
    opaque_calls: Mapping[int | None, str | None] = field(default_factory=dict)  # The layers in each, by instruction.
    ran_as_one: Sequence[set[LayerKey]] = ()  # A delegate logged each group's time on one of its layers.

    @property
    def process_count(self) -> int:
        return len(self.runs)

    @property
    def run_count(self) -> int:
        return int(self.runs.sum())

    @property
    def typical(self) -> Statistic:
        return self._statistic("median", "median_error")

    @property
    def quiet(self) -> Statistic:
        """The times of the runs that the machine disturbed least."""
        return self._statistic("quiet", "quiet_error")

    @property
    def quickest_run(self) -> float:
        return self.total[:, TOTAL_FIELDS.index("least")].min()

    @property
    def slowest_run(self) -> float:
        return self.total[:, TOTAL_FIELDS.index("most")].max()

    def _statistic(self, time_field: str, error_field: str) -> Statistic:
        time = TIME_FIELDS.index(time_field)
        error = TIME_FIELDS.index(error_field)
        return Statistic(
            total=Times(time=self.total[:, time, None], error=self.total[:, error, None]),
            layers=Times(time=self.times[:, time], error=self.times[:, error]),
        )


@dataclass(frozen=True, kw_only=True)
class ProgramFacts:
    """The program and the calls of a side that `compare` ran."""

    program: Program
    calls: Sequence[SavedCall]
    asked_methods: Sequence[str]  # Empty for all.
    extensions: Extensions

    def calls_of(self, method: str) -> list[SavedCall]:
        return [call for call in self.calls if call.method == method]


@dataclass(frozen=True, kw_only=True)
class SideSample:
    name: str
    runtime: str | None
    cpu: str | None
    captures_tensors: bool
    tracks: Mapping[TrackKey, Track]  # Each method's first is on the clock that holds its work.
    is_baseline: bool = False  # All of it was read from baselines, and none from a capture.
    pairing: str = ""  # The same on two sides whose runs were made in pairs.
    program: ProgramFacts | None = None  # For such a side.
    gate: Mapping[str, Any] = field(default_factory=dict)  # The options that such a side was judged with.
    fingerprint: str = ""  # Of the program that ran.
    origin: CaptureOrigin = field(default_factory=CaptureOrigin)
    costs: ProgramCosts = field(default_factory=ProgramCosts)
    notes: Sequence[str] = ()

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(key.method for key in self.tracks))
