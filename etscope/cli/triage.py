from dataclasses import replace
from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.options import (
    CaptureArgument,
    MethodOption,
    PhaseOption,
    SelectOption,
    TimeOptions,
    TopOption,
    WarmupOption,
)
from etscope.cli.output import Output


@command
def triage(
    capture: CaptureArgument,
    *,
    method: MethodOption = None,
    phase: PhaseOption = None,
    select: SelectOption = None,
    warmup: WarmupOption = 0,
    top: TopOption = None,
    delegation: Annotated[
        bool, typer.Option("--delegation", help="Only the table of delegated and undelegated ops.")
    ] = False,
    files: TimeOptions,
    out: Output,
) -> None:
    """What should I fix first?"""
    from etscope.inspector.attribution.profile import Selection
    from etscope.inspector.triage import tables
    from etscope.inspector.triage.delegation import first_on_each_clock
    from etscope.visualization.triage import triage_text

    profile = files.open_profile(capture)
    selection = Selection(method=method, phase=phase, select=select, warmup=warmup)
    if delegation:
        ops = tables.delegation_table(profile, selection)
        out.table(replace(ops, rows=first_on_each_clock(ops.rows, top)).to_frame())
        return
    if profile.timings_if_any:
        profile.require_running_clock()
    findings = tables.triage(profile, selection)
    shown = replace(findings, rows=findings.rows[:top])
    out.table(shown.to_frame(), text=lambda: triage_text(shown, out.width))
