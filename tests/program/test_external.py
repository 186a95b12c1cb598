"""External weights as ExecuTorch writes them: for its own kernels and for XNNPACK, in one file or in several."""

import functools
import json
import shutil

import numpy as np
import pytest
import torch
from executorch.exir.passes.external_constants_pass import delegate_external_constants_pass_unlifted

from etscope import ExecutionError, Inspector, MismatchError, UsageError, runtime
from tests import models, oracle

pytestmark = pytest.mark.torch
KINDS = ["portable", "xnnpack"]
RUNTIMES = ["reference", "executorch"]
INPUT = torch.linspace(-1, 1, 8).reshape(2, 4)


def file_of(node):
    return "adapter" if "steps_1" in node.name else "foundation"


def chain(width=8, seed=0):
    torch.manual_seed(seed)
    return models.Chain([4, width, 4]).eval()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A folder with a program, its record, `foundation.ptd` and `adapter.ptd`."""

    @functools.cache
    def export(kind, width=8, seed=0, dtype=torch.float32):
        folder = tmp_path_factory.mktemp(kind)
        model, inputs = chain(width, seed).to(dtype), (INPUT.to(dtype),)
        if kind == "portable":
            oracle.export(folder, {"forward": (model, inputs)}, external_constants=file_of)
        else:
            tagged = torch.export.export(model, inputs).module()
            delegate_external_constants_pass_unlifted(tagged, file_of)
            oracle.export(folder, {"forward": (tagged, inputs)}, xnnpack=True)
        assert {path.name for path in folder.glob("*.ptd")} == {"adapter.ptd", "foundation.ptd"}
        return folder

    return export


def data_flags(*files):
    return [word for file in files for word in ("--data", file)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("where", RUNTIMES)
def test_several_files_run_as_the_eager_model_does(cli, exported, tmp_path, kind, where):
    folder = exported(kind)
    np.savez(tmp_path / "inputs.npz", **{"0/forward/in0": INPUT.numpy()})
    flags = ["--runtime", where, "--runs", 1, "--inputs", tmp_path / "inputs.npz", "-o", tmp_path / "out"]
    cli("run", folder, *flags)
    cli("run", folder / "model.pte", *data_flags(*folder.glob("*.ptd")), *flags)  # It replaces its own files.
    saved = np.load(tmp_path / "out/calls.npz")["0/forward/out0"]
    np.testing.assert_allclose(saved, chain()(INPUT).detach(), atol=1e-5)
    assert {"adapter.ptd", "foundation.ptd"} <= json.loads((tmp_path / "out/capture.json").read_text())["files"].keys()


def test_files_with_no_names_are_saved_under_numbers(exported, tmp_path):
    folder = exported("portable")
    Inspector.open(folder / "model.pte", data=[path.read_bytes() for path in folder.glob("*.ptd")]).save(tmp_path)
    assert {path.name for path in tmp_path.glob("*.ptd")} == {"model.ptd", "model_2.ptd"}
    assert Inspector.open(tmp_path).check({"max_program_size": "1 MB"})["passed"].all()


@pytest.mark.parametrize(
    "kind, other, cause",
    [
        ("portable", {"width": 16}, r"steps.0.weight is a float32\[16,4\] here, and a float32\[8,4\] there"),
        ("portable", {"dtype": torch.float16}, r"steps.0.weight is a float16\[8,4\] here"),
        ("xnnpack", {"width": 16}, "needs weights that are not here: XnnpackBackend's"),
    ],
)
def test_another_models_weights_are_refused(cli, exported, tmp_path, kind, other, cause):
    program = exported(kind) / "model.pte"
    files = sorted(exported(kind, **other).glob("*.ptd"))
    with pytest.raises(MismatchError, match=cause):
        Inspector.open(program, data=files)
    with pytest.raises(MismatchError, match=cause):
        runtime.load(program, data=files)
    refused = cli("run", program, *data_flags(*files), "--runtime", "executorch", "-o", tmp_path / "out", status=2)
    assert "from the export that made the program" in " ".join(refused.err.split())


@pytest.mark.parametrize("kind", KINDS)
def test_one_file_of_two_is_refused(exported, kind):
    with pytest.raises(MismatchError, match="foundation.ptd: .* needs weights that are not here"):
        Inspector.open(exported(kind), data=exported(kind) / "foundation.ptd")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("where", RUNTIMES)
def test_running_with_no_files_asks_for_them(cli, exported, tmp_path, kind, where):
    assert "--data" in cli("run", exported(kind) / "model.pte", "--runtime", where, "-o", tmp_path, status=2).err


def test_two_adapters_for_one_layer_need_a_choice(exported, tmp_path):
    folder = shutil.copytree(exported("portable"), tmp_path / "both")
    other = shutil.copy(exported("portable", seed=1) / "adapter.ptd", folder / "other.ptd")
    with pytest.raises(UsageError, match="hold different values of steps.1"):
        Inspector.open(folder)
    model = chain()
    model.steps[1] = chain(seed=1).steps[1]
    method = runtime.load(folder / "model.pte", data=[folder / "foundation.ptd", other]).load_method()
    torch.testing.assert_close(method.execute([INPUT])[0], model(INPUT))


def test_a_method_runs_without_the_adapter_of_another(tmp_path):
    base = chain()
    del base.steps[1]
    oracle.export(tmp_path, {"base": (base, (INPUT,)), "tuned": (chain(), (INPUT,))}, external_constants=file_of)
    (tmp_path / "adapter.ptd").unlink()
    assert not Inspector.open(tmp_path).check({"max_program_size": "1 MB"})["passed"].any()
    program = runtime.load(tmp_path / "model.pte", data=tmp_path / "foundation.ptd")
    torch.testing.assert_close(program.load_method("base").execute([INPUT])[0], base(INPUT))
    with pytest.raises(ExecutionError, match="steps.1.weight"):
        program.load_method("tuned")


@pytest.mark.parametrize("kind", KINDS)
def test_sizes_count_the_files_or_say_that_they_are_missing(cli, exported, kind):
    folder = exported(kind)
    program, files = folder / "model.pte", sorted(folder.glob("*.ptd"))
    shipped = sum(path.stat().st_size for path in [program, *files])
    weight_bytes = sum(parameter.nbytes for parameter in chain().parameters())

    whole = Inspector.open(folder, data=[*files, files[0]]).check({"max_program_size": shipped}).iloc[0]
    assert (whole["actual"], whole["passed"]) == (shipped, True)
    alone = Inspector.open(program).check({"max_program_size": "1 GB"}).iloc[0]
    assert (alone["actual"], alone["passed"]) == (program.stat().st_size + weight_bytes, False)
    assert "external weights are missing" in alone["detail"]

    def external_rows(*flags):
        rows = cli("info", program, *flags, "--format", "json").json["rows"]
        return {row["name"]: row["bytes"] for row in rows if row["section"] == "external weight"}

    assert external_rows()["not given"] == weight_bytes
    assert external_rows(*data_flags(*files))["total"] == shipped
