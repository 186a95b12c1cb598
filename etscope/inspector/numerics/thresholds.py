"""How much error an operator's number format explains."""

from collections.abc import Iterable, Mapping

from etscope.errors import UsageError

# Decibels of local SNR, each well below what sound kernels reach: about 100, 55, 35 and 25.
DEFAULTS = {"float": 70.0, "half": 35.0, "bfloat16": 20.0, "quantized": 15.0}
_LONG_SPAN, _LONG_SPAN_ALLOWANCE = 8, 10.0


class Thresholds:
    def __init__(self, given: float | Mapping[str, float] | None = None) -> None:
        self._given = (
            dict(given) if isinstance(given, Mapping) else {} if given is None else dict.fromkeys(DEFAULTS, given)
        )
        for name, value in self._given.items():
            if name not in DEFAULTS or not isinstance(value, int | float) or value != value:
                raise UsageError(
                    "--min-snr",
                    f"{name}={value} is not a threshold",
                    f"Give decibels, alone or for one of {', '.join(DEFAULTS)}.",
                )

    def is_set(self, precision: str) -> bool:
        return precision in self._given

    def minimum(self, precision: str, operators: int = 1) -> float:
        """Rounding adds up over a long stretch with no captured tensor, so the defaults ease for one."""
        eased = operators > _LONG_SPAN and precision in ("float", "half")
        return self._given.get(precision, DEFAULTS[precision] - _LONG_SPAN_ALLOWANCE * eased)


def precision_of(dtypes: Iterable[str], quantized: bool) -> str:
    names = set(dtypes)
    if quantized or any(name.startswith("float8") for name in names):
        return "quantized"
    return "bfloat16" if "bfloat16" in names else "half" if "float16" in names else "float"
