"""What a comparison lets through: how far each measure may grow, and which changes are intended."""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from etscope.errors import UsageError
from etscope.inspector.regression.limits import ChangeLimits
from etscope.support.caller import Default, option
from etscope.support.results import Word


class Measure(Word):
    """The gravest measure comes first."""

    OUTPUTS = "outputs"  # A method that is gone, too.
    TIME = "time"
    SIZE = "size"
    MEMORY = "memory"
    LOAD = "load"


UNSETTLED = "inconclusive"
_ACCEPTABLE = (*(measure.value for measure in Measure), UNSETTLED)
DEFAULT_GROWTH = {Measure.SIZE: 0.05, Measure.MEMORY: 0.05, Measure.LOAD: 0.25}
# By default, so many bytes pass in a program however small: a longer name, or another alignment.
_FEW_BYTES = {Measure.SIZE: 1024, Measure.MEMORY: 256}

Accept = str | Collection[str]
MaxGrowth = str | Mapping[str, float | str]


@dataclass(frozen=True, kw_only=True)
class Gate:
    limits: ChangeLimits = ChangeLimits()
    max_growth: Mapping[str, float] = field(default_factory=dict)  # Those that the caller set, as fractions.
    accept: tuple[str, ...] = ()

    def allowed_growth(self, measure: Measure, base: float) -> float:
        if measure in self.max_growth:
            return base * self.max_growth[measure]
        return max(base * DEFAULT_GROWTH[measure], _FEW_BYTES.get(measure, 0))

    def to_options(self) -> dict[str, Any]:
        """Return the options as `gate_of` takes them."""
        return {**asdict(self.limits), "max_growth": dict(self.max_growth), "accept": list(self.accept)}


def only_time(limits: ChangeLimits) -> Gate:
    """Return a gate on time alone, for a caller that judges the rest itself."""
    return Gate(limits=limits, accept=tuple(measure.value for measure in Measure if measure is not Measure.TIME))


def gate_of(remembered: Mapping[str, Any], **given: Any) -> Gate:
    """An option that the caller did not give is as a kept capture remembers it, or else the default."""
    stated = {name: value for name, value in given.items() if value is not None and not isinstance(value, Default)}
    options = {**remembered, **stated}
    return Gate(
        limits=ChangeLimits(
            **{limit.name: options[limit.name] for limit in fields(ChangeLimits) if limit.name in options}
        ),
        max_growth=_growth(options.get("max_growth", {})),
        accept=_accepted(options.get("accept", ())),
    )


def _words(given: Accept) -> list[str]:
    text = given if isinstance(given, str) else ",".join(given)
    return [word.strip() for word in text.split(",") if word.strip()]


def _accepted(given: Accept) -> tuple[str, ...]:
    words = _words(given)
    for word in words:
        if word not in _ACCEPTABLE:
            raise UsageError(option("accept"), f"{word} is not known", f"Choose among {', '.join(_ACCEPTABLE)}.")
    return tuple(words)


def _growth(given: MaxGrowth) -> dict[str, float]:
    pairs = given.items() if isinstance(given, Mapping) else (word.partition("=")[::2] for word in _words(given))
    return {name.strip(): _fraction(name.strip(), value) for name, value in pairs}


def _fraction(name: str, given: str | float) -> float:
    text = str(given).strip()
    try:
        value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        value = math.nan
    lacks_percent_sign = isinstance(given, str) and not text.endswith("%") and value >= 1
    if name not in DEFAULT_GROWTH or lacks_percent_sign or not 0 <= value < math.inf:
        remedy = "Write it like size=5%,memory=5%,load=25%."
        raise UsageError(option("max_growth"), f"{name}={text} is not a limit", remedy)
    return value
