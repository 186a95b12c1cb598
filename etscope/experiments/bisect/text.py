"""Render a bisection as text or JUnit."""

from etscope.experiments.bisect.result import Bisection, KernelFault
from etscope.inspector.numerics.result import NumericsVerdict
from etscope.support.wording import listed
from etscope.visualization.junit import JunitCase, junit
from etscope.visualization.terminal import paragraph, table_text, with_notes

_GIVE_WAY = ["job", "threshold_db", "same_kernels", "first_step", "last_step", "method"]
_LAYERS_LISTED = 12


def bisection_text(result: Bisection, width: int | None) -> str:
    parts = [paragraph(result.conclusion()[0], width)]
    for fault in result.faults:
        lines = [line for line in _details(fault) if line]
        parts += ["\n", paragraph(fault.place, width, "  "), *(paragraph(line, width, "    ", "  ") for line in lines)]
    table = result.to_frame()
    if table["method"].nunique() <= 1:
        table = table.drop(columns="method")
    return with_notes("".join([*parts, "\n", table_text(table, width, _GIVE_WAY)]), result.notes, width)


def bisection_junit(result: Bisection) -> str:
    outcome = "passed" if result.verdict is NumericsVerdict.MATCH else "failure"
    message = " ".join([result.conclusion()[0], *(fault.problem for fault in result.faults[:1])])
    return junit("etscope bisect", [JunitCase("bisect", "the target's kernels are right", outcome, message)])


def _details(fault: KernelFault) -> list[str | None]:
    return [
        fault.kernel and f"Kernel: {fault.kernel}" + (f", in {fault.format}" if fault.format else ""),
        fault.inputs and f"Tensors: {fault.inputs} → {fault.outputs}",
        f"Layers: {listed(fault.layers, _LAYERS_LISTED)}" if len(fault.layers) > 1 else None,
        fault.problem,
    ]
