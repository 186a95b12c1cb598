"""What a trace's clock counts, and clocks that wrap or stand still."""

import json

import pytest

import etscope
from etscope import FormatError, Inspector
from etscope.etdump.reader import read_trace
from etscope.etdump.writer import encode_trace
from etscope.pytest_plugin import Profiled
from tests.inspector.attribution.traces import Event, encoded, operator_run
from tests.stored import DATA, RELEASE

TOP = 1 << 32


def total(*runs, **options):
    """The first run's time and unit, and the notes."""
    inspector = Inspector.open(encoded(*runs), **options)
    return *inspector.table("run")[["total_time", "unit"]].values[0].tolist(), " ".join(inspector.notes)


def test_a_32_bit_clock_wraps_and_is_taken_to_count_cycles():
    run = [
        Event("native_call_add.out", TOP - 100, 50),
        Event("OPERATOR_CALL", TOP - 110, 60),
        Event("Method::execute", TOP - 120, 80),
    ]
    table = Inspector.open(encoded(run)).table()
    assert (table["self_time"].tolist(), set(table["unit"])) == ([150, 30, 20], {"cycles"})


def test_a_run_may_outlast_whole_turns_of_the_clock():
    third = 3 * 10**9
    calls = [Event("OPERATOR_CALL", n * third % TOP, (n + 1) * third % TOP, instruction=n) for n in range(3)]
    assert total([*calls, Event("Method::execute", 0, 3 * third % TOP + 5)])[0] == 3 * third + 5


@pytest.mark.parametrize("op", ["quantized_conv2d", "quantized_linear", "quantize_per_tensor_asym8s"])
def test_a_microcontrollers_operators_suggest_cycles(op):
    time, unit, notes = total(operator_run(op, time=25_000_000))
    assert (time, unit) == (25_000_300, "cycles")
    assert "a guess" in notes
    assert "`ticks=` settles it" in notes


@pytest.mark.parametrize(
    "options, time", [({"ticks": "us"}, 25_000), ({"clock_hz": 250e6}, 100), ({"ticks": "ns"}, 25)]
)
def test_what_the_caller_says_is_no_guess(options, time):
    found, unit, notes = total(operator_run("quantized_conv2d", time=25_000_000 - 300), **options)
    assert (found, unit) == (time, "ms")
    assert "guess" not in notes


def test_cadences_operators_on_a_computer_log_dates():
    assert total(operator_run("quantized_linear", start=1_750_000_000 * 10**9, time=999_700))[:2] == (1, "ms")


def coarse_run(op, step):
    """An operator that takes 40 steps of the clock, one that takes one, and one that takes none."""
    events = []
    for instruction, (start, end) in enumerate([(100, 140), (140, 141), (141, 141)]):
        events += [
            Event(name, start * step, end * step, instruction) for name in (f"native_call_{op}.out", "OPERATOR_CALL")
        ]
    return [*events, Event("Method::execute", 100 * step, 141 * step)]


@pytest.mark.parametrize("op", ["add", "quantized_add"])
def test_ticks_that_outlast_an_instruction_are_neither_cycles_nor_nanoseconds(op):
    time, unit, notes = total(coarse_run(op, step=1))
    assert (time, unit) == (41, "ticks")
    assert "unknown length" in notes
    assert total(coarse_run(op, step=1), clock_hz=10_000)[:2] == (4.1, "ms")


@pytest.mark.parametrize("step", [42, 52, 100], ids=["macOS", "Android", "Windows"])
def test_a_computers_coarse_clock_needs_no_note(step):
    constant_method = [Event("Method::execute", 9000 * step, 9000 * step)]
    _, unit, notes = total(coarse_run("quantize_per_tensor", step), constant_method)
    assert unit == "ms"
    assert "clock" not in notes
    assert "ticks" not in notes


@pytest.mark.parametrize(
    "path", [*DATA.glob("captures/*/trace.etdp"), RELEASE / "int8/trace.etdp"], ids=lambda path: path.parent.name
)
def test_nor_does_any_real_trace_from_linux(path):
    inspector = Inspector.open(path)
    assert set(inspector.table("run")["unit"]) == {"ms"}
    assert "clock" not in " ".join(inspector.notes)


def stopped(steady, at=11223344, runs=slice(None)):
    trace = read_trace(steady / "trace.etdp")
    rows = [block in range(30)[runs] for block in trace.profile.block]
    trace.profile.start[rows] = trace.profile.end[rows] = at
    return encode_trace(trace)


@pytest.mark.parametrize("at", [11223344, 0, 777])
@pytest.mark.parametrize("runs, count", [(slice(None), 30), (slice(20, 22), 2)])
def test_a_clock_that_stands_still_is_named_and_passes_no_check(steady, tmp_path, cli, at, runs, count):
    trace = tmp_path / "stopped.etdp"
    trace.write_bytes(stopped(steady, at, runs))
    cause = f"the clock stands still at {at} in {count} of 30 runs"
    assert cause in Inspector.open(trace).notes[0]
    for sides in ([trace, trace], [steady, trace], [trace, steady], [steady, [steady, trace]]):
        with pytest.raises(FormatError, match=cause):
            etscope.diff(*sides)
    with pytest.raises(FormatError, match=cause):
        etscope.save_baseline(trace, tmp_path / "baseline.json")
    assert not (tmp_path / "baseline.json").exists()
    assert cause in cli("triage", trace, status=2).err
    for limit in ("max_ms = 1000", "max_cycles = 1000", "min_delegated_share = 0.1"):
        (tmp_path / "budgets.toml").write_text(f"[[budget]]\n{limit}\n")
        assert "stands still" in cli("check", trace, "--budgets", tmp_path / "budgets.toml", status=2).err


def test_what_needs_no_clock_still_works_without_one(steady, tmp_path, cli):
    trace = tmp_path / "stopped.etdp"
    trace.write_bytes(stopped(steady))
    (tmp_path / "budgets.toml").write_text("[[budget]]\nmax_planned_memory = 1000000\n")
    files = ["--pte", steady / "model.pte", "--etrecord", steady / "model.etrecord"]
    assert "stands still" in cli("check", trace, "--budgets", tmp_path / "budgets.toml", *files).out
    assert "stands still" in cli("triage", trace, *files, "--delegation").out
    assert "stands still" in cli("convert", trace, "--to", "perfetto", "-o", tmp_path / "perfetto.json").err
    cli("report", trace, *files, "-o", tmp_path / "report.html")
    assert "stands still" in (tmp_path / "report.html").read_text()


def test_a_baseline_that_the_first_release_saved_from_such_a_clock_is_refused(steady, tmp_path):
    baseline = json.loads((RELEASE / "baseline.json").read_text())
    baseline["tracks"][0]["total"] = [[0] * 6]
    (tmp_path / "baseline.json").write_text(json.dumps(baseline))
    with pytest.raises(FormatError, match="stands still"):
        etscope.diff(tmp_path / "baseline.json", steady)


def test_the_pytest_fixtures_assertions_do_not_pass_either(steady, tmp_path, request):
    etscope.save_baseline(steady, tmp_path / "baseline.json")
    profiled = Profiled(Inspector.open(stopped(steady)), "executorch", request)
    with pytest.raises(FormatError, match="stands still"):
        profiled.assert_no_regression(tmp_path / "baseline.json")
    with pytest.raises(FormatError, match="stands still"):
        profiled.assert_within({"max_ms": 1000})
