"""`etscope info` and `etscope --help`."""

import subprocess
import sys

import pytest

from tests.stored import stored

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("file", ["trace.etdp", "model.pte", "model.etrecord"])
def test_info_accounts_for_every_byte(cli, real, file):
    path = real("conv_xnnpack").folder / file
    rows = cli("info", path, "--format", "json").json["rows"]
    sizes = [row["bytes"] for row in rows if row["section"] == "size"]
    assert sum(sizes) == path.stat().st_size and min(sizes) > 0 and len(sizes) > 2
    text = cli("info", path).out
    assert "mean" in text and (
        file == "trace.etdp" or "(float32[1,3,16,16]) -> (float32[1,7])" in text and "XnnpackBackend" in text
    )


def test_help_loads_no_heavy_library():
    script = "import sys, etscope.cli.main as m\ntry: m.main(['--help'])\nfinally: print(*sys.modules, file=sys.stderr)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr.split()
    assert {"numpy", "pandas", "torch"}.isdisjoint(loaded) and "typer" in loaded


@pytest.mark.parametrize("command, file", [("info", "model.pte"), ("inspect", "")])
def test_a_first_screen_needs_no_pandas(cli, command, file):
    script = "import sys, etscope.cli.main as m\ntry: m.main()\nfinally: print(*sys.modules, file=sys.stderr)"
    arguments = [command, stored("conv_xnnpack") / file]
    alone = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    assert "pandas" not in alone.stderr.split()
    assert alone.stdout == cli(*arguments).out
