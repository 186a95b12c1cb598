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
    import etscope
    from etscope.inspector.attribution.profile import Selection
    from etscope.inspector.inspector import profile_of
    from etscope.inspector.time.summary import summarise
    from etscope.visualization import write_report
    from etscope.visualization.advice import findings_text
    from etscope.visualization.numerics import numerics_headline
    from etscope.visualization.summary import summary_text

    out, folder = Output(), Path(output)
    real = etscope.Inspector.open(Path(etscope.__file__).parent / "demo" / "capture")
    out.write(
        "1. A keyword spotter on XNNPACK, traced by the real ExecuTorch runtime (etscope inspect)\n\n"
        + summary_text(summarise(profile_of(real), Selection(warmup=1), top=6), out.width)
    )
    out.write("\n2. What to fix first (etscope triage)\n\n" + findings_text(real.triage().head(2), out.width))
    write_report(real, folder / "report.html", warmup=1)

    from etscope.demo import model

    here = etscope.profile(*model.make(), backends=["fused"], tensors="all", folder=folder / "capture")
    out.write(
        "\n3. The same model, exported and run on this computer (etscope profile)\n\n"
        + summary_text(summarise(profile_of(here), top=3), out.width)
    )
    out.write(
        f"\n4. Its numbers against the exported graph (etscope numerics)\n\n{numerics_headline(here.numerics())}\n"
    )
    write_report(here, folder / "report-here.html")
    out.write(
        f"\nOpen {folder / 'report.html'} and {folder / 'report-here.html'}, or try: "
        f"etscope memory {folder / 'capture'}\n"
    )
