"""Messages speak of options as the caller knows them."""

import ast
import re

import pytest

from etscope import EtscopeError, Inspector
from etscope.support.caller import hint, option, running_command
from tests.release import surface
from tests.stored import ROOT, stored

WITH_FLAGS_OF_THEIR_OWN = ("caller.py", "pytest_plugin.py", "inspector_cli.py", "script.py")
LIBRARY = [
    path
    for path in sorted((ROOT / "etscope").rglob("*.py"))
    if path.parent.name != "cli" and path.name not in WITH_FLAGS_OF_THEIR_OWN
]
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]+\b(?!_)")


def strings_in(path):
    """All but the docstrings, and the text for commands that `for_caller` is given."""
    tree = ast.parse(path.read_text())
    apart = [node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)]
    apart = [node for node in apart if isinstance(node, ast.Constant)]
    apart += [node.value for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg == "command"]
    skipped = {inner for node in apart for inner in ast.walk(node)}
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in skipped)
    return [node.value for node in constants if isinstance(node.value, str)]


def test_the_library_spells_a_flag_only_beside_a_command_that_has_it():
    commands = surface.commands()
    known = {flag for command in commands.values() for flag in command["flags"]}
    stray = []
    for path in LIBRARY:
        for text in strings_in(path):
            for name, rest in re.findall(r"`etscope ((?:baseline )?\w+)([^`]*)`", text):
                stray += [(path.name, flag) for flag in FLAG.findall(rest) if flag not in commands[name]["flags"]]
            stray += [(path.name, flag) for flag in FLAG.findall(re.sub(r"`etscope [^`]*`", "", text)) if flag in known]
    assert stray == []


def test_an_option_is_a_flag_or_an_argument():
    advice = "Pass {clock_hz}, or {ticks=cycles}."
    assert (option("min_snr_db"), hint(advice)) == ("min_snr_db", 'Pass `clock_hz=`, or `ticks="cycles"`.')
    with running_command({"--clock-hz", "--ticks"}):
        assert (option("min_snr_db"), hint(advice)) == ("--min-snr", "Pass --clock-hz, or --ticks cycles.")
    with running_command({"--ticks"}):
        assert hint(advice, "Ask the vendor.") == "Ask the vendor."


def test_one_mistake_for_two_callers(cli):
    record = stored("chain") / "model.etrecord"
    with pytest.raises(EtscopeError, match="belongs in `etrecord=`"):
        Inspector.open(stored("chain"), pte=record)
    assert "belongs in --etrecord" in cli("inspect", stored("chain"), "--pte", record, status=2).err


@pytest.mark.torch
def test_a_flag_that_the_command_lacks_is_not_named(cli):
    assert "--pte" not in cli("verify", stored("chain") / "model.pte", status=2).err
