"""`diff` and budgets on real Vulkan, QNN and OpenVINO traces."""

import itertools
import json

import numpy as np
import pytest

import etscope
from etscope import FormatError, Inspector, UsageError
from tests.inspector.attribution.traces import delegate_run, encoded, kernel
from tests.retiming import rescaled, slowing
from tests.stored import device

# A capture, a part of the name of one of its events, and that event's true layer.
SHADER = ("vulkan-block", '"dispatch_id": 27', "attn.out")
CYCLES = ("qnn-cnn", "aten_convolution_default_2", "squeeze")


@pytest.fixture
def side(tmp_path):
    seeds = itertools.count()

    def make(name, **options):
        seed = next(seeds)
        return rescaled(device(name), tmp_path / str(seed), seed=seed, **options)

    return make


@pytest.mark.parametrize("name, event, module", [SHADER, CYCLES])
def test_a_slower_layer_is_named_although_the_host_is_noise(side, name, event, module):
    base = side(name, host_noise=0.5)
    result = etscope.diff(base, side(name, host_noise=0.5, slower=slowing(event, 2)))
    slower = result.rows.query("verdict == 'regression' and clock != 'cpu'")
    assert result.verdict == "regression"
    assert slower["module"].tolist() == [result.rows["module"][0]] == [module]
    assert slower["ratio"].item() == pytest.approx(2, rel=0.05)
    assert etscope.diff(base, side(name, host_noise=0.5)).methods["verdict"][0] == "unchanged"


def test_the_shader_is_blamed_ahead_of_the_wait_for_it(side, cli):
    name, event, module = SHADER
    outcome = cli("diff", side(name), side(name, slower=slowing(event, 2), host_speed=3), status=1)
    assert outcome.out.index(module) < outcome.out.index("ETVK_COMPUTE_GRAPH_EXECUTE")


def test_cycles_that_repeat_exactly(side):
    name, event, module = CYCLES
    base = side(name, noise=0)
    assert etscope.diff(base, side(name, noise=0)).verdict == "unchanged"
    result = etscope.diff(base, side(name, noise=0, slower=slowing(event, 1.5)))
    assert result.rows.query("verdict == 'regression'")["module"].tolist() == [module]
    assert result.rows.loc[0, ["ratio_low", "ratio_high"]].tolist() == pytest.approx([1.5, 1.5], rel=1e-3)


def few_cycles(first, runs):
    nodes = {"a:OpId_1 (cycles)": first, "b:OpId_2 (cycles)": 900, "c:OpId_3 (cycles)": 0}
    return encoded(*[delegate_run(*(kernel(name, 0, count) for name, count in nodes.items()))] * runs)


def test_a_small_count_that_repeats_is_not_taken_for_the_clocks_step(tmp_path):
    etscope.save_baseline(few_cycles(300, 8), tmp_path / "base.json")
    document = json.loads((tmp_path / "base.json").read_text())
    for row in document["tracks"][0]["layers"]:  # As the first release wrote it.
        row[document["columns"].index("resolution")] = row[document["columns"].index("median")][0] or 900
    (tmp_path / "old.json").write_text(json.dumps(document))
    for base in ("base.json", "old.json"):
        first = etscope.diff(tmp_path / base, few_cycles(900, 8)).rows.iloc[0]
        assert first[["name", "verdict"]].tolist() == ["a:OpId_1 (cycles)", "regression"]
        assert first["adjusted_ratio"] == pytest.approx(3)


def test_one_run_does_not_show_that_an_accelerators_cycles_repeat():
    assert etscope.diff(few_cycles(1000, 1), few_cycles(1200, 1)).verdict == "inconclusive"


def test_a_baseline_whose_shaders_had_other_modules_still_pairs(side, tmp_path):
    name, event, module = SHADER
    etscope.save_baseline(side(name), tmp_path / "base.json")
    text = (tmp_path / "base.json").read_text()
    (tmp_path / "old.json").write_text(text.replace(f'"{module}"', '"norm2"'))
    assert etscope.diff(tmp_path / "old.json", side(name)).verdict == "unchanged"
    assert etscope.diff(tmp_path / "old.json", side(name, slower=slowing(event, 2))).rows["module"][0] == module


def test_work_that_moved_onto_the_gpu_is_no_regression_there(side, tmp_path):
    etscope.save_baseline(side("vulkan-block"), tmp_path / "new.json")
    document = json.loads((tmp_path / "new.json").read_text())
    gpu, host = document["tracks"]
    (gelu,) = [row for row in gpu["layers"] if "gelu" in row]
    gpu["layers"].remove(gelu)
    host["layers"].append(gelu)
    (tmp_path / "base.json").write_text(json.dumps(document))
    result = etscope.diff(tmp_path / "base.json", tmp_path / "new.json", min_share=0.002)
    assert result.methods["verdict"][0] == "inconclusive"
    assert result.rows.dropna(subset="change")[["module", "change"]].values.tolist() == [
        ["ffn.act", "moved into a delegate"]
    ]


def test_a_slower_opaque_call_is_named_with_its_layers(side):
    result = etscope.diff(side("openvino-block"), side("openvino-block", host_speed=3))
    assert result.rows["op"].tolist()[:2] == ["(delegate @0)", "(delegate @2)"]
    assert "norm2, ffn (3 layers)" in repr(result)


def test_a_modules_budget_measures_its_shaders():
    inspector = Inspector.open(device("vulkan-block"))
    shaders = [inspector.timeline(run).query("clock == 'gpu'") for run in range(1, 5)]
    own = [run[run["module"].str.startswith("ffn", na=False)]["duration"].sum() for run in shaders]
    shares = [time / run["duration"].sum() for time, run in zip(own, shaders, strict=True)]
    table = inspector.check({"module": "ffn", "max_ms": 0.1, "max_share": 0.99})
    assert table["actual"].tolist() == pytest.approx([np.median(own), np.median(shares)])
    assert table[["clock", "passed"]].values.tolist() == [["gpu", False], ["gpu", True]]


def test_a_module_on_two_clocks_has_a_result_on_each(cli, tmp_path):
    (tmp_path / "limits.toml").write_text('[[budget]]\nmodule = "*"\nmax_ms = 0.5\nmin_delegated_share = 0.9\n')
    arguments = "check", device("vulkan-block"), "--budgets", tmp_path / "limits.toml"
    rows = cli(*arguments, "--format", "json", status=1).json["rows"]
    assert [(row["clock"], row["passed"]) for row in rows] == [("gpu", False), ("cpu", True), ("cpu", True)]
    assert "ms on the gpu clock" in cli(*arguments, status=1).out


def test_a_modules_cycles_with_and_without_their_rate():
    counted = Inspector.open(device("qnn-cnn")).check({"module": "body", "max_cycles": 1000}).iloc[0]
    assert counted[["clock", "passed"]].tolist() == ["qnn cycles", False]
    timed = Inspector.open(device("qnn-cnn"), clock_hz=1e6).check({"module": "body", "max_ms": 1, "max_cycles": 1})
    assert timed["actual"].tolist() == pytest.approx([counted["actual"] / 1000, counted["actual"]])


def test_a_modules_cpu_op_does_not_stand_in_for_its_cycles():
    with pytest.raises(UsageError, match="runs on the qnn cycles clock, which does not count ms"):
        Inspector.open(device("qnn-block")).check({"module": "*", "max_ms": 1})


def test_a_module_that_the_delegate_logs_as_0_meets_no_limit(side):
    name, event, module = CYCLES
    table = Inspector.open(side(name, slower=slowing(event, 0))).check({"module": module, "max_cycles": 10})
    assert table.attrs["verdict"] == "failed"
    assert "not all of its time is known" in table["detail"].item()


def test_a_module_inside_an_opaque_call_meets_no_limit():
    inspector = Inspector.open(device("openvino-block"))
    with pytest.raises(UsageError, match=r"ffn.up is inside \(delegate @2\)"):
        inspector.check({"module": "ffn", "max_ms": 100})
    ffn_and_squash = inspector.check({"module": "[fs]*", "max_ms": 100})
    assert not ffn_and_squash["passed"].item(), "only squash has a time of its own"
    assert inspector.check([{"module": "squash", "max_ms": 100}, {"module": "", "max_ms": 100}])["passed"].all()


def test_a_share_needs_a_module():
    with pytest.raises(FormatError, match="Add `module`"):
        Inspector.open(device("qnn-cnn")).check({"max_share": 0.5})


def test_a_fused_relus_cycles_count_for_its_convolution(side):
    inspector = Inspector.open(device("qnn-cnn"))
    assert not inspector.check({"module": "body_relu", "max_share": 0.01})["passed"].item()
    result = etscope.diff(side("qnn-cnn"), side("qnn-cnn", slower=slowing("aten_relu_default_1", 2)))
    assert result.rows.query("verdict == 'regression'")["module"].tolist() == ["body"]


def test_a_baseline_with_fused_cycles_where_qnn_logged_them(side, tmp_path):
    etscope.save_baseline(side("qnn-cnn"), tmp_path / "base.json")
    document = json.loads((tmp_path / "base.json").read_text())
    times = document["columns"].index("resolution")
    convolution, relu = (row for row in document["tracks"][0]["layers"] if {"body", "body_relu"} & set(row[:times]))
    convolution[times:], relu[times:] = relu[times:], convolution[times:]  # As the first release wrote it.
    (tmp_path / "old.json").write_text(json.dumps(document))
    assert set(etscope.diff(tmp_path / "old.json", side("qnn-cnn")).rows["verdict"]) == {"unchanged"}
    slower = etscope.diff(tmp_path / "old.json", side("qnn-cnn", slower=slowing("aten_relu_default_1", 2))).rows
    assert slower.query("verdict == 'regression'")["module"].tolist() == ["body"]
