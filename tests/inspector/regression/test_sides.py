"""What can be a side, which sides can be compared, and flags that do nothing to them."""

import json
from dataclasses import replace

import pytest

import etscope
from etscope import FormatError, Inspector, MismatchError, UsageError
from etscope.inspector.opening import open_profile
from etscope.inspector.regression.pooling import pooled
from etscope.inspector.regression.result import Verdict
from etscope.inspector.regression.sides import open_side
from tests.stored import stored


def described(folder, **facts):
    manifest = {"format": "etscope-capture", "version": 1, "runtime": "executorch"} | facts
    (folder / "capture.json").write_text(json.dumps(manifest))
    return folder


def test_profiles_and_inspectors_are_sides(side):
    result = etscope.diff([Inspector.open(side()), side()], open_profile(side(speed=2)))
    assert result.verdict == Verdict.REGRESSION
    (method,) = result.methods.itertuples()
    assert method.base_processes == 2
    assert method.ratio == pytest.approx(2, rel=0.02)


def test_the_public_result_holds_plain_text_and_lists(side):
    result = etscope.diff(side(), side("conv"))
    assert type(result.verdict) is str
    assert type(result.notes) is list
    assert {type(value) for value in [*result.rows["verdict"], *result.rows["change"].dropna()]} == {str}
    assert list(result.rows.attrs["methods"][0]) == list(result.methods.columns)


def test_tensor_capture_on_one_side_is_refused(side):
    with pytest.raises(MismatchError, match="captured tensors"):
        etscope.diff(side(), stored("conv_xnnpack"))


def test_different_runtimes_are_refused(side):
    with pytest.raises(MismatchError, match="reference runtime"):
        etscope.diff(described(side()), described(side(), runtime="reference"))


def test_different_units_are_refused_in_the_callers_words(side):
    with pytest.raises(MismatchError, match="in cycles.*`clock_hz=`"):
        etscope.diff(side(), Inspector.open(side(), ticks="cycles"))


def test_two_programs_are_not_pooled_whichever_has_more_layers(side):
    whole = open_side(side(), None, {})
    ((key, track),) = whole.tracks.items()
    shorter = replace(track, layers=track.layers[:-1], resolution=track.resolution[:-1], times=track.times[..., :-1])
    part = replace(whole, tracks={key: shorter})
    for samples in ([part, whole], [whole, part]):
        with pytest.raises(MismatchError, match="not all of one program"):
            pooled("side", samples)


def test_different_cpus_are_inconclusive(side):
    assert etscope.diff(described(side(), cpu="Big"), described(side(), cpu="Little")).verdict == "inconclusive"


def test_a_capture_from_a_later_release_is_refused(side):
    with pytest.raises(FormatError, match="Upgrade etscope"):
        Inspector.open(described(side(), version=99))


def test_a_bad_limit_is_named_as_the_caller_gave_it(cli):
    assert "--min-share: -1.0 is not a fraction" in cli("diff", "a", "b", "--min-share", "-1", status=2).err
    with pytest.raises(UsageError, match="^min_share"):
        etscope.diff("a", "b", min_share=-1)


def test_runs_cannot_be_chosen_from_a_baseline(cli, side, tmp_path):
    capture = side()
    baseline = tmp_path / "base.json"
    etscope.save_baseline(capture, baseline)
    (note,) = cli("diff", baseline, capture, "--select", "5:", "--format", "json").json["notes"]
    assert note.startswith("--select has no effect")
    assert cli("diff", baseline, capture, "--format", "json").json["notes"] == []
