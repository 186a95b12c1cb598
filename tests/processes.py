"""Run code in a process of its own, for what could kill one or needs its limits."""

import os
import signal
import subprocess
import sys
from collections import ChainMap

from tests.stored import ROOT

ENVIRONMENT = ChainMap({"PYTHONPATH": str(ROOT)}, os.environ)  # It follows what a test sets.
ETSCOPE = [sys.executable, "-m", "etscope"]


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, **options)


def started(command, **options):
    """It answers to Ctrl-C, even if the tests were started in the background, which ignores that."""
    return subprocess.Popen(
        command, env=ENVIRONMENT, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options
    )
