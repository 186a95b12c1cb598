from typing import Annotated

import typer

from etscope.cli.command import command
from etscope.cli.output import ForceOption, say
from etscope.support.wording import counted


@command
def bundle(
    program: Annotated[str, typer.Argument(metavar="PROGRAM", help="A .pte file.")],
    output: Annotated[str, typer.Option("-o", metavar="FILE.bpte", help="The bundle to write.")],
    inputs: Annotated[
        str | None,
        typer.Option(metavar="FILE.npz", help="Cases, as arrays named like 0/forward/in0 and 0/forward/out0."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="MODULE.py:FACTORY", help="The eager model, for outputs that the cases lack.")
    ] = None,
    force: ForceOption = False,
) -> None:
    """Bundle a program with test cases."""
    from etscope.workflows.bundles import bundle_from_files

    written = bundle_from_files(program, output, inputs, model, force=force)
    cases = [case for suite in written.suites for case in suite.test_cases]
    with_outputs = [case for case in cases if case.expected_outputs]
    say(f"Wrote {output}: {counted(len(cases), 'case')}, {len(with_outputs)} with expected outputs")
