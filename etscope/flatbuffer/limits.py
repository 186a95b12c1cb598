"""What both readers refuse, and the words for it."""

from etscope.errors import Damage

# Offsets may share a target, so a small file can describe a vast tree. A sound one is read about once.
MAX_REREAD = 4
_ALWAYS_ALLOWED_BYTES = 1 << 16  # In a tiny file, a few shared targets would pass any ratio.

PAST_THE_END = "an offset points past its end, as in a file that was cut short"
BEFORE_THE_START = "an offset points before its start"


class ReadBudget:
    """How many more bytes a reader may take from a buffer of `size` bytes."""

    def __init__(self, size: int) -> None:
        self._bytes_left = MAX_REREAD * size + _ALWAYS_ALLOWED_BYTES

    def spend(self, count: int) -> None:
        self._bytes_left -= count
        if self._bytes_left < 0:
            raise Damage(f"its offsets fan out to more than {MAX_REREAD} times its size")
