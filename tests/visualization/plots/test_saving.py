"""`etscope plot`."""

import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.image import imread

from etscope import Inspector
from etscope.cli.main import main
from etscope.visualization.plots import style
from tests.stored import stored
from tests.visualization import drawn


@pytest.fixture
def plotted(cli, monkeypatch, tmp_path):
    """Run the command, and return the Axes that it saves and what it said. Rendering is left out, for speed."""
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))

    def plot(*arguments):
        said = cli("plot", *arguments, "-o", tmp_path / "plot.png").err
        return figures[-1].axes[0], said

    return plot


@pytest.mark.parametrize(
    "flags, title",
    [
        ("--top 3", "Top 3 of"),
        ("--kind icicle", "Modules of forward"),
        ("--kind timeline --run 4", "Run 4 of forward"),
        ("--kind latency", "Latency per run"),
        ("--kind distribution --warmup 5", "Latency over 25 runs"),
        ("--kind roofline", "Roofline"),
        ("--kind memory --method forward", "Arena 1 of forward"),
    ],
)
def test_each_kind_is_drawn_as_its_flags_say(plotted, steady, flags, title):
    ax, said = plotted(steady, *flags.split())
    assert drawn.title(ax).startswith(title)
    assert "no effect" not in said


@pytest.mark.torch
def test_errors_and_values_are_those_of_numerics(plotted):
    inspector = Inspector.open(stored("conv"))
    errors, _ = plotted(stored("conv"), "--kind", "errors")
    assert drawn.title(errors) == "Error by layer: match"
    assert (
        drawn.line(errors, "accumulated").get_ydata().tolist()
        == inspector.numerics()["snr_db"].clip(upper=170).tolist()
    )
    values, _ = plotted(stored("conv"), "--kind", "values")
    assert values.lines[1].get_xydata().tolist() == inspector.compare_values().to_numpy().tolist()


def test_flags_reach_the_baseline(plotted, steady):
    ax, _ = plotted(steady, "--kind", "diff", "--baseline", steady, "--ticks", "us", "--warmup", "20", "--top", "4")
    before, after = ([bar.get_width() for bar in bars] for bars in drawn.bars(ax))
    assert len(before) == 4
    assert before == after
    with_usual_warmup, _ = plotted(steady, "--kind", "diff", "--baseline", steady, "--ticks", "us", "--top", "4")
    assert [bar.get_width() for bar in with_usual_warmup.containers[0]] != before


@pytest.mark.parametrize(
    "flags, note",
    [
        ("--kind memory --warmup 3", "--warmup has no effect with --kind memory."),
        ("--run 0", "--run has no effect with --kind layers."),
        ("--kind latency --top 2", "--top has no effect with --kind latency."),
        ("--kind timeline --run 1 --warmup 2", "--warmup has no effect when --run names the run."),
    ],
)
def test_a_flag_with_no_effect_gets_a_note(plotted, steady, flags, note):
    _, said = plotted(steady, *flags.split())
    assert said.splitlines()[:-1] == [f"Note: {note}"]


@pytest.mark.parametrize("command", ["plot -o out.svg", "convert --to perfetto -o out.json"])
def test_a_clock_rate_for_nanoseconds_gets_a_note(cli, monkeypatch, steady, tmp_path, command):
    monkeypatch.chdir(tmp_path)
    assert "--clock-hz has no effect" in cli(*command.split(), steady, "--clock-hz", "1e6").err
    assert "no effect" not in cli(*command.split(), steady, "--clock-hz", "1e6", "--ticks", "cycles").err


def test_a_png_shows_the_bars(cli, steady, tmp_path):
    cli("plot", steady, "--top", "1", "-o", tmp_path / "plot.png")
    colours = imread(tmp_path / "plot.png")[..., :3]
    in_a_bar = np.isclose(colours, to_rgb(style.KINDS["kernel"]), atol=0.01).all(axis=-1)
    assert in_a_bar.mean() > 0.05


def test_an_svg_and_a_pdf_are_of_the_same_figure(cli, steady, tmp_path):
    for suffix in ("svg", "pdf"):
        cli("plot", steady, "--top", "1", "-o", tmp_path / f"plot.{suffix}")
    assert "Top 1 of" in (tmp_path / "plot.svg").read_text()
    svg_box = ElementTree.parse(tmp_path / "plot.svg").getroot().get("viewBox")
    pdf_box = re.search(rb"/MediaBox \[(.*?)\]", (tmp_path / "plot.pdf").read_bytes())[1]
    assert list(map(float, pdf_box.split())) == pytest.approx(list(map(float, svg_box.split())), rel=0.01)


def test_standard_output_gets_the_same_png_as_a_file(cli, capsysbinary, steady, tmp_path):
    cli("plot", steady, "--top", "1", "-o", tmp_path / "plot.png")
    with pytest.raises(SystemExit, match="0"):
        main(["plot", str(steady), "--top", "1", "-o", "-"])
    assert capsysbinary.readouterr().out == (tmp_path / "plot.png").read_bytes()


def test_a_terminal_gets_no_png(capsys, monkeypatch, steady):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    with pytest.raises(SystemExit, match="2"):
        main(["plot", str(steady), "-o", "-"])
    assert "cannot be shown in a terminal" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags, error",
    [
        ("-o plot.jpg", "PNG, SVG or PDF"),
        ("-o plot.png --kind pie", "pie is not a kind of plot"),
        ("-o plot.png --kind diff", "Add --baseline"),
        ("-o plot.png --baseline base", "Add --kind diff"),
    ],
)
def test_bad_flags_are_refused_before_the_capture_is_read(cli, tmp_path, flags, error):
    assert error in cli("plot", tmp_path / "missing", *flags.split(), status=2).err
