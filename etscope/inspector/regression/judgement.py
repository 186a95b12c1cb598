"""What either kind of comparison concludes of one method on one clock. Ratios are new over base."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from etscope.inspector.regression.result import Verdict


@dataclass(frozen=True, kw_only=True)
class TotalChange:
    base_time: float
    new_time: float
    ratio: float
    low: float
    high: float
    quiet_ratio: float
    drift: float = 1.0


@dataclass(frozen=True, kw_only=True)
class TrackJudgement:
    """Arrays have an entry for each pair of layers."""

    verdict: Verdict
    total: TotalChange
    layer_verdicts: Sequence[Verdict]
    base_time: np.ndarray
    new_time: np.ndarray
    low: np.ndarray
    high: np.ndarray
    adjusted_ratio: np.ndarray
    lost_share: np.ndarray
    by_layers: bool = False  # The layers gave the verdict, and not the total.
    is_paired: bool = False
    notes: Sequence[str] = ()


def loss_of_changed_layers(verdicts: Sequence[Verdict], lost_share: np.ndarray) -> float:
    """Return what the layers that changed lost together, as a part of the base's total."""
    return float(lost_share[[verdict not in (Verdict.UNCHANGED, Verdict.INCONCLUSIVE) for verdict in verdicts]].sum())


def first_that_applies(choices: Mapping[Verdict, np.ndarray]) -> list[Verdict]:
    """Give each layer the first verdict whose mask has it. A layer in no mask is inconclusive."""
    verdicts = [*choices, Verdict.INCONCLUSIVE]
    places = np.select(list(choices.values()), list(range(len(choices))), len(choices))
    return [verdicts[place] for place in places.tolist()]
