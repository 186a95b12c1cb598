from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from etscope.cli.command import command
from etscope.cli.output import ForceOption, Output

if TYPE_CHECKING:
    from etscope.files.destination import Destination

# Few enough rows that all four parts fit on one screen.
_REAL_LAYERS_SHOWN = 6
_FINDINGS_SHOWN = 2
_LOCAL_LAYERS_SHOWN = 3
_WARMUP = 1  # The stored trace has its cold first run.


@command
def demo(
    output: Annotated[str, typer.Option("-o", metavar="FOLDER", help="Where to put what it makes.")] = "etscope-demo",
    force: ForceOption = False,
) -> None:
    """Inspect a real ExecuTorch capture; then export, run and inspect the same model here, and write reports."""
    from etscope.capture.names import MANIFEST
    from etscope.files.destination import Destination
    from etscope.visualization.report.writing import report_destination

    folder = Path(output)
    real_report = folder / "report.html"
    local_report = folder / "report-here.html"
    capture = folder / "capture"
    for report in (real_report, local_report):
        report_destination(report, force=force)
    # With `-o .` this is also where the user's own captures go, and a demo must not take the place of one.
    manifest = Destination(capture / MANIFEST, "the demo's capture", force=force)
    out = Output()
    _show_real_capture(real_report, out, force=force)
    _show_run_here(manifest, local_report, out, force=force)
    out.write(f"\nOpen {real_report} and {local_report}, or try: etscope memory {capture}\n")


def _show_real_capture(report: Path, out: Output, *, force: bool) -> None:
    """Show the stored capture. This needs no torch, so it is on the screen while torch loads."""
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
    out.write(summary_text(summarise(profile, Selection(warmup=_WARMUP), top=_REAL_LAYERS_SHOWN), out.width))
    out.write("\n2. What to fix first (etscope triage)\n\n")
    out.write(findings_text(triage(profile, ALL_RUNS).rows[:_FINDINGS_SHOWN], out.width))
    write_report(inspector, report, warmup=_WARMUP, force=force)


def _show_run_here(manifest: "Destination", report: Path, out: Output, *, force: bool) -> None:
    import etscope
    from etscope.demo import model
    from etscope.files.ownership import add_to_ledger
    from etscope.inspector.inspector import profile_of
    from etscope.inspector.numerics.analysis import numerics
    from etscope.inspector.numerics.request import Request
    from etscope.inspector.time.summary import summarise
    from etscope.visualization import write_report
    from etscope.visualization.summary import summary_text

    inspector = etscope.profile(
        *model.make(), backends=["fused"], tensors="all", folder=Path(manifest.path).parent, force=force
    )
    add_to_ledger(manifest.target, manifest.kind, manifest.target)
    profile = profile_of(inspector)
    out.write("\n3. The same model, exported and run on this computer (etscope profile)\n\n")
    out.write(summary_text(summarise(profile, top=_LOCAL_LAYERS_SHOWN), out.width))
    out.write("\n4. Its numbers against the exported graph (etscope numerics)\n\n")
    out.write(numerics(profile, Request()).conclusion()[0] + "\n")
    write_report(inspector, report, force=force)
