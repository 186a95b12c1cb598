"""Any part of a real program runs on real ExecuTorch, and gives what the whole gives there."""

import random
from contextlib import closing

import pytest
import torch

from etscope.experiments.bisect.probes import Cutter
from etscope.experiments.bisect.probing import Prober
from etscope.experiments.bisect.reference import WatchedValues
from etscope.experiments.bisect.steps import ProbeSteps, with_weights_inside
from etscope.experiments.programs import open_program
from etscope.extensions.extensions import NO_EXTENSIONS
from etscope.inspector.numerics.replay import Spool
from etscope.targets.capturing import Step
from etscope.targets.choosing import Place, target_at
from etscope.workflows.steps import best_steps
from tests.stored import stored

pytestmark = pytest.mark.torch

NAMES = (
    "conv conv_xnnpack conv_int8 encoder encoder_xnnpack encoder_int8 branch loop stateful dynamic channels_last "
    "bfloat16 external llama"
).split()


@pytest.mark.parametrize("name", NAMES)
def test_every_step_and_some_windows(real, tmp_path, name):
    capture = open_program(stored(name) if name == "llama" else real(name).folder).capture
    calls = best_steps(capture, None, [])[0] if name == "llama" else [Step(*call) for call in real(name).calls]
    program = with_weights_inside(capture)
    steps = ProbeSteps(program.methods["forward"])
    count, chance = len(steps.all), random.Random(0)
    windows = [range(step, step + 1) for step in range(count)]
    windows += [range(*sorted(chance.sample(range(count + 1), 2))) for _ in range(20)]
    tails = [range(start, count) for start in sorted({0, count // 3, count - 1})]
    prober = Prober(target_at(Place(runtime="executorch")), NO_EXTENSIONS, tmp_path)
    with closing(Spool()) as spool, torch.no_grad():
        seen = WatchedValues.of(program, steps, calls, NO_EXTENSIONS, spool)
        probes = [Cutter(program, steps).probe(window, seen) for window in windows + tails]
        results = prober.parts(probes)
        whole = prober.whole(capture, program, calls)[-1].expected
    assert [
        (window, each.judgement) for window, each in zip(windows + tails, results, strict=True) if each.judgement.is_bad
    ] == []
    assert sum(bool(probe.method.outputs) for probe in probes[:count]) >= 0.9 * count
    for tail in results[-len(tails) : -1]:  # The last step alone may only store the state.
        alike = [each for each in tail.expected if each.numel() == whole[0].numel()]
        assert any(torch.equal(each.flatten(), whole[0].flatten()) for each in alike)
