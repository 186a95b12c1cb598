"""ExecuTorch takes any text as a method's name."""

import numpy as np
import pytest

import etscope
from etscope import Inspector
from etscope.capture.calls import read_calls
from tests import models, oracle

pytestmark = pytest.mark.torch

NAMES = ["a|b", "0/x/in0", "c:d", " naïve 模型", "a,b*", "two\nlines"]


def test_every_analysis_takes_any_name(tmp_path, cli):
    methods = {name: models.chain(4, 5 + number) for number, name in enumerate(NAMES)}
    modules = {name: module for name, (module, _) in methods.items()}
    inputs = {name: example for name, (_, example) in methods.items()}
    folder = tmp_path / "capture"
    inspector = etscope.profile(modules, inputs, runtime="executorch", runs=2, tensors="all", folder=folder)
    assert sorted(inspector.table("method")["method"]) == sorted(NAMES)
    numerics = inspector.numerics()
    assert (numerics.attrs["verdict"], set(numerics["method"])) == ("match", set(NAMES))
    assert [call.method for call in read_calls(folder / "calls.npz").values()] == NAMES
    cli("report", folder, "-o", tmp_path / "report.html")
    cli("bisect", folder, "--runtime", "executorch")


def test_saved_calls_tell_alike_methods_apart_whatever_their_names(tmp_path):
    methods = {name: models.chain(4, 4) for name in ("a|b", " c*")}
    oracle.export(tmp_path, methods)
    calls = [(name, example) for name, (_, example) in methods.items()]
    outputs = oracle.run(tmp_path, calls)
    arrays = {f"{run}/{name}/in0": example[0] for run, (name, example) in enumerate(calls)}
    arrays |= {f"{run}/{name}/out0": outputs[run][0] for run, (name, _) in enumerate(calls)}
    np.savez(tmp_path / "calls.npz", **arrays)
    numerics = Inspector.open(tmp_path).numerics()
    assert (numerics.attrs["verdict"], set(numerics["method"])) == ("match", set(methods))
