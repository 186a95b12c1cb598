"""`profile -- COMMAND`, on scripts that use plain ExecuTorch, in an environment that lacks etscope."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import etscope
from tests.experiments.test_fix import chosen_times
from tests.lowering import commands

pytestmark = pytest.mark.torch

OWN_STARTUP = """
import os, sys
sys.modules.update(dict.fromkeys(["etscope", "rich", "typer", "matplotlib"]))
open("started", "a").write("x")
"""


def script(name):
    return [sys.executable, commands.__file__, name]


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """The folders of the command run by itself and under etscope, and the second's captures."""
    alone, watched, site = (tmp_path_factory.mktemp(name) for name in ("alone", "watched", "site"))
    (site / "sitecustomize.py").write_text(OWN_STARTUP)
    with subprocess.Popen(script("many"), cwd=alone, stdout=subprocess.PIPE) as plain:
        # Through a shell, so that the export is a subprocess of the command.
        shell = ["sh", "-c", 'PYTHONPATH="$PYTHONPATH:$0" "$@" > said', str(site), *script("many")]
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(watched)
            captures = etscope.profile_command(shell, runs=1, warmup=0, folder=watched / "capture")
        (alone / "said").write_bytes(plain.stdout.read())
    return alone, watched, captures


def test_the_commands_own_output_is_the_same_and_is_what_was_captured(many):
    alone, watched, captures = many
    assert len(captures) == 5 and (watched / "started").exists()
    assert (watched / "said").read_bytes() == (alone / "said").read_bytes()
    for number in range(5):
        programs = alone / f"{number}.pte", watched / f"{number}.pte", watched / f"capture/{number}/model.pte"
        assert len({path.read_bytes() for path in programs}) == 1


def test_each_method_has_its_layers_and_the_partitioners_reasons(many):
    captures = many[2]
    rows = captures[0].table("event").dropna(subset="module")
    assert set(zip(rows["method"], rows["module"], strict=True)) >= {
        ("one", "middle"),
        ("two", "first"),
        ("two", "last"),
    }
    assert "got dim = 0" in captures[0].delegation().set_index("op").loc["_softmax", "reason"]
    assert {"first", "last"} <= set(captures[3].table("module")["module"])


def test_numerics_catches_a_wrong_pass_and_passes_a_sound_export(many):
    found = [capture.numerics().attrs for capture in many[2]]
    assert [each["verdict"] for each in found] == ["match", "diverged", "diverged", "match", "match"]
    assert found[1]["cause"] == "export" and found[2]["cause"] in ("export", "weights")


def test_a_failed_lowering_ends_with_its_layer_and_a_remedy(cli, tmp_path):
    said = cli("profile", "-o", tmp_path, "--", *script("failing"), status=2).err
    assert "lowering failed in middle (" in said and "float32[3,8]" in said and "get_decompositions" in said
    assert (tmp_path / "reproducer.py").exists() and not (tmp_path / "model.pte").exists()


def test_a_failure_of_torch_export_gets_its_line(cli, tmp_path):
    line = commands.with_data_dependence.__code__.co_firstlineno + 1
    said = cli("profile", "-o", tmp_path, "--", *script("with_data_dependence"), status=2).err
    assert f"torch.export failed at {commands.__file__}:{line}" in said and said.count("\n") == 1


@pytest.mark.parametrize(
    "words, cause",
    [
        (["--", sys.executable, "-c", "pass"], "made no ExecuTorch program"),
        (["--", sys.executable, "-c", "raise SystemExit(3)"], "status 3"),
        (["--", "no-such-exporter"], "cannot be started"),
        (["model.py:make", "--", "true"], "a command too"),
        (["--recipe", "a.py:b", "--", "true"], "--recipe"),
        ([], "no model"),
    ],
)
def test_a_command_that_gives_nothing_leaves_an_earlier_capture(cli, many, words, cause):
    folder = many[1] / "capture/0"
    before = sorted(os.listdir(folder))
    assert cause in cli("profile", "-o", folder, *words, status=2).err
    assert sorted(os.listdir(folder)) == before


def test_fix_leaves_the_commands_files_and_replaces_its_earlier_captures(cli, many, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(many[1] / "capture", "fixed")
    etscope.profile(torch.nn.Tanh(), (torch.ones(2),), runtime="reference", runs=1, folder="fixed/7")
    monkeypatch.setattr(
        "etscope.experiments.fix.session.run_comparison", chosen_times(lambda op: 50 if op == "pow" else 1)
    )
    result = cli("fix", "--format", "json", "--", *script("slow")).json
    assert result["verdict"] == "faster" and [(row["rewrite"], row["kept"]) for row in result["rows"]] == [
        ("powers", True)
    ]
    assert b"aten::pow" in Path("slow.pte").read_bytes() and b"aten::pow" not in Path("fixed/model.pte").read_bytes()
    assert Path("fixed/7/model.pte").exists() and not Path("fixed/0").exists()
    assert etscope.Inspector.open("fixed").numerics().attrs["verdict"] == "match"
