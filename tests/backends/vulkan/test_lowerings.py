"""Real lowerings by the installed ExecuTorch, with events constructed from their payloads."""

import json

import pytest
import torch

from benchmarks.device_attribution import score
from etscope import Inspector
from etscope.errors import MismatchError
from tests import oracle
from tests.backends.vulkan import models
from tests.backends.vulkan.constructed import operators_as_logged, payloads, write_trace
from tests.backends.vulkan.lowering import lower
from tests.stored import DATA

pytestmark = pytest.mark.torch

HEIGHT = torch.export.Dim("height", min=4, max=16)
CASES = {
    "two methods": lambda: ({"encode": models.residual(2), "decode": models.heads()}, {}),
    "one block": lambda: ({"forward": models.residual(1)}, {}),
    "dynamic": lambda: ({"forward": models.residual(2)}, {"dynamic_shapes": ({2: HEIGHT},)}),
    "half precision": lambda: ({"forward": models.branches()}, {"options": {"force_fp16": True}}),
}


@pytest.fixture(scope="module")
def lowered(tmp_path_factory):
    made = {}

    def folder_and_truth(name):
        if name not in made:
            folder = tmp_path_factory.mktemp("vulkan")
            methods, options = CASES[name]()
            made[name] = folder, write_trace(folder, lower(folder, methods, **options))
        return made[name]

    return folder_and_truth


@pytest.mark.parametrize("name", ["vulkan-cnn", "vulkan-block"])
def test_the_constructed_operators_are_those_of_a_real_trace(name):
    folder = DATA / "devices" / name
    logged = {}
    for event in oracle.decoded_blocks(folder / "trace.etdp")[0].events:
        text = event.profile_event and event.profile_event.delegate_debug_id_str
        if text and text.startswith("{") and "nchw" not in text:
            operator = json.loads(text)["operator"]
            for argument in operator["args"]:  # How the GPU holds a tensor is not constructed.
                argument.pop("storage", None)
                argument.pop("packed_dim", None)
            logged.setdefault(event.profile_event.instruction_id, []).append(operator)
    calls = payloads(folder / "model.pte")["forward"]
    assert {number: operators_as_logged(payload) for number, payload in calls.items() if payload} == logged


@pytest.mark.parametrize("with_program", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_every_operator_gets_the_layer_that_it_had_during_lowering(lowered, name, with_program):
    folder, truth = lowered(name)
    program = folder / "model.pte" if with_program else None
    result = score(Inspector.open(folder / "trace.etdp", etrecord=folder / "model.etrecord", pte=program), truth)
    assert (result.wrong, result.unlinked) == ([], [])
    assert result.right >= 5


@pytest.mark.parametrize("traced, recorded", [("one block", "dynamic"), ("dynamic", "one block")])
def test_a_record_with_another_number_of_equal_blocks_is_refused(lowered, traced, recorded):
    folder, _ = lowered(traced)
    record = lowered(recorded)[0] / "model.etrecord"
    for file in ("trace.etdp", "model.pte"):
        with pytest.raises(MismatchError):
            Inspector.open(folder / file, etrecord=record).table()
