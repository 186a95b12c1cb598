import shutil
from dataclasses import replace

import pytest

from etscope import Inspector
from etscope.inspector.opening import open_profile
from etscope.inspector.time.work import Workload, measure_work
from tests.stored import RELEASE, stored


def test_a_convolutions_work_comes_from_its_shapes():
    row = Inspector.open(stored("conv")).roofline().set_index("module").loc["entry"]
    assert row["flops"] == 2 * (12 * 16 * 16) * (3 * 3 * 3)  # Conv2d(3, 12, 3) on 16 by 16.
    assert row["gflops"] == pytest.approx(row["flops"] / (row["self_time"] / 1e3) / 1e9)


def test_a_users_op_is_not_taken_for_atens():
    profile = open_profile(stored("chain"))
    (layer_times,) = profile.layer_times(profile.timings.timed)
    assert measure_work(profile, layer_times).work
    renamed = [replace(site, namespace="mylib") for site in layer_times.sites]
    assert not measure_work(profile, replace(layer_times, sites=renamed)).work


@pytest.mark.parametrize("phase, tokens", [("prefill", 12), ("decode", 1)])
@pytest.mark.parametrize("files", ["*", "[tm]*", "[cdt]*,*.etrecord"], ids=["all", "shapes alone", "no program"])
def test_a_language_models_work_is_that_of_its_phases_tokens(tmp_path, phase, tokens, files):
    """wq is 64 by 64 in 4 bits, from int8 to float32. The output layer takes only the last token."""
    for pattern in files.split(","):
        for path in stored("llama").glob(pattern):
            shutil.copy(path, tmp_path)
    rows = Inspector.open(tmp_path).roofline(phase=phase).set_index("module")
    assert rows.loc["layers.0.attention.wq", "flops"] == 2 * tokens * 64 * 64
    assert rows.loc["layers.0.attention.wq", "bytes"] == tokens * 64 + 64 * 64 / 2 + tokens * 64 * 4
    assert rows.loc["output", "flops"] == 2 * 64 * 256


def test_upper_bounds_are_never_taken_for_real_sizes(tmp_path):
    for name in ("model.pte", "trace.etdp"):
        shutil.copy(stored("llama") / name, tmp_path)
    table = Inspector.open(tmp_path).roofline(phase="prefill")
    assert len(table) == 15
    assert table["gflops"].iloc[:-1].isna().all()
    assert "real sizes are unknown" in table.attrs["notes"][0]


def test_a_low_bit_layers_weights_count_by_their_bits():
    wide, narrow = (Inspector.open(RELEASE / name).roofline().iloc[0] for name in ("lowbit-int8", "lowbit-int4"))
    assert wide["flops"] == narrow["flops"]
    assert 0 < narrow["bytes"] < wide["bytes"]


def test_cycles_give_no_speed():
    table = Inspector.open(stored("conv"), ticks="cycles").roofline()
    assert table.empty
    assert "a time in seconds" in table.attrs["notes"][0]


def test_runs_of_different_sizes_are_told_apart():
    inspector = Inspector.open(stored("dynamic"))
    assert "its rows are of those on [6, 8]" in inspector.roofline().attrs["notes"][0]
    assert inspector.roofline()["flops"][0] == 2 * 6 * 8 * 16
    assert inspector.roofline(select="0").attrs["notes"] == []


def test_a_layer_in_the_usual_branch_has_the_work_of_a_whole_call(monkeypatch):
    """Three of the four runs take the branch with exp, which stands in for a product."""

    def with_work_for_exp(profile, layer_times):
        (exp,) = [site for site in layer_times.sites if site.op == "exp"]
        work = Workload(flops=1000.0, bytes=40.0, data=exp.inputs[0], weight_bytes=0)
        return replace(measure_work(profile, layer_times), work={exp: work})

    monkeypatch.setattr("etscope.inspector.time.roofline.measure_work", with_work_for_exp)
    row = Inspector.open(stored("branch")).roofline().iloc[0]
    assert (row["flops"], row["bytes"]) == (1000, 40)
