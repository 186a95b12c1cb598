"""A record whose weights were streamed is the one that ExecuTorch writes."""

import zipfile

import pytest
import torch

import etscope

pytestmark = pytest.mark.torch


def test_streamed_weights_are_the_same_bytes(tmp_path, monkeypatch):
    model, inputs = torch.nn.Linear(8, 4).eval(), (torch.randn(2, 8),)
    etscope.profile(model, inputs, runs=1, folder=tmp_path / "whole")
    monkeypatch.setattr("etscope.lowering.streaming._SMALLEST_STREAMED", 1)
    streamed = etscope.profile(model, inputs, runs=1, folder=tmp_path / "streamed")

    name = "edge_dialect_exported_program/forward_state_dict"
    whole, record = (zipfile.ZipFile(tmp_path / side / "model.etrecord") for side in ("whole", "streamed"))
    assert record.getinfo(name).extract_version > whole.getinfo(name).extract_version  # Only a stream needs Zip64.
    assert record.read(name) == whole.read(name)
    assert streamed.numerics().attrs["verdict"] == "match"
