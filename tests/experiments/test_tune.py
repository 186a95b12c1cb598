"""`tune` with real exports and ExecuTorch's real outputs. Its times are chosen, so that no test needs the clock."""

import itertools
import math
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import etscope
from etscope.experiments.tune import measuring, recipe
from etscope.experiments.tune.costs import PlanCostModel
from etscope.experiments.tune.plans import DYNAMIC, FOUR_BIT, FOUR_BIT_TABLE, INT8_TABLE, STATIC
from etscope.experiments.tune.samples import read_samples
from etscope.experiments.tune.simulation import Boundary, Simulation
from etscope.inspector.attribution import profile as profiles
from etscope.inspector.attribution.layer_times import layer_times
from etscope.inspector.attribution.profile import ALL_RUNS
from etscope.lowering.expectations import Expectations
from etscope.lowering.export import Export
from etscope.lowering.rewrites import prepared
from etscope.program.reader import read_program
from etscope.workflows.factory import load_model
from tests import models, oracle

pytestmark = pytest.mark.torch

FACTORY = '''
import torch
from torch import nn


class Model(nn.Module):
    """The input of `touchy` has one huge channel, which its weights ignore and int8 cannot."""

    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(256, 64, padding_idx=0)
        self.first, self.touchy, self.last = (nn.Linear(64, 64) for _ in range(3))
        self.register_buffer("spike", 300 * torch.eye(64)[0])
        self.touchy.weight.data[:, 0] = 0

    def forward(self, ids):
        return self.last(self.touchy(self.first(self.tokens(ids)).tanh() + self.spike).tanh())


def make():
    torch.manual_seed(0)
    return Model().eval(), (torch.zeros(1, 8, dtype=torch.long),)


def agreement(outputs, float_outputs, numbers):
    assert len(numbers) == len(outputs) == 8 and len({number % 2 for number in numbers}) == 1
    return torch.cosine_similarity(torch.cat(outputs).flatten(), torch.cat(float_outputs).flatten(), 0)
'''


def chosen_time(site):
    """A product takes as long as its weights take to read."""
    weights = site.inputs[1].nbytes if site.op in ("linear", "convolution") and len(site.inputs) > 1 else 0
    return weights + 100.0


def chosen_times(*arguments):
    measured = layer_times(*arguments)
    return replace(measured, typical={site: chosen_time(site) for site in measured.sites})


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    def ratio(self, base, new):
        before, after = (each.layer_times(each.select(ALL_RUNS))[0].typical_total for each in (base, new))
        return before / 1e4, after / before

    monkeypatch.setattr(profiles, "layer_times", chosen_times)
    monkeypatch.setattr(measuring.PlanMeasurer, "ratio", ratio)
    monkeypatch.chdir(tmp_path)
    Path("touchy_model.py").write_text(FACTORY)
    np.save("ids.npy", np.random.default_rng(0).integers(256, size=(16, 8)))
    return tmp_path


def real_snr(folder, model, calls):
    import executorch.kernels.quantized  # noqa: F401

    expected = torch.stack([model(*call) for call in calls]).detach()
    outputs = torch.stack([each[0] for each in oracle.run(folder, [("forward", call) for call in calls], trace=None)])
    return 10 * math.log10(expected.square().sum() / (outputs - expected).square().sum())


def test_it_spares_the_one_layer_that_cannot_bear_int8_and_its_script_rebuilds_the_program(cli, workplace):
    result = cli("tune", "touchy_model.py:make", "--inputs", "ids.npy", "--min-snr", 35, "--format", "json").json
    assert result["plan"]["touchy"] == "float" != result["plan"]["last"] and result["exports"] <= 8
    rows = {row["candidate"]: row for row in result["rows"]}
    (chosen,) = [row for row in rows.values() if row["chosen"]]
    assert chosen["measured"] and chosen["snr_db"] >= 35 and chosen["time"] < 0.7 * rows["float"]["time"]
    assert all(rows[name]["measured"] and not rows[name]["meets_floor"] for name in (DYNAMIC, STATIC, FOUR_BIT))
    assert chosen["predicted_time"] == pytest.approx(chosen["time"], rel=0.05)
    assert chosen["predicted_bytes"] == pytest.approx(chosen["bytes"], rel=0.05)
    assert chosen["predicted_snr_db"] == pytest.approx(chosen["snr_db"], abs=1)
    unseen = [(torch.randint(256, (1, 8)),) for _ in range(32)]
    assert real_snr("tuned", load_model("touchy_model.py:make").model, unseen) > 34
    assert "touchy" in set(etscope.Inspector.open("tuned").table()["module"])

    without_etscope = "import runpy, sys; sys.modules['etscope'] = None; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"  # noqa: E501
    subprocess.run(
        [sys.executable, "-c", without_etscope, workplace / "tuned/export.py", "-o", workplace / "again"],
        cwd="/",
        check=True,
    )
    assert Path("again/model.pte").read_bytes() == Path("tuned/model.pte").read_bytes()

    again = "tune", "touchy_model.py:make", "--min-snr", 35
    assert "calibration.pt: this is an input" in cli(*again, "--inputs", "tuned/calibration.pt", status=2).err
    torch.save(unseen, "tuned/calibration.pt")
    assert "calibration.pt: etscope did not write" in cli(*again, status=2).err
    Path("tuned/export.py").write_text("# Mine now.\n" + Path("tuned/export.py").read_text())
    assert "export.py: etscope did not write" in cli(*again, status=2).err


def test_the_smallest_by_a_metric(cli, workplace):
    options = "--inputs ids.npy --metric touchy_model.py:agreement --min-score 0.98 --minimize size".split()
    shown = cli("tune", "touchy_model.py:make", *options).out
    assert shown.startswith("Chose plan") and "keeps a score of 0.98" in shown and "predicted" in shown
    assert "'tokens': '4-bit table'" in Path("tuned/export.py").read_text()
    assert Path("tuned/tradeoff.png").read_bytes().startswith(b"\x89PNG")


def test_a_predicted_row_is_judged_on_the_held_out_inputs(workplace):
    torch.manual_seed(0)
    model, _ = models.chain(64, 64, 64, 64, 64)
    inputs = [(torch.randn(2, 64),) for _ in range(4)]

    def by_half(outputs, float_outputs, numbers):
        return numbers[0]

    table = etscope.tune(model, inputs, min_snr_db=30, metric=by_half, min_score=0, minimize="size")
    assert not table["measured"].all() and set(table["score"]) == {1}


def test_a_floor_that_nothing_meets(cli, workplace):
    shown = cli("tune", "touchy_model.py:make", "--inputs", "ids.npy", "--min-snr", 200, status=1).out
    assert shown.startswith("No plan keeps 200 dB")
    assert not Path("tuned/model.pte").exists()


def test_a_model_with_state_is_refused():
    with pytest.raises(etscope.UsageError, match="it changes slots as it runs"):
        etscope.tune(models.Memory(), (torch.randn(1, 6), torch.tensor([1])), min_snr_db=20)


def lower(program, calls, plan, folder):
    programs = {"forward": torch.export.export(recipe.quantized(program, calls, plan), calls[0])}
    assert Export(programs, Expectations(examples=[])).lower(Path(folder)).failure is None


CONV_LAYERS = "entry stages.0.squeeze stages.0.spread stages.1.squeeze stages.1.spread smooth classify".split()


@pytest.mark.parametrize(
    "make, plan",
    [
        (models.conv_net, dict.fromkeys(CONV_LAYERS[1:4], STATIC) | {"classify": DYNAMIC}),
        (lambda: models.encoder(width=32, depth=1), {"tokens": INT8_TABLE, "blocks.0.key": STATIC, "score": DYNAMIC}),
        (
            lambda: models.encoder(width=32, depth=1),
            {"tokens": FOUR_BIT_TABLE, "blocks.0.mlp.0": FOUR_BIT, "score": STATIC},
        ),
    ],
)
@torch.no_grad()
def test_the_simulation_predicts_what_executorch_gives(tmp_path, make, plan):
    torch.manual_seed(0)
    model, _ = make()
    calls = [make()[1] for _ in range(24)]
    program, _ = prepared(torch.export.export(model, calls[0]))
    simulation = Simulation(program, calls[0])
    every_layer = {name: STATIC for name, layer in simulation.layers.items() if STATIC in layer.precisions}
    simulation.take_ranges(recipe.quantized(program, calls, every_layer))
    lower(program, calls, plan, tmp_path)
    expected = torch.stack([model(*call) for call in calls])
    simulated = torch.stack([simulation.outputs(call, frozenset(plan.items()))[0] for call in calls])
    predicted = 10 * math.log10(expected.square().sum() / (simulated - expected).square().sum())
    assert predicted == pytest.approx(real_snr(tmp_path, model, calls), abs=1) and predicted < 70


@pytest.mark.parametrize("seed", range(10))
def test_the_solver_finds_what_trying_every_plan_does(seed):
    chance, layers = random.Random(seed), "abcde"
    options = list(itertools.product(layers, (DYNAMIC, STATIC)))
    harms = {each: chance.random() for each in options}
    costs = PlanCostModel(
        base_time=10,
        base_bytes=1,
        time={each: chance.uniform(-1, 0.1) for each in options},
        bytes=dict.fromkeys(options, 0),
        boundaries=[Boundary(layers=frozenset(pair), elements=1) for pair in itertools.pairwise([None, *layers, None])],
        time_per_element=0.2,
    )
    picks = itertools.product((None, DYNAMIC, STATIC), repeat=len(layers))
    plans = [frozenset(pair for pair in zip(layers, pick, strict=True) if pair[1]) for pick in picks]
    best = min((plan for plan in plans if sum(harms[each] for each in plan) <= 1.5), key=costs.time_of)
    assert costs.solve(harms, 1.5, "time") == best


def test_inputs_as_people_have_them(tmp_path):
    example = (torch.zeros(1, 3), torch.zeros(1, 3, dtype=torch.long))
    x, mask = np.arange(12.0).reshape(4, 3), np.ones((4, 1, 3), np.int32)
    np.savez(tmp_path / "named.npz", mask=mask, x=x)
    torch.save([(torch.tensor(row)[None].float(), example[1] + 1) for row in x], tmp_path / "calls.pt")
    for name in ("named.npz", "calls.pt"):
        samples = read_samples([str(tmp_path / name)], example, ["x", "mask"])
        assert (samples.calibration, samples.held_out) == ([0, 2], [1, 3])
        torch.testing.assert_close(samples.calls[3], (torch.tensor([[9.0, 10, 11]]), example[1] + 1))
    np.savez(tmp_path / "wide.npz", x=np.zeros((4, 5)), mask=mask)
    with pytest.raises(etscope.UsageError, match=r"wide.npz.*float64\[4,5\].*float32\[1,3\]"):
        read_samples(str(tmp_path / "wide.npz"), example, ["x", "mask"])


@torch.no_grad()
def test_a_quantized_table_keeps_its_layer_when_one_of_fixed_positions_is_folded(tmp_path):
    model = models.Function(lambda a, b, ids: a(ids) + b(torch.arange(2)), nn.Embedding(64, 8), nn.Embedding(4, 8))
    plan, ids = dict.fromkeys(("layers.0", "layers.1"), INT8_TABLE), (torch.tensor([1, 2]),)
    lower(torch.export.export(model, ids), [ids], plan, tmp_path)
    assert etscope.Inspector.open(tmp_path).memory("weights")["module"][0] == "layers.0"


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.boxes, self.scores = nn.Linear(64, 4), nn.Linear(64, 28)

    def forward(self, x):
        return torch.cat([self.boxes(x) * 30 + 300, (self.scores(x) * 10 - 5).sigmoid()], 1)


def test_the_floor_holds_for_each_input_and_each_part_of_an_output(workplace):
    torch.manual_seed(0)
    model = Detector().eval().requires_grad_(False)
    inputs = [(torch.randn(32, 64) * (0.02 if number == 5 else 1),) for number in range(8)]
    table = etscope.tune(model, inputs, min_snr_db=45, folder="tuned").set_index("candidate")
    for call, (output,) in zip(
        inputs[1::2], oracle.run("tuned", [("forward", x) for x in inputs[1::2]], trace=None), strict=True
    ):
        scores = model(*call)[:, 4:]
        assert 10 * math.log10(scores.square().sum() / (output[:, 4:] - scores).square().sum()) >= 45
    assert table.loc[STATIC, "worst_input"] in (1, 3, 5, 7) and not table.loc[STATIC, "meets_floor"]


def test_a_placeholder_is_no_evidence(workplace):
    with pytest.raises(etscope.UsageError, match="placeholder"):
        etscope.tune("touchy_model.py:make", min_snr_db=20)


def test_nothing_is_calibrated_on_the_only_input(workplace):
    model = nn.Sequential(nn.Conv2d(16, 32, 3), nn.ReLU()).eval().requires_grad_(False)
    table = etscope.tune(model, [(torch.randn(1, 16, 8, 8) / 100,)] * 2, min_snr_db=30, minimize="size")
    assert table.attrs["plan"] == {"0": "float"}


DYNAMIC_FACTORY = """
import torch
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.matrix = torch.nn.Embedding(16, 48), torch.nn.Parameter(torch.randn(48, 480))

    def forward(self, *, ids):
        return self.tokens(ids) @ self.matrix


def make():
    torch.manual_seed(0)
    dims = {"ids": {1: torch.export.Dim("length", min=2, max=24)}}
    return torch.export.export(Model(), (), {"ids": torch.zeros(1, 8, dtype=torch.long)}, dynamic_shapes=dims)


def lower(programs):
    edge = exir.to_edge_transform_and_lower(programs, partitioner=[XnnpackPartitioner()], constant_methods={"mine": 7})
    return edge.to_executorch()
"""


def test_it_keeps_the_users_recipe_and_dynamic_shapes_and_quantizes_what_a_rewrite_made_linear(cli, workplace):
    Path("dynamic_model.py").write_text(DYNAMIC_FACTORY)
    torch.save([(torch.randint(16, (1, length)),) for length in (3, 8, 5, 24)], "ids.pt")
    options = "--recipe dynamic_model.py:lower --inputs ids.pt --min-snr 30 --minimize size --format json".split()
    result = cli("tune", "dynamic_model.py:make", *options).json
    assert result["plan"]["tokens"] == "float" and "int8" in result["plan"][""]
    assert "mine" in read_program(Path("tuned/model.pte")).methods
    model = load_model("dynamic_model.py:make").model.module()
    for length in (2, 13, 24):
        assert real_snr("tuned", lambda ids: model(ids=ids), [(torch.randint(16, (1, length)),)]) > 29
    subprocess.run([sys.executable, "tuned/export.py", "-o", "again"], check=True)
    assert Path("again/model.pte").read_bytes() == Path("tuned/model.pte").read_bytes()
