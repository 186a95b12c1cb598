"""Run code in a process of its own, for what could kill one or needs its limits."""

import os
import subprocess
import sys

from tests.stored import ROOT

ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
ETSCOPE = [sys.executable, "-m", "etscope"]


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, **options)
