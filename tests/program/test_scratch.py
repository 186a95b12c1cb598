"""A delegate's planned working space, which ExecuTorch 1.6.0 added."""

from dataclasses import replace

import pytest
import torch

import etscope
from etscope.program.cutting import compacted
from etscope.program.reader import read_program
from etscope.program.writer import encode_program
from tests import future, models, oracle

pytestmark = [pytest.mark.torch, oracle.since_1_6]

SIZES = [4096, 160]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """No backend in the wheel asks for any, so XNNPACK is made to."""
    from executorch.backends.xnnpack.xnnpack_preprocess import XnnpackBackend
    from executorch.exir.backend.backend_details import DelegateScratchSpec

    preprocess, specs = XnnpackBackend.preprocess, [DelegateScratchSpec(size) for size in SIZES]
    with_scratch = staticmethod(lambda *arguments: replace(preprocess(*arguments), scratch_specs=specs))
    monkeypatch.setattr(XnnpackBackend, "preprocess", with_scratch)
    model = torch.nn.Sequential(models.Chain([8, 8]), torch.nn.LayerNorm(8), models.Chain([8, 4])).eval()
    oracle.capture(tmp_path, model, (torch.randn(2, 8),), xnnpack=True)
    return tmp_path


def scratch_in(program):
    (method,) = future.Schema(future.PROGRAM).decode(program, "--defaults-json")["execution_plan"]
    return [call["instr_args"].get("scratch") for call in method["chains"][0]["instructions"]]


def test_it_counts_in_the_plan_during_its_call_alone(folder):
    inspector = etscope.Inspector.open(folder)
    scratch = inspector.memory().query("bytes in @SIZES")
    lives = zip(scratch["first_instruction"], scratch["last_instruction"], strict=True)
    assert sorted(lives) == [(0, 0), (0, 0), (2, 2), (2, 2)]
    assert inspector.memory("arena")["peak_bytes"].item() >= sum(SIZES)
    assert inspector.numerics().attrs["verdict"] == "match"


def test_a_rewritten_program_keeps_it(folder):
    original = (folder / "model.pte").read_bytes()
    program = read_program(original)
    program.methods["forward"] = compacted(program.methods["forward"])
    assert scratch_in(b"".join(encode_program(program))) == scratch_in(original)
    assert [buffer["size"] for buffer in scratch_in(original)[0]] == SIZES
    assert etscope.bisect(folder).attrs["verdict"] == "match"
