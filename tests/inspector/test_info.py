import pytest

from etscope import FormatError
from etscope.inspector.info import Section, file_info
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
    sizes = [fact.bytes for fact in facts(path, Section.SIZE).values()]
    assert sum(sizes) == path.stat().st_size
    assert min(sizes) > 0
    assert sizes == sorted(sizes, reverse=True)


def test_a_programs_methods_and_operators():
    """The model is twelve Linear(8, 8), each followed by tanh."""
    path = stored("chain") / "model.pte"
    assert facts(path, Section.METHOD)["forward"].detail.startswith("(float32[2,8]) -> (float32[2,8]); ")
    assert facts(path, Section.OPERATOR)["aten::tanh.out"].count == 12


def test_a_records_operators_and_backends():
    path = stored("conv_xnnpack") / "model.etrecord"
    assert facts(path, Section.OPERATOR)["aten.convolution.default"].count == 6
    assert list(facts(path, Section.BACKEND)) == ["XnnpackBackend"]


def test_a_traces_runs_and_operators():
    path = stored("chain") / "trace.etdp"
    assert facts(path, Section.EVENTS)["runs"].count == 3
    assert facts(path, Section.OPERATOR)["tanh"].count == 3 * 12


def test_another_kind_of_file_is_refused():
    with pytest.raises(FormatError, match="debug.bin"):
        file_info(stored("chain") / "debug.bin")


def test_the_command_shows_each_section(cli):
    path = stored("conv_xnnpack") / "model.pte"
    sections = cli("info", path).out.split("\n\n")
    assert [section.split()[0] for section in sections] == [f"{path}:", "methods", "method", "method", "size"]
    assert cli("info", path, "--format", "json").json["rows"][0]["section"] == "file"
