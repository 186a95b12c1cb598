"""The examples' pretrained model. It is downloaded, so without a network its tests are skipped, except in CI."""

import os
import runpy

import pytest

from tests.stored import ROOT


def minilm(length):
    try:
        return runpy.run_path(str(ROOT / "examples/minilm.py"))["make"](length)
    except OSError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"MiniLM cannot be downloaded: {error}")
