"""Choosing a table of memory, from Python and with the command."""

import pytest

from etscope import Inspector, UsageError
from tests.stored import stored

EXTERNAL = stored("external")


def test_a_program_alone_is_enough(cli):
    text = cli("memory", stored("conv") / "model.pte").out
    assert "arena 1" in text
    assert "with one (--etrecord)" in text


def test_an_unknown_table_is_refused_in_the_callers_words(cli):
    assert "--by: layer is not a view" in cli("memory", stored("conv"), "--by", "layer", status=2).err
    with pytest.raises(UsageError, match="^by: layer is not a view"):
        Inspector.open(stored("conv")).memory("layer")


def test_a_method_can_be_chosen():
    inspector = Inspector.open(stored("two_methods"))
    assert inspector.memory("arena", method="second")["method"].tolist() == ["second"]
    with pytest.raises(UsageError, match="there is no method third. Its methods: first, second"):
        inspector.memory(method="third")


@pytest.mark.parametrize(
    "by, flag, value",
    [
        ("allocation", "--method", "forward"),
    ],
)
def test_a_flag_that_does_nothing_is_noted(cli, by, flag, value):
    outcome = cli("memory", EXTERNAL, "--by", by, flag, value)
    assert f"{flag} has no effect" in outcome.err
    assert outcome.out == cli("memory", EXTERNAL, "--by", by).out


def test_a_flag_that_counts_is_not_noted(cli):
    assert cli("memory", EXTERNAL, "--method", "forward", "--etrecord", EXTERNAL / "model.etrecord").err == ""
