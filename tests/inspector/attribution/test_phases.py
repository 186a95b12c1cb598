import shutil

import numpy as np
import pytest

import etscope
from etscope.errors import UsageError
from tests.generations import generation
from tests.inspector.attribution.traces import Event, encoded, operator_run
from tests.retiming import retimed
from tests.stored import stored


@pytest.fixture(scope="module")
def stalls(tmp_path_factory):
    return generation("stalls", tmp_path_factory.mktemp("stalls"))


@pytest.fixture
def llama(tmp_path):
    return shutil.copytree(stored("llama"), tmp_path / "llama")


def prefills(inspector):
    return inspector.table("run", phase="prefill")["run"].tolist()


def test_saved_inputs_give_tokens_and_positions():
    inspector = etscope.Inspector.open(stored("llama"))
    runs = inspector.table("run")
    assert runs["phase"].tolist() == ["prefill", "decode", "decode", "decode"]
    assert runs["tokens"].tolist() == [12, 1, 1, 1]
    assert runs["position"].tolist() == [0, 12, 13, 14]
    prefill, decode = inspector.table("phase", unit="s").itertuples()
    assert (prefill.method, prefill.tokens, prefill.attribution) == ("forward", 12, "inputs")
    assert prefill.tokens_per_second == pytest.approx(12 / prefill.total_time)
    assert decode.tokens_per_second == pytest.approx(1000 * 3 / runs["total_time"][1:].sum())


def remove(path):
    path.unlink()


def cut_short(path):
    path.write_bytes(path.read_bytes()[:2000])


def replace_with_another_sessions(path):
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {"0/forward/in0": np.zeros((1, 7), np.int64)})


@pytest.mark.parametrize("spoil", [remove, cut_short, replace_with_another_sessions])
def test_captured_shapes_give_tokens_where_the_saved_inputs_cannot(llama, spoil):
    spoil(llama / "calls.npz")
    inspector = etscope.Inspector.open(llama)
    assert inspector.table("phase")[["tokens", "attribution"]].values.tolist() == [[12, "shapes"], [3, "shapes"]]
    assert inspector.table("run")["position"].isna().all()


@pytest.mark.parametrize(("name", "expected"), [("stalls", [0]), ("prompts", [3, 12, 21, 30]), ("chunks", [0, 1, 2])])
def test_prompts_are_inferred_from_times_and_marked(tmp_path, name, expected):
    inspector = etscope.Inspector.open(generation(name, tmp_path))
    assert prefills(inspector) == expected
    table = inspector.table("phase")
    assert table["attribution"].tolist() == ["inferred", "inferred"]
    assert table["tokens_per_second"].isna().tolist() == [True, False]
    assert any("are inferred" in note for note in inspector.notes)


def test_a_cold_first_token_is_no_prefill(tmp_path):
    inspector = etscope.Inspector.open(generation("token_by_token", tmp_path))
    assert inspector.phases == []
    assert any("may blend prefill and decode" in note for note in inspector.notes)


@pytest.mark.parametrize("name", ["dynamic", "stateful", "two_methods"])
def test_other_models_have_no_phases(name):
    inspector = etscope.Inspector.open(stored(name))
    assert inspector.phases == []
    assert "phase" not in inspector.table("run")
    with pytest.raises(UsageError, match="no run is in the phase decode"):
        inspector.table(phase="decode")


def test_a_slow_first_run_of_an_ordinary_model_is_no_prefill(tmp_path):
    def slow_operators(name, instruction, run):
        return 10 if run == 0 and name.startswith("native") else 1

    assert (
        etscope.Inspector.open(retimed(stored("encoder"), tmp_path / "a", seed=0, slower=slow_operators)).phases == []
    )


def test_stated_phases_skip_constant_methods_and_are_remembered(tmp_path):
    inspector = etscope.Inspector.open(generation("prompts", tmp_path / "in"), phases="prefill*2,decode*")
    inspector.save(tmp_path / "out")
    reopened = etscope.Inspector.open(tmp_path / "out")
    assert prefills(reopened) == [3, 4]
    assert set(reopened.table("phase")["attribution"]) == {"stated"}
    with pytest.raises(UsageError, match="phases prefill,decode does not fit 33 runs"):
        etscope.Inspector.open(tmp_path / "out", phases="prefill,decode")


def test_constant_methods_keep_their_numbers_and_stay_out_of_the_way(tmp_path):
    inspector = etscope.Inspector.open(generation("prompts", tmp_path))
    constant, working = inspector.methods
    assert inspector.table("run")["run"].tolist() == list(range(36))
    assert inspector.table("method")["method"].tolist() == [working, working, constant]
    for table in (inspector.table(), inspector.table("phase"), inspector.triage()):
        assert set(table["method"]) == {working}
    assert set(inspector.table(method=constant)["method"]) == {constant}


@pytest.mark.parametrize("by", ["event", "op", "module", "source", "backend"])
def test_each_phase_adds_up_to_its_own_runs(stalls, by):
    inspector = etscope.Inspector.open(stalls)
    times = inspector.table("run")["total_time"]
    sums = inspector.table(by).groupby("phase")[["self_time", "share"]].sum()
    assert sums["self_time"].to_dict() == pytest.approx({"prefill": times[0], "decode": times[1:].mean()})
    assert sums["share"].tolist() == pytest.approx([1, 1])
    assert inspector.table(by, top=1)["phase"].tolist() == ["prefill", "decode"]


def test_spans_are_counted_by_phase():
    runs = [[Event("sample", 1010, 1010 + time), *operator_run()] for time in (90, 10, 30)]
    spans = etscope.Inspector.open(encoded(*runs), phases="prefill,decode*").table("span", unit="ns")
    assert spans[["phase", "calls", "mean_time"]].values.tolist() == [["prefill", 1, 90], ["decode", 2, 20]]


def test_timelines_and_graphs_have_their_phase(stalls):
    inspector = etscope.Inspector.open(stalls)
    assert set(inspector.timeline(phase="prefill")["run"]) == {0}
    assert set(inspector.timeline(3)["phase"]) == {"decode"}
    graph = inspector.graph()
    assert graph["phase"].value_counts().nunique() == 1
    assert graph.query("phase == 'decode'")["self_time"].sum() == inspector.graph(phase="decode")["self_time"].sum()


def test_warmup_keeps_the_only_prefill_and_says_so(stalls):
    inspector = etscope.Inspector.open(stalls)
    runs = inspector.table("run", warmup=2)
    assert runs["run"].tolist() == [0, *range(3, 21)]
    assert "would leave no run of forward (prefill)" in runs.attrs["notes"][0]
    with pytest.raises(UsageError, match="leaves none"):
        inspector.table(phase="decode", warmup=20)


@pytest.mark.parametrize(
    ("select", "runs"), [("1:4", [1, 2, 3]), ("0, 19:", [0, 19, 20]), ("-2:", [19, 20]), ("-1", [20])]
)
def test_runs_are_selected_by_number(stalls, select, runs):
    assert etscope.Inspector.open(stalls).table("run", select=select)["run"].tolist() == runs


@pytest.mark.parametrize(
    ("select", "cause"),
    [("1-4", "not understood"), ("", "not understood"), ("21", "no run 21"), ("30:", "no timed run")],
)
def test_a_selection_of_nothing_is_refused(stalls, select, cause):
    with pytest.raises(UsageError, match=cause):
        etscope.Inspector.open(stalls).table(select=select)
