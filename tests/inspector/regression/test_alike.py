"""The baseline of a report or a plot is read the way that its capture is."""

import shutil

import pytest

import etscope
from etscope import Inspector
from etscope.cli import options
from etscope.extensions.extensions import Extensions
from etscope.inspector.regression import alike
from etscope.visualization import write_report
from tests.retiming import retimed
from tests.stored import stored
from tests.visualization.embedded import data_of


@pytest.fixture
def by_command(cli):
    """The comparison in the report that these arguments make."""
    return lambda *arguments: data_of(cli("report", *arguments, "-o", "-").out)["diff"]


@pytest.fixture
def by_python(tmp_path):
    def compare(inspector, baseline):
        write_report(inspector, tmp_path / "report.html", baseline=baseline)
        return data_of((tmp_path / "report.html").read_text())["diff"]

    return compare


def ratios(comparison):
    return set(comparison["rows"]["ratio"])


@pytest.mark.parametrize("flags", ["--ticks us", "--ticks cycles", "--ticks cycles --clock-hz 1e6", "--warmup 20"])
def test_a_capture_equals_itself_whatever_the_flags(by_command, steady, flags):
    assert ratios(by_command(steady, "--baseline", steady, *flags.split())) == {1}


def test_every_form_of_baseline_is_read_like_the_inspector(by_python, steady, tmp_path):
    inspector = Inspector.open(steady, ticks="cycles", clock_hz=1e6)
    processes = tmp_path / "processes"
    for name in ("one", "two"):
        (processes / name).mkdir(parents=True)
        shutil.copy(steady / "trace.etdp", processes / name)
    shutil.copy(steady / "model.etrecord", processes)
    for baseline in (steady, [steady, steady], processes, (steady / "trace.etdp").read_bytes()):
        assert ratios(by_python(inspector, baseline)) == {1}


def test_a_baseline_keeps_what_it_remembers_unless_a_flag_says_otherwise(by_command, by_python, steady, tmp_path):
    in_microseconds = tmp_path / "saved"
    Inspector.open(steady, ticks="us").save(in_microseconds)
    assert ratios(by_python(Inspector.open(steady, ticks="ms"), in_microseconds)) == {1000}
    assert ratios(by_command(steady, "--ticks", "ms", "--baseline", in_microseconds)) == {1}
    assert ratios(by_command(in_microseconds, "--baseline", steady)) == {1}


def test_a_baseline_that_was_read_already_keeps_its_times(by_python, steady, tmp_path):
    etscope.save_baseline(steady, tmp_path / "baseline.json")
    for baseline in (tmp_path / "baseline.json", Inspector.open(steady)):
        comparison = by_python(Inspector.open(steady, ticks="us"), baseline)
        assert comparison["rows"]["ratio"][0] == pytest.approx(1000, rel=1e-3)


def test_salvage_reaches_the_baseline(by_command, cli, tmp_path):
    whole = (stored("bfloat16") / "trace.etdp").read_bytes()
    cut = tmp_path / "cut.etdp"
    cut.write_bytes(whole[:-100])
    cli("report", stored("bfloat16"), "--baseline", cut, "-o", "-", status=2)
    assert by_command(stored("bfloat16"), "--baseline", cut, "--salvage")["lines"][0].startswith("forward: ")


def test_imports_reach_the_baseline(by_command, monkeypatch, steady):
    mine = Extensions()
    joined_with = []
    join = alike.join
    monkeypatch.setattr(options, "imported", lambda modules: mine)
    monkeypatch.setattr(alike, "join", lambda capture, given: joined_with.append(given) or join(capture, given))
    by_command(steady, "--baseline", steady, "--import", "mine")
    assert [each is mine for each in joined_with] == [True]


def test_run_methods_name_the_runs_of_both_sides(by_command):
    twins = stored("twins")
    comparison = by_command(twins, "--baseline", twins, "--run-methods", "first,second*2,first,second")
    assert set(comparison["rows"]["method"]) == {"first", "second"}
    assert ratios(comparison) == {1}


def test_run_methods_that_do_not_fit_the_baseline_are_refused(cli, steady, tmp_path):
    short = retimed(stored("conv_xnnpack"), tmp_path / "short", seed=1, runs=7)
    said = cli("report", steady, "--baseline", short, "--run-methods", "forward*30", "-o", "-", status=2).err
    assert f"{short}: " in said
    assert "does not fit 7 runs" in said
    assert "The baseline is read with the capture's run methods" in said


def test_named_files_serve_a_bare_trace_of_the_same_program(by_command, steady):
    trace = steady / "trace.etdp"
    named = ["--etrecord", steady / "model.etrecord", "--pte", steady / "model.pte"]
    bare, whole = by_command(trace, *named, "--baseline", trace), by_command(steady, "--baseline", steady)
    assert (bare["lines"], bare["rows"]) == (whole["lines"], whole["rows"])


@pytest.mark.parametrize("other", ["conv", "conv_int8"])
@pytest.mark.parametrize("part", ["", "trace.etdp"])
def test_named_files_are_not_forced_on_another_export(by_command, steady, tmp_path, other, part):
    base = retimed(stored(other), tmp_path / "base", seed=1) / part
    named = ["--etrecord", steady / "model.etrecord", "--pte", steady / "model.pte"]
    rows = by_command(steady / "trace.etdp", *named, "--baseline", base)["rows"]
    expected = etscope.diff(base, steady).rows
    assert rows["name"] == expected["name"].tolist()
    assert rows["verdict"] == expected["verdict"].tolist()
