"""What a release wrote opens, whole, and says what it said then."""

import gzip
import json

import numpy as np
import pytest

import etscope
from tests.release import answers
from tests.stored import RELEASE, RELEASE_2, RELEASES

ANSWERS = {
    release / capture: tables
    for release in RELEASES
    for capture, tables in json.loads(gzip.decompress((release / "answers.json.gz").read_bytes())).items()
}
OWN_PAYLOADS = [capture for capture in ANSWERS if capture.name.startswith(("fused", "lowbit"))]


def short(path):
    return path.relative_to(RELEASE.parent).as_posix()


REDEFINED = ("growth_per_run",)  # The changelog says how.


@pytest.mark.parametrize("capture", ANSWERS, ids=short)
def test_a_capture_gives_the_released_tables(capture):
    today = answers.tables(capture)
    for name, released in ANSWERS[capture].items():
        assert len(today[name]) == len(released), name
        for row, wanted in zip(today[name], released, strict=True):
            kept = {column: value for column, value in wanted.items() if column not in REDEFINED}
            assert {column: row[column] for column in kept} == pytest.approx(kept), name


@pytest.mark.parametrize("capture", ANSWERS, ids=short)
def test_a_capture_that_is_saved_again_keeps_its_manifest(capture, tmp_path):
    etscope.Inspector.open(capture).save(tmp_path)
    released, today = (json.loads((folder / "capture.json").read_text()) for folder in (capture, tmp_path))
    for field in released.keys() - {"version", "files"}:
        if isinstance(released[field], dict):
            assert released[field].items() <= today[field].items(), field
        else:
            assert released[field] == today[field], field


def test_the_two_captures_of_a_comparison_are_still_paired():
    result = etscope.diff(RELEASE_2 / "pair/base", RELEASE_2 / "pair/new")
    assert "size" in result.programs["what"].tolist()  # Only paired runs compare the programs too.
    assert result.methods["base_processes"].tolist() == [3]


def test_a_baseline_keeps_its_phases():
    methods = etscope.diff(RELEASE_2 / "baseline-phases.json", RELEASE_2 / "phases", warmup=0).methods
    assert methods["phase"].tolist() == ["prefill", "decode"]
    assert methods["base_time"].tolist() == pytest.approx(methods["new_time"].tolist(), rel=1e-4)


def test_a_capture_keeps_what_its_manifest_says():
    table = etscope.load_many([RELEASE / "fused", RELEASE / "int8"], by="method")
    assert table["runtime"].tolist() == ["reference", "executorch"]
    assert table["runs"].tolist() == [8, 3]  # The run that captured tensors is not among them.
    assert table["cpu"].notna().all()


@pytest.mark.parametrize("release", RELEASES, ids=short)
def test_a_baseline_holds_its_captures_times(release):
    result = etscope.diff(release / "baseline.json", release / "fused")
    assert result.verdict == "unchanged"
    assert len(result.rows) == len(ANSWERS[release / "fused"]["event"])
    assert result.rows["base_time"].tolist() == pytest.approx(result.rows["new_time"].tolist(), rel=1e-4)


@pytest.mark.torch
@pytest.mark.parametrize("capture", OWN_PAYLOADS, ids=short)
def test_a_payload_computes_what_it_did(capture):
    saved = np.load(capture / "calls.npz")
    options = {"lowbit": {"kernel": "portable"}} if capture.name.startswith("lowbit") else {}
    method = etscope.runtime.load(capture / "model.pte").load_method(backend_options=options)
    (output,) = method.execute([saved["0/forward/in0"]])
    np.testing.assert_allclose(output, saved["0/forward/out0"], atol=1e-5)


@pytest.mark.torch
@pytest.mark.parametrize("release", RELEASES, ids=short)
def test_a_bundle_verifies(release):
    assert etscope.bundled_program.verify(release / "cases.bpte").passed
