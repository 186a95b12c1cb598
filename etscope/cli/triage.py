from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import (
    CaptureArgument,
    CaptureOptions,
    MethodOption,
    TopOption,
    WarmupOption,
)
from etscope.cli.output import Output


@command
def triage(
    capture: CaptureArgument,
    *,
    method: MethodOption = None,
    warmup: WarmupOption = 0,
    top: TopOption = None,
    delegation: Annotated[
        bool, typer.Option("--delegation", help="Only the table of delegated and undelegated ops.")
    ] = False,
    files: CaptureOptions,
    out: Output,
) -> None:
    """What should I fix first?"""
    from etscope.visualization.advice import triage_text

    inspector = files.open(capture)
    ops = inspector.delegation(method=method, warmup=warmup)
    if delegation:
        out.table(ops.head(top or len(ops)))
        return
    findings = inspector.triage(method=method, warmup=warmup)
    findings = findings.head(top or len(findings))
    out.table(findings, text=lambda: triage_text(findings, ops, out.width))
