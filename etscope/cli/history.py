from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.output import Output, say_written
from etscope.cli.plot import PlotOption, plot_saver


@command
def history(
    folder: Annotated[
        str, typer.Argument(metavar="FOLDER", help="Captures, baselines or comparisons, at any depth; or a pattern.")
    ],
    *,
    layers: Annotated[bool, typer.Option("--layers", help="Also a row for each layer.")] = False,
    plot: PlotOption = None,
    bencher: Annotated[str | None, typer.Option(metavar="FILE", help="Write the newest commit for Bencher.")] = None,
    github_benchmark: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the newest commit for github-action-benchmark.")
    ] = None,
    out: Output,
) -> None:
    """Each measure by commit, and the commits at which one stepped."""
    from etscope.files.destination import Destination
    from etscope.inspector.history.entry import read_history
    from etscope.visualization.history import bencher_json, github_benchmark_json, history_markdown, history_text

    save_plot = plot_saver(plot, "history", force=out.force)
    trackers = [
        (path, Destination(path, "a tracker's results", suffixes=[".json"], force=out.force), render)
        for path, render in ((bencher, bencher_json), (github_benchmark, github_benchmark_json))
        if path
    ]
    result = read_history(folder, layers=layers)
    table = result.to_frame()
    out.table(table, text=lambda: history_text(result, out.width), markdown=lambda: history_markdown(result))
    for path, destination, render in trackers:
        destination.write(render(result))
        say_written(path)
    save_plot(table)
