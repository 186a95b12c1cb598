import pytest

from etscope import Inspector, UsageError
from etscope.visualization import write_report
from tests.retiming import retimed
from tests.stored import stored


def test_standard_output_gets_the_page(cli, steady, tmp_path):
    write_report(Inspector.open(steady), tmp_path / "report.html")
    piped = cli("report", steady, "-o", "-")
    assert piped.out == (tmp_path / "report.html").read_text()
    assert piped.err == ""


@pytest.mark.parametrize("name", ["report.pdf", "report.xlsx"])
def test_another_format_is_refused_before_anything_is_read(cli, steady, tmp_path, name):
    missing = tmp_path / "missing"
    assert "a report cannot be written as" in cli("report", missing, "-o", tmp_path / name, status=2).err
    with pytest.raises(UsageError, match="a report cannot be written as"):
        write_report(Inspector.open(steady), tmp_path / name, baseline=missing)


def test_a_trace_is_not_replaced(steady, tmp_path):
    trace = tmp_path / "trace"
    trace.write_bytes((steady / "trace.etdp").read_bytes())
    with pytest.raises(UsageError, match="is an input"):
        write_report(Inspector.open(trace), trace, force=True)


def test_values_without_tensors_get_a_note(cli, steady):
    assert "--values has no effect" in cli("report", steady, "--values", "-o", "-").err


def test_size_does_not_grow_with_runs(cli, tmp_path):
    captures = [retimed(stored("conv_xnnpack"), tmp_path / str(runs), seed=0, runs=runs) for runs in (100, 1000)]
    short, long = (len(cli("report", capture, "-o", "-").out) for capture in captures)
    assert long == pytest.approx(short, abs=200)
