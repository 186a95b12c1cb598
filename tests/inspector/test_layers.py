"""`samples`, `layers` and `plot`; and that a layer has one typical time wherever it is shown."""

import re

import numpy as np
import pytest

import etscope
from tests.retiming import rescaled, retimed
from tests.stored import DATA, device, stored


@pytest.fixture
def stalled(tmp_path):
    """One quick layer stalls in one run, for so long that it has the largest mean."""
    events = etscope.Inspector.open(stored("encoder_xnnpack")).table()
    norm = events[events["op"] == "native_layer_norm"].iloc[0]

    def slower(name, instruction, run):
        return 5000 if instruction == norm["instruction"] and run == 7 and "norm" in name else 1

    return etscope.Inspector.open(retimed(stored("encoder_xnnpack"), tmp_path / "capture", seed=0, slower=slower))


def test_samples_add_up_to_each_run_and_give_each_figure(stalled):
    samples, events = stalled.samples(), stalled.table()
    assert samples["module"].notna().all()
    assert samples.groupby("run")["time"].sum().to_numpy() == pytest.approx(stalled.table("run")["total_time"])
    by_event = samples.groupby(["instruction", "name"])["time"].agg(["mean", "median"])
    assert sorted(by_event["mean"]) == pytest.approx(sorted(events["self_time"]))
    assert sorted(by_event["median"]) == pytest.approx(sorted(events["typical_time"]))


def test_the_note_the_tables_and_the_plot_have_one_typical_time(stalled):
    first = stalled.table().iloc[0]
    assert first["op"] == "native_layer_norm" and first["typical_time"] == pytest.approx(first["p50"])
    assert f"it takes {first['typical_share']:.1%}" in re.sub(r"\s+", " ", repr(stalled))
    layers = stalled.layers().set_index("module")
    assert layers.loc[first["module"], "typical_time"] == pytest.approx(first["typical_time"])
    drawn = [label.get_text() for label in stalled.plot("layers", top=5).get_yticklabels()]
    assert len(drawn) == 5 and not any("layer_norm" in label for label in drawn)


def test_groupby_loses_no_time(stalled):
    events = stalled.table()
    assert events["module"].isna().any()
    for table in (events, events[events["self_time"] > 0], stalled.table("module"), stalled.layers()):
        assert table.groupby("module")["self_time"].sum().sum() == pytest.approx(events["self_time"].sum())


def test_a_module_filter_keeps_what_is_inside(stalled):
    modules = stalled.table("module").set_index("module")
    for table in (stalled.table(by, module="blocks.1") for by in ("event", "op", "module")):
        assert table["self_time"].sum() == pytest.approx(modules.loc["blocks.1", "total_time"])
    assert stalled.layers(module="blocks.*")["share"].sum() == pytest.approx(modules.loc["blocks", "total_share"])
    assert stalled.samples(module="blocks.1")["module"].str.startswith("blocks.1").all()
    assert 0 < len(stalled.roofline(module="blocks.1")) < len(stalled.roofline())
    for ask in (stalled.table, stalled.layers, stalled.samples, stalled.memory):
        with pytest.raises(etscope.UsageError):
            ask(module="block")


@pytest.mark.torch
@pytest.mark.parametrize("name", ["conv_xnnpack", "encoder_int8", "two_methods", "nan"])
def test_the_join_counts_everything_once(name):
    inspector = etscope.Inspector.open(stored(name))
    layers = inspector.layers()
    assert not layers.duplicated(["method", "module"]).any()
    assert layers["self_time"].sum() == pytest.approx(inspector.table("method")["total_time"].sum())
    weights = sum(inspector.memory("weights", method=method)["bytes"].sum() for method in inspector.methods)
    assert layers["weight_bytes"].sum() == weights
    assert layers["activation_bytes"].sum() == inspector.memory()["bytes"].sum()
    assert layers["snr_db"].min() == inspector.numerics()["snr_db"].min()


def test_clocks_are_kept_apart(tmp_path):
    inspector = etscope.Inspector.open(rescaled(device("vulkan-block"), tmp_path / "capture", seed=0, runs=6))
    assert inspector.layers().groupby("clock")["share"].sum().tolist() == pytest.approx([1, 1])
    assert inspector.layers()["weight_bytes"].sum() == inspector.memory("weights")["bytes"].sum()
    assert set(inspector.samples()["clock"]) == {"cpu", "gpu"}


def test_the_first_token_comes_after_a_median_prefill(tmp_path):
    folder = retimed(
        stored("llama"), tmp_path / "capture", seed=0, runs=8, slower=lambda _, __, run: 3 if run == 0 else 1
    )
    phases = etscope.Inspector.open(folder, phases="prefill,decode*3").table("phase")
    assert phases.attrs["generation"]["first_token"]["time"] == pytest.approx(phases["p50"][0])
    split = phases.attrs["generation"]["phases"][0]["split"]
    assert split["median_time"] == pytest.approx(phases["p50"][0], rel=0.01)


@pytest.mark.parametrize("folder", sorted((DATA / "captures").iterdir()), ids=lambda folder: folder.name)
def test_what_is_alive_at_the_peak_adds_up_to_it(folder):
    inspector = etscope.Inspector.open(folder)
    alive = inspector.memory().query("at_peak").groupby(["method", "arena"])["bytes"].sum()
    assert alive.sum() == inspector.memory("arena")["peak_bytes"].sum()


def test_results_draw_themselves_and_keep_pandas_plots(stalled):
    assert stalled.table("module").plot("icicle").get_title("left").startswith("Modules")
    assert stalled.roofline().plot().get_xscale() == "log"
    assert len(stalled.table("run").plot(x="run", y="total_time").lines) == 1
    assert len(stalled.table("op").plot.bar(y="share").patches) == len(stalled.table("op"))
    with pytest.raises(etscope.UsageError):
        stalled.plot("pie")


def test_the_icicles_top_row_fills_its_axis(stalled):
    ax = stalled.plot("icicle")
    corners = [path.vertices for path in ax.collections[0].get_paths()]
    assert max(box[:, 0].max() for box in corners if box[:, 1].min() < 0) == pytest.approx(ax.get_xlim()[1])


def test_a_comparison_is_drawn_with_its_intervals(tmp_path):
    base, new = (retimed(stored("conv_xnnpack"), tmp_path / str(seed), seed=seed, speed=seed) for seed in (1, 2))
    result = etscope.diff(base, new)
    (low, _), (high, _) = result.plot(top=1).collections[0].get_segments()[0]
    row = result.rows.loc[(result.rows["new_time"] - result.rows["base_time"]).idxmax()]
    assert (low, high) == pytest.approx((row["base_time"] * row["ratio_low"], row["base_time"] * row["ratio_high"]))


def test_numpy_takes_a_captured_tensor():
    tensor = etscope.Inspector.open(stored("conv")).tensors()["value"].iloc[-1]
    assert np.array_equal(np.asarray(tensor), tensor.numpy()) and np.asarray(tensor, np.float64).shape == tensor.shape
