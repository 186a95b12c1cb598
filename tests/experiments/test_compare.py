"""`compare` on real programs and traces, with the times of a simulated machine whose speed swings fivefold."""

import itertools
import random
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import etscope
from etscope.capture.device import Device
from etscope.experiments import programs
from etscope.experiments.compare import session
from etscope.files.blob import open_blob
from etscope.inspector.regression.statistics import trimmed_mean
from etscope.targets.job import CallResult, InstanceResult, Outcome, RunLimits, Target, Tracing
from etscope.targets.machine import Machine
from tests.retiming import retimed, slowing, unchanged
from tests.stored import ROOT, stored


class Busy(Target):
    """Its speed changes every few calls, each load has its luck, and stalls strike single events."""

    runtime, description = "executorch", "a busy machine"
    device = Device()

    def __init__(self, seed, slower=unchanged, luck=0.01):
        super().__init__(RunLimits())
        self.chance = random.Random(seed)
        self.slower, self.luck = slower, luck
        self.jobs, self.seconds, self.names = [], 0.0, itertools.count()

    def run(self, job, scratch):
        self.jobs.append(job)
        speed, speeds = 1, {}
        for call in job.calls:
            speed = speeds[call] = self.chance.uniform(1, 5) if self.chance.random() < 0.1 else speed
        self.seconds += 0.02 * len(job.calls)
        calls = {call: CallResult(seconds=0.02, outputs=[]) for call in job.calls}
        instances = {
            instance: InstanceResult(load_seconds=0.1, trace=self.trace(own, speeds, scratch), debug_buffer=None)
            for instance, own in job.by_instance().items()
        }
        return Outcome(
            calls=calls, instances=instances, machine=Machine(cpu="simulated", versions={}, device=self.device)
        )

    def trace(self, calls, speeds, scratch):
        instance = calls[0].instance
        if instance.tracing is Tracing.OFF:
            return None
        timed = [speeds[call] for call in calls if not call.is_warmup]
        folder = ROOT / instance.program.name.removesuffix("model.pte")
        slower = self.slower if folder.name == "new" else unchanged

        def factor(name, instruction, run):
            return timed[run] * slower(name, instruction, run) * (30 if self.chance.random() < 0.01 else 1)

        options = {"seed": self.chance.getrandbits(32), "speed": self.chance.lognormvariate(0, self.luck)}
        made = retimed(folder, scratch / str(next(self.names)), runs=len(timed), slower=factor, noise=0.04, **options)
        return open_blob(made / "trace.etdp")


@pytest.fixture
def on(tmp_path, monkeypatch):
    """`on(target)` makes it the only one, and its clock the only clock. The sides are `base` and `new`."""
    monkeypatch.chdir(tmp_path)
    for side in ("base", "new"):
        shutil.copytree(stored("conv_xnnpack"), side)
    with open("new/model.pte", "ab") as program:  # Identical programs are not timed against each other.
        program.write(bytes(16))

    def use(target):
        monkeypatch.setattr(programs, "target_at", lambda place: target)
        monkeypatch.setattr(session, "time", SimpleNamespace(monotonic=lambda: target.seconds))
        return target

    return use


@pytest.fixture(autouse=True)
def same_order_each_time(monkeypatch):
    from etscope.experiments import pairs

    monkeypatch.setattr(pairs, "random", SimpleNamespace(Random=lambda: random.Random(0)))


def verdicts(on, tmp_path, seeds, **machine):
    results = []
    for seed in seeds:
        on(Busy(seed, **machine))
        results.append(etscope.compare(tmp_path / "base", tmp_path / "new"))
    return results


def test_programs_of_one_speed_are_unchanged(on, tmp_path):
    assert [each.verdict for each in verdicts(on, tmp_path, range(8))] == ["unchanged"] * 8


@pytest.mark.parametrize("factor, verdict", [(1.1, "regression"), (0.9, "improvement")])
def test_a_tenth_of_the_whole(on, tmp_path, factor, verdict):
    for result in verdicts(on, tmp_path, range(3), slower=lambda *_: factor):
        (method,) = result.methods.to_dict("records")
        assert result.verdict == verdict and method["new_time"] / method["base_time"] == pytest.approx(factor, abs=0.03)


def test_one_layer_is_listed_first(on, tmp_path):
    for result in verdicts(on, tmp_path, range(3), slower=slowing("DWConv", 1.3)):
        assert result.verdict == "regression" and result.methods["ratio"].item() > 1
        assert result.rows["module"][0] == "smooth" and (result.rows["verdict"] == "regression").sum() == 1
        assert result.rows["ratio"][0] == pytest.approx(1.3, abs=0.06)


def test_loads_alternate_and_each_goes_first_in_half_the_pairs(on, tmp_path):
    target = on(Busy(0))
    etscope.compare(tmp_path / "base", tmp_path / "new")
    job = target.jobs[2]  # After a trial of each.
    is_new = {instance: "/new/" in instance.program.name for instance in job.by_instance()}
    assert list(is_new.values()) == [False, True, True, False] * 3
    firsts = [is_new[call.instance] for call in job.calls if not call.is_warmup][::2]
    assert sum(firsts) == len(firsts) / 2 and firsts != [False, True] * (len(firsts) // 2)


def test_it_goes_on_until_the_time_is_up_and_then_says_so(on, tmp_path):
    target = on(Busy(0, luck=0.3))
    result = etscope.compare(tmp_path / "base", tmp_path / "new", time_limit=8)
    assert result.verdict == "inconclusive" and "time_limit" in " ".join(result.notes)
    assert 7 < target.seconds < 8.5 and len(target.jobs) > 4


def test_the_kept_captures_give_the_same_answer_in_diff_and_report(on, cli, tmp_path):
    on(Busy(0, slower=slowing("DWConv", 1.3)))
    sides = tmp_path / "base", tmp_path / "new"
    compared = cli("compare", *sides, "--format", "json", status=1).json
    assert cli("diff", "comparison/base", "comparison/new", "--format", "json", status=1).json == compared
    cli("report", "comparison/new", "--baseline", "comparison/base", "-o", "report.html")
    assert "paired loads" in (tmp_path / "report.html").read_text()

    cli("compare", *sides, "--captures", "later", status=1)
    apart = etscope.diff("comparison/base", "later/new")
    assert "paired loads" not in repr(apart) and apart.programs.empty


def test_identical_programs_are_loaded_once_for_both(on, cli, tmp_path):
    target = on(Busy(0, slower=lambda *_: 2, luck=0.3))
    shutil.copy("base/model.pte", "new")
    result = cli("compare", tmp_path / "base", tmp_path / "new", "--format", "json").json
    assert (result["verdict"], result["methods"][0]["ratio"]) == ("unchanged", 1)
    assert [len(job.by_instance()) for job in target.jobs] == [1, 1]
    assert etscope.diff("comparison/base", "comparison/new").verdict == "unchanged"


def test_kept_captures_remember_their_limits(on, cli, tmp_path):
    on(Busy(0, slower=lambda *_: 1.1))
    sides = tmp_path / "base", tmp_path / "new"
    kept = "comparison/base", "comparison/new"
    assert etscope.compare(*sides, threshold=0.3, layer_threshold=0.5, folder="comparison").verdict == "unchanged"
    assert [etscope.diff(*kept, threshold=each).verdict for each in (None, 0.05)] == ["unchanged", "regression"]
    assert cli("diff", *kept, "--threshold", 0.05, "--accept", "time", "--format", "json").json["verdict"] == "accepted"


@pytest.mark.parametrize("factor, passes", [(1.0, True), (1.8, False)])
def test_an_unsettled_change_passes_only_within_the_threshold(on, cli, tmp_path, factor, passes):
    on(Busy(3, slower=lambda *_: factor, luck=0.25))
    result = etscope.compare(tmp_path / "base", tmp_path / "new", time_limit=0.01, threshold=0.2, folder="kept")
    assert (result.verdict, result.passed) == ("inconclusive", passes)
    cli("diff", "kept/base", "kept/new", status=0 if passes else 1)
    cli("diff", "kept/base", "kept/new", "--accept", "inconclusive")


def test_an_emulator_gets_no_verdict_on_time(on, tmp_path):
    target = on(Busy(0, slower=lambda *_: 0.5))
    target.device = Device(name="qemu", is_emulated=True)
    result = etscope.compare(tmp_path / "base", tmp_path / "new")
    assert result.methods["verdict"].tolist() == ["inconclusive"] and len(target.jobs) == 3
    assert "load time" not in result.programs["what"].tolist()


def test_the_summary_reaches_the_log_beside_a_file(on, cli, tmp_path):
    on(Busy(0, slower=slowing("DWConv", 2)))
    done = cli("compare", tmp_path / "base", tmp_path / "new", "-o", "etscope.md", status=1)
    assert "| smooth | convolution |" in (tmp_path / "etscope.md").read_text()
    assert "smooth" in done.err and "--accept time" in done.err


def test_the_interval_is_scipys():
    from scipy import stats

    values = np.random.default_rng(0).standard_t(3, (15, 1))
    theirs = stats.ttest_ind(values[:, 0], np.zeros(15), equal_var=False, trim=0.2)
    ours = trimmed_mean(values)
    assert (ours.value / ours.error).item() == pytest.approx(theirs.statistic) and ours.freedom == pytest.approx(
        theirs.df
    )


@pytest.mark.torch
@pytest.mark.parametrize("runtime", ["executorch", "reference"])
def test_all_else_that_differs_between_real_exports(real, cli, tmp_path, runtime):
    flags = "--runtime", runtime, "--time-limit", 0.001, "--captures", tmp_path, "--threshold", 1e6, "--min-share", 1e6
    flags += "--accept", "size,memory,load,outputs"
    result = cli("compare", real("conv").folder, real("conv_xnnpack").folder, *flags, "--format", "json").json
    changes = {row["what"]: row for row in result["programs"]}
    assert changes["size"]["new"] == (real("conv_xnnpack").folder / "model.pte").stat().st_size
    assert (changes["delegate calls"]["base"], changes["outputs"]["snr_db"] > 100) == (0, True)
    assert "-6 convolution" in changes["undelegated operators"]["detail"]
    assert result["methods"][0]["new_processes"] == 3 and "1e+06 means 100000000%" in " ".join(result["notes"])

    comment = cli("compare", real("conv_xnnpack").folder, real("conv_int8").folder, *flags, "--format", "markdown").out
    assert re.search(r"- Size: .*- Outputs: regression. Different: the furthest is at [2-5]\d\.\d dB", comment, re.S)


@pytest.mark.torch
def test_a_constant_method_that_gives_another_value(tmp_path):
    import torch

    from tests import oracle

    methods = {"forward": (torch.nn.Linear(4, 4), (torch.ones(1, 4),))}
    same = {"get_max_seq_len": 128, "get_scales": torch.ones(3), "get_limit": float("nan")}
    for side, ids, mean in (("base", [2, 7], torch.ones(2)), ("new", [2], torch.zeros(2))):
        oracle.export(tmp_path / side, methods, constant_methods=same | {"get_eos_ids": ids, "get_mean": mean})
    sides, quickly = (tmp_path / "base", tmp_path / "new"), {"time_limit": 0.001, "accept": "time,load,inconclusive"}
    result = etscope.compare(*sides, **quickly)
    outputs = result.programs.query("what == 'outputs'")
    verdicts = dict(zip(outputs["method"], outputs["verdict"], strict=True))
    assert verdicts == {"forward": "unchanged", "get_eos_ids": "regression", "get_mean": "regression"}
    assert not result.passed and etscope.compare(*sides, method="forward", **quickly).passed


@pytest.mark.torch
def test_each_phase_is_judged_apart(tmp_path):
    result = etscope.compare(stored("llama"), stored("llama"), time_limit=0.001)
    assert result.methods["phase"].tolist() == ["prefill", "decode"]
    assert result.programs.set_index("what")["detail"]["outputs"] == "identical"
