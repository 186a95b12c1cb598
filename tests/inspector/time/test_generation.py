"""A language model's first screen, on a capture from `export_llm`: a 12-token prompt and three steps."""

import random

import pytest

from etscope import Inspector
from etscope.inspector.time.sections import merged_blocks
from tests.inspector.attribution.traces import encoded, operator_run
from tests.retiming import retimed
from tests.stored import stored

LLAMA = stored("llama")


def facts(**settings):
    return Inspector.open(LLAMA, **settings).table("phase").attrs["generation"]


def test_the_screen_is_short_and_has_each_figure(cli):
    text = cli("inspect", LLAMA).out
    assert len(text.splitlines()) <= 30
    for words in ("for a 12-token prompt", "Tokens per second", "MLP", "output layer", "layers.*.attention.wq"):
        assert words in text
        assert words in Inspector.open(LLAMA)._repr_html_()
    assert "layers.0" not in text
    assert "Growth" not in text


def test_json_has_the_screens_facts(cli):
    generation = cli("inspect", LLAMA, "--format", "json").json["generation"]
    assert generation == facts()
    runs = Inspector.open(LLAMA).table("run")["total_time"]
    assert generation["first_token"]["time"] == pytest.approx(runs[0])
    speeds = [phase["tokens_per_second"] for phase in generation["phases"]]
    assert speeds == pytest.approx([12e3 / runs[0], 3e3 / runs[1:].sum()])


def test_each_layer_is_in_its_section():
    for phase in facts()["phases"]:
        sections = phase["split"]["sections"]
        layers = {each["section"]: {layer["layer"] for layer in each["layers"]} for each in sections}
        assert sum(each["share"] for each in sections) == pytest.approx(1)
        assert all(name.startswith("layers.*.attention") for name in layers["attention"])
        assert layers["mlp"] == {f"layers.*.feed_forward{name}" for name in ("", ".w1", ".w2", ".w3")}
        assert layers["output_layer"] == {"output"}
        in_blocks = {name for name in layers["rest"] if name.startswith("layers")}
        assert in_blocks == {"layers.*", "layers.*.attention_norm", "layers.*.ffn_norm"}


@pytest.mark.parametrize(
    "phases, runs, tokens",
    [("prefill*2,decode*", [0, 1], 13), ("encode,decode*", [0, 1], 1), ("encode,prefill,decode*", [0, 1], 1)],
)
def test_the_first_token_takes_every_run_before_it(phases, runs, tokens):
    first = facts(phases=phases)["first_token"]
    assert first["time"] == pytest.approx(Inspector.open(LLAMA).table("run")["total_time"][runs].sum())
    assert first["prompt_tokens"] == tokens


def test_decode_alone_has_no_first_token():
    assert Inspector.open(LLAMA).table("phase", phase="decode").attrs["generation"]["first_token"] is None


def test_phases_of_another_kind_of_model_have_no_split(cli):
    text = cli("inspect", stored("conv"), "--phases", "cold,warm*").out
    assert "forward (warm)" in text
    assert "attention" not in text


def test_only_repeated_blocks_are_merged():
    names = merged_blocks(["h.0.mlp.0", "h.0.mlp.2", "h.10.mlp.0", "h.10", "head.0"])
    assert list(names.values()) == ["h.*.mlp.0", "h.*.mlp.2", "h.*.mlp.0", "h.*", "head.0"]


def test_growth_counts_from_each_prompt():
    times = [time for prompt in (9000, 7000, 8000) for time in (prompt, *range(1000, 1400, 20))]
    times[5] = 90_000
    trace = encoded(*(operator_run(time=time) for time in times))
    inspector = Inspector.open(trace, phases=["prefill", *["decode"] * 20] * 3)
    generation = inspector.table("phase", unit="ns").attrs["generation"]
    assert generation["phases"][1]["growth"]["per_position"] == pytest.approx(20)
    assert generation["first_token"]["time"] == inspector.table("run", unit="ns")["total_time"][42]
    assert "more at each position" in repr(inspector)


@pytest.mark.parametrize("rate", [0, 0.01])
def test_attentions_growth_shows_through_the_machines_swings(tmp_path, rate):
    def slower(name, instruction, run):
        if "sdpa" in name:
            return 1 + rate * run
        return random.Random(int(run)).uniform(1, 50) if "embedding" in name else 1

    folder = retimed(LLAMA, tmp_path / "capture", seed=0, runs=60, slower=slower, noise=0)
    inspector = Inspector.open(folder, phases="prefill,decode*")
    assert ("Growth: attention in decode" if rate else "Growth: none stands out") in repr(inspector)
    growth = inspector.table("phase").attrs["generation"]["phases"][1]["growth"]
    assert (growth and growth["section"]) == ("attention" if rate else None)
