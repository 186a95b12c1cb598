import pytest

from etscope import FormatError
from etscope.inspector.info import FactSection, file_info
from tests.stored import RELEASE, stored

FILES = [
    stored("conv_xnnpack") / "model.pte",
    stored("conv_xnnpack") / "model.etrecord",
    stored("conv_xnnpack") / "trace.etdp",
    stored("external") / "_default_external_constant.ptd",
    *RELEASE.rglob("*.bpte"),
]


def facts(path, section):
    return {fact.name: fact for fact in file_info(path).rows if fact.section is section}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_the_sizes_add_up_to_the_files(path):
    sizes = [fact.bytes for fact in facts(path, FactSection.SIZE).values()]
    assert sum(sizes) == path.stat().st_size
    assert min(sizes) > 0
    assert sizes == sorted(sizes, reverse=True)


def test_a_programs_methods_and_operators():
    """The model is twelve Linear(8, 8), each followed by tanh."""
    path = stored("chain") / "model.pte"
    assert facts(path, FactSection.METHOD)["forward"].detail.startswith("(float32[2,8]) -> (float32[2,8]); ")
    assert facts(path, FactSection.OPERATOR)["aten::tanh.out"].count == 12


def test_a_records_operators_and_backends():
    path = stored("conv_xnnpack") / "model.etrecord"
    assert facts(path, FactSection.OPERATOR)["aten.convolution.default"].count == 6
    assert list(facts(path, FactSection.BACKEND)) == ["XnnpackBackend"]


def test_a_traces_runs_and_operators():
    path = stored("chain") / "trace.etdp"
    assert facts(path, FactSection.EVENTS)["runs"].count == 3
    assert facts(path, FactSection.OPERATOR)["tanh"].count == 3 * 12


def test_another_kind_of_file_is_refused():
    with pytest.raises(FormatError, match="debug.bin"):
        file_info(stored("chain") / "debug.bin")


def test_the_command_shows_each_section(cli):
    path = stored("conv_xnnpack") / "model.pte"
    sections = cli("info", path).out.split("\n\n")
    assert [section.split()[0] for section in sections] == [f"{path}:", "methods", "method", "method", "size"]
    assert cli("info", path, "--format", "json").json["rows"][0]["section"] == "file"


def test_dim_orders_are_shown():
    detail = facts(stored("channels_last") / "model.pte", FactSection.METHOD)["forward"].detail
    assert "] in dim order [0, 2, 3, 1]) -> (" in detail
    assert "default" not in detail
    assert "default dim order" in facts(stored("conv") / "model.pte", FactSection.METHOD)["forward"].detail


@pytest.mark.torch
def test_constant_methods_show_their_values_and_text_stays_text(tmp_path, cli):
    import torch

    from tests import oracle

    constants = {
        "length": (128, "128"),
        "ends": ([1, 2], "1, 2"),
        "scale": (0.25, "0.25"),
        "cached": (True, "True"),
        "ids": (torch.tensor([[3, 4]]), "[[3, 4]]"),
        "half": (torch.tensor(1.5, dtype=torch.bfloat16), "1.5"),
        "table": (torch.zeros(17), "a tensor"),
        "name": ("\x1b[2J\n=1+1", r"'\x1b[2J\n=1+1'"),
        "template": ("x" * 5000, f"'{'x' * 200}'... (5,000 characters)"),
    }
    given = {name: value for name, (value, _) in constants.items()}
    oracle.export(tmp_path, {"forward": (torch.nn.Tanh(), (torch.ones(2),))}, record=False, constant_methods=given)
    methods = facts(tmp_path / "model.pte", FactSection.METHOD)
    assert {name: methods[name].detail.partition("; returns ")[2] for name in constants} == {
        name: shown for name, (_, shown) in constants.items()
    }
    assert "\x1b" not in cli("info", tmp_path / "model.pte").out
