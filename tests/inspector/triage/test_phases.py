import pytest

import etscope
from tests.generations import generation
from tests.retiming import retimed
from tests.stored import stored


def test_stalls_and_the_one_prefill_are_no_findings_about_layers(tmp_path):
    findings = etscope.Inspector.open(generation("stalls", tmp_path)).triage()
    assert set(findings["phase"]) == {"prefill", "decode"}
    assert set(findings["finding"]) == {"outliers", "split graph", "framework overhead"}
    (outliers,) = findings.query("finding == 'outliers'").itertuples()
    assert (outliers.phase, outliers.module) == ("decode", None)
    assert outliers.evidence.startswith("5 of 20 runs")
    assert "layers.1.attention.wo" not in set(findings["module"])
    assert any("also the first after loading" in note for note in findings.attrs["notes"])


def test_prompts_of_different_lengths_are_no_outliers(tmp_path):
    inspector = etscope.Inspector.open(generation("stalls", tmp_path), phases="prefill*")
    assert {"outliers", "slow first run"}.isdisjoint(inspector.triage()["finding"])


@pytest.mark.parametrize("with_program", [True, False])
def test_optimized_kernels_are_not_to_be_rewritten(tmp_path, with_program):
    def slow(name, instruction, run):
        return 100 if name.startswith("llama::") or "embedding" in name else 1

    folder = retimed(stored("llama"), tmp_path / "slow", seed=0, runs=4, slower=slow)
    inspector = etscope.Inspector.open(folder if with_program else folder / "trace.etdp")
    assert inspector.table(top=1)["op"][0] in ("custom_sdpa", "update_cache", "embedding_4bit")
    findings = inspector.triage()
    assert not findings["evidence"].str.contains("sdpa|update_cache|embedding").any()
    assert "fallback" not in set(findings["finding"])
