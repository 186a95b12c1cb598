"""What a capture records about where it was made."""

import platform
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from etscope import __version__


def cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(
            r"^(model name|Hardware|CPU part)\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE
        ):
            return found[2]
    return platform.processor() or platform.machine()


def versions(runtime: str) -> dict[str, str]:
    packages = ["torch", "executorch"] if runtime == "executorch" else ["torch"]
    return {"etscope": __version__, "python": platform.python_version()} | {name: version(name) for name in packages}
