"""What a release wrote opens, whole, and says what it said then."""

import gzip
import json

import numpy as np
import pytest

import etscope
from tests.release import answers
from tests.stored import RELEASE

ANSWERS = json.loads(gzip.decompress((RELEASE / "answers.json.gz").read_bytes()))


@pytest.mark.parametrize("capture", ANSWERS)
def test_a_capture_gives_the_released_tables(capture):
    today = answers.tables(RELEASE / capture)
    for name, released in ANSWERS[capture].items():
        assert len(today[name]) == len(released), name
        for row, wanted in zip(today[name], released, strict=True):
            assert {column: row[column] for column in wanted} == pytest.approx(wanted), name


def test_a_capture_keeps_what_its_manifest_says():
    table = etscope.load_many([RELEASE / "fused", RELEASE / "int8"], by="method")
    assert table["runtime"].tolist() == ["reference", "executorch"]
    assert table["runs"].tolist() == [8, 3]  # The run that captured tensors is not among them.
    assert table["cpu"].notna().all()


def test_a_baseline_holds_its_captures_times():
    result = etscope.diff(RELEASE / "baseline.json", RELEASE / "fused")
    assert result.verdict == "unchanged"
    assert len(result.rows) == len(ANSWERS["fused"]["event"])
    assert result.rows["base_time"].tolist() == pytest.approx(result.rows["new_time"].tolist(), rel=1e-4)


@pytest.mark.torch
@pytest.mark.parametrize("capture", [name for name in ANSWERS if name.startswith(("fused", "lowbit"))])
def test_a_payload_computes_what_it_did(capture):
    saved = np.load(RELEASE / capture / "calls.npz")
    options = {"lowbit": {"kernel": "portable"}} if capture.startswith("lowbit") else {}
    method = etscope.runtime.load(RELEASE / capture / "model.pte").load_method(backend_options=options)
    (output,) = method.execute([saved["0/forward/in0"]])
    np.testing.assert_allclose(output, saved["0/forward/out0"], atol=1e-5)


@pytest.mark.torch
def test_a_bundle_verifies():
    assert etscope.bundled_program.verify(RELEASE / "cases.bpte").passed
