from pathlib import Path
from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.output import Output


@command
def demo(
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FOLDER", help="Where to put what it makes.")
    ] = "etscope-demo",
) -> None:
    """Inspect a real ExecuTorch capture; then export, run and inspect the same model here, and write reports."""
    folder = Path(output)
    out = Output()
    _show_real_capture(folder / "report.html", out)
    _show_run_here(folder / "capture", folder / "report-here.html", out)
    out.write(
        f"\nOpen {folder / 'report.html'} and {folder / 'report-here.html'}, or try: "
        f"etscope memory {folder / 'capture'}\n"
    )


def _show_real_capture(report: Path, out: Output) -> None:
    """This half needs no torch, so it is on the screen while torch loads."""
    import etscope
    from etscope.inspector.attribution.profile import ALL_RUNS, Selection
    from etscope.inspector.inspector import profile_of
    from etscope.inspector.time.summary import summarise
    from etscope.inspector.triage.tables import triage
    from etscope.visualization import write_report
    from etscope.visualization.summary import summary_text
    from etscope.visualization.triage import findings_text

    inspector = etscope.Inspector.open(Path(etscope.__file__).parent / "demo" / "capture")
    profile = profile_of(inspector)
    out.write("1. A keyword spotter on XNNPACK, traced by the real ExecuTorch runtime (etscope inspect)\n\n")
    out.write(summary_text(summarise(profile, Selection(warmup=1), top=6), out.width))
    out.write("\n2. What to fix first (etscope triage)\n\n")
    out.write(findings_text(triage(profile, ALL_RUNS).rows[:2], out.width))
    write_report(inspector, report, warmup=1)


def _show_run_here(capture: Path, report: Path, out: Output) -> None:
    import etscope
    from etscope.demo import model
    from etscope.inspector.inspector import profile_of
    from etscope.inspector.time.summary import summarise
    from etscope.visualization import write_report
    from etscope.visualization.numerics import numerics_headline
    from etscope.visualization.summary import summary_text

    inspector = etscope.profile(*model.make(), backends=["fused"], tensors="all", folder=capture)
    profile = profile_of(inspector)
    out.write("\n3. The same model, exported and run on this computer (etscope profile)\n\n")
    out.write(summary_text(summarise(profile, top=3), out.width))
    out.write("\n4. Its numbers against the exported graph (etscope numerics)\n\n")
    out.write(numerics_headline(inspector.numerics()) + "\n")
    write_report(inspector, report)
