"""A verdict rests on evidence that is this program's, and that covers it."""

import json
import shutil

import pytest
from torch import nn

import etscope
from tests import oracle
from tests.inspector.numerics.cases import among_linears, app_run, facts

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def sound_and_broken(tmp_path_factory):
    """A capture by `profile`, and an application's of the same model with a NaN for a bias."""
    folder = tmp_path_factory.mktemp("evidence")
    model, inputs = among_linears(nn.ReLU())
    etscope.profile(model, inputs, runs=2, warmup=0, threads=1, folder=folder / "sound")
    model.after.bias[0] = float("nan")
    oracle.capture(folder / "broken", model, inputs, xnnpack=True)
    return folder / "sound", folder / "broken"


@pytest.fixture
def sound(sound_and_broken, tmp_path):
    return shutil.copytree(sound_and_broken[0], tmp_path / "capture")


@pytest.mark.parametrize("name", ["model.pte", "trace.etdp"])
def test_saved_outputs_do_not_speak_for_a_file_that_came_later(sound, sound_and_broken, name):
    assert (facts(sound)["verdict"], facts(sound)["evidence"]) == ("match", "outputs")
    shutil.copy(sound_and_broken[1] / name, sound)
    assert facts(sound)["evidence"] != "outputs"
    if name == "model.pte":
        assert facts(sound)["verdict"] == "diverged"


def test_bisect_runs_a_devices_capture_only_where_it_is_told_to(sound):
    manifest = json.loads((sound / "capture.json").read_text())
    manifest["device"]["name"] = "ssh://board"
    (sound / "capture.json").write_text(json.dumps(manifest))
    with pytest.raises(etscope.UsageError, match="ssh://board"):
        etscope.bisect(sound)
    assert etscope.bisect(sound, runtime="executorch").attrs["verdict"] == "match"


def test_nothing_passes_while_a_method_never_ran(tmp_path):
    model, inputs = among_linears(nn.ReLU())
    oracle.export(tmp_path, {"encode": (model, inputs), "decode": (nn.Tanh(), inputs)}, constant_methods={"size": 3})
    app_run(tmp_path, [("encode", inputs)])
    inspector = etscope.Inspector.open(tmp_path)

    def verdicts(**method):
        return (
            inspector.numerics(**method).attrs["verdict"],
            etscope.bisect(tmp_path, **method).attrs["verdict"],
            inspector.check({"max_ms": 1e9, **method}).attrs["verdict"],
        )

    assert verdicts() == ("incomplete", "incomplete", "failed")
    assert verdicts(method="encode") == ("match", "match", "passed")
    assert inspector.check({"max_ms": 1e9}).set_index("method")["passed"].to_dict() == {"encode": True, "decode": False}
    assert inspector.check({"max_ms": 1e9, "module": "after"}).attrs["verdict"] == "passed"
