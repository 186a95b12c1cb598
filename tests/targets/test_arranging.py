"""Inputs as people have them, through `numerics` and `run`."""

import numpy as np
import pytest
import torch
from torch import nn

import etscope
from etscope import FormatError, Inspector, UsageError

pytestmark = pytest.mark.torch


class Scorer(nn.Module):
    def forward(self, query, key, ids):
        return (query - 2 * key).sum(-1) + ids


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    """A capture, inputs that it has not seen, and eager PyTorch's output for them."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("scorer")
    etscope.profile(Scorer(), (torch.randn(2, 3), torch.randn(2, 3), torch.tensor([1, 2])), runs=1, folder=folder)
    inputs = torch.randn(2, 3), torch.randn(2, 3), torch.tensor([5, 9])
    return folder, inputs, Scorer()(*inputs)


def savez(folder, *unnamed, **named):
    np.savez(folder / "in.npz", *unnamed, **named)
    return folder / "in.npz"


def pt(folder, value):
    torch.save(value, folder / "in.pt")
    return folder / "in.pt"


def each_in_a_file(folder, suffix, *tensors):
    paths = [folder / f"{number}{suffix}" for number in range(len(tensors))]
    for path, tensor in zip(paths, tensors, strict=True):
        np.save(path, tensor) if suffix == ".npy" else tensor.numpy().tofile(path)
    return paths


FORMS = {
    "tuple": lambda folder, q, k, i: (q, k, i),
    "arrays": lambda folder, q, k, i: [q.numpy(), k.numpy(), i.numpy()],
    "dict": lambda folder, q, k, i: {"ids": i, "key": k, "query": q},
    "runs": lambda folder, q, k, i: [(q, k, i)],
    "by method": lambda folder, q, k, i: {"forward": (q, k, i)},
    "npz, unnamed": lambda folder, q, k, i: savez(folder, q, k, i),
    "npz, by name": lambda folder, q, k, i: savez(folder, ids=i, key=k, query=q),
    "npz, counted": lambda folder, q, k, i: savez(folder, x_10=i, x_2=k, x_1=q),
    "npz, by elimination": lambda folder, q, k, i: savez(folder, tokens=i, other=k, query=q),
    "pt, tuple": lambda folder, q, k, i: pt(folder, (q, k, i)),
    "pt, dict": lambda folder, q, k, i: pt(folder, {"key": k, "query": q, "ids": i}),
    "npy files": lambda folder, q, k, i: each_in_a_file(folder, ".npy", q, k, i),
    "raw files": lambda folder, q, k, i: each_in_a_file(folder, ".bin", q, k, i),
}


@pytest.mark.parametrize("form", FORMS)
def test_numerics_takes_each_form(scorer, tmp_path, form):
    folder, inputs, output = scorer
    given = FORMS[form](tmp_path, *inputs)
    assert Inspector.open(folder).numerics(inputs=given, outputs=output).attrs["verdict"] == "match"
    assert Inspector.open(folder).numerics(inputs=given, outputs=output + 1).attrs["verdict"] == "diverged"


@pytest.mark.parametrize("form", ["npz, unnamed", "npz, by name", "npz, counted", "pt, tuple", "raw files"])
def test_run_takes_files(cli, scorer, tmp_path, form):
    folder, inputs, output = scorer
    given = FORMS[form](tmp_path, *inputs)
    flags = [part for path in (given if isinstance(given, list) else [given]) for part in ("--inputs", path)]
    cli("run", folder, *flags, "--runs", 1, "-o", tmp_path / "out")
    np.testing.assert_allclose(np.load(tmp_path / "out/calls.npz")["0/forward/out0"], output, rtol=1e-6)


def test_an_archive_may_hold_the_output_too(scorer, tmp_path):
    folder, (q, k, i), output = scorer
    for saved, verdict in ((output, "match"), (-output, "diverged")):
        given = savez(tmp_path, query=q, key=k, ids=i, output=saved)
        assert Inspector.open(folder).numerics(inputs=given).attrs["verdict"] == verdict


def test_an_order_that_is_not_plain_is_refused(scorer, tmp_path):
    folder, (q, k, i), _ = scorer
    with pytest.raises(UsageError, match="in.npz.*order of a, b, c is not plain"):
        Inspector.open(folder).numerics(inputs=savez(tmp_path, a=q, b=k, c=i))


def test_raw_bytes_of_another_size_are_refused(scorer, tmp_path):
    folder, (q, k, i), _ = scorer
    with pytest.raises(UsageError, match=r"2.bin.*8 raw bytes.*int64\[2\] takes 16"):
        Inspector.open(folder).numerics(inputs=each_in_a_file(tmp_path, ".bin", q, k, i.int()))


def test_a_saved_object_is_refused_and_not_loaded(scorer, tmp_path):
    with pytest.raises(FormatError, match="an object, not tensors"):
        Inspector.open(scorer[0]).numerics(inputs=pt(tmp_path, nn.Identity()))
