from typing import Annotated

import typer

from etscope.cli.output import say


def bundle(
    program: Annotated[str, typer.Argument(metavar="PROGRAM", help="A .pte file.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE.bpte", help="The bundle to write.")],
    inputs: Annotated[
        str | None,
        typer.Option(metavar="FILE.npz", help="Cases, as arrays named like 0/forward/in0 and 0/forward/out0."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="MODULE.py:FACTORY", help="The eager model, for outputs that the cases lack.")
    ] = None,
) -> None:
    """Bundle a program with test cases."""
    from etscope.workflows.bundles import bundle_from_files

    cases = [case for suite in bundle_from_files(program, output, inputs, model).suites for case in suite.test_cases]
    say(
        f"Wrote {output}: {len(cases)} cases, "
        f"{sum(bool(case.expected_outputs) for case in cases)} with expected outputs"
    )
