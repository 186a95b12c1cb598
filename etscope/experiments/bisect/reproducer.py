"""The smallest program that still fails, as a bundle, and a page to paste into a bug report."""

import math
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import torch

from etscope.accuracy.measure import root_mean_square
from etscope.bundled_program.building import encode_bundle
from etscope.bundled_program.tolerances import stored_tolerance
from etscope.capture.contents import capture_files_in
from etscope.errors import UsageError
from etscope.experiments.bisect.calls import LocatedFault
from etscope.experiments.bisect.probing import ProbeRun
from etscope.files.destination import Destination, require_folder, write_together
from etscope.program.bundle import MethodTestCase, MethodTestSuite
from etscope.program.writer import encode_program
from etscope.targets.choosing import Place
from etscope.targets.machine import Machine
from etscope.visualization.formats import markdown_table, markdown_text

BUNDLE, PAGE = "repro.bpte", "repro.md"

_KIND = "a reproducer"
_ROUNDINGS_ALLOWED = 3
_LEAST_TOLERANCE = 1e-4  # Of the output's typical size.


@dataclass(frozen=True)
class ReproducerFiles:
    bundle: Destination
    page: Destination


def reproducer_files(folder: Path, inputs: object, *, force: bool) -> ReproducerFiles:
    require_folder(folder, _KIND)
    if folder.is_dir() and capture_files_in(folder):
        raise UsageError(
            folder, "it holds a capture, and a reproducer would be mixed with it", "Choose another folder."
        )
    return ReproducerFiles(*(Destination(folder / name, _KIND, force=force, inputs=inputs) for name in (BUNDLE, PAGE)))


def write_reproducer(files: ReproducerFiles, finding: LocatedFault, place: Place, machine: Machine | None) -> Path:
    probe, ran = finding.probe, finding.ran
    assert probe is not None and ran is not None
    atol = _tolerance(ran)
    program = replace(probe.program, named_data=probe.program.named_data | stored_tolerance(atol))
    suite = MethodTestSuite(probe.method.name, [MethodTestCase(probe.inputs, list(ran.expected))])
    bundle = encode_bundle(b"".join(encode_program(program)), [suite])
    write_together({files.bundle: bundle, files.page: _page(finding, atol, place, machine)})
    return Path(files.bundle.path)


def _tolerance(ran: ProbeRun) -> float:
    """Return a tolerance that is wide enough for a sound kernel's rounding, and too narrow for this fault."""
    floats = [output for output in ran.expected if isinstance(output, torch.Tensor) and output.is_floating_point()]
    least = _LEAST_TOLERANCE * max(map(root_mean_square, floats), default=0.0)
    rounding = _ROUNDINGS_ALLOWED * ran.judgement.rounding_error
    wide_enough = max(least, rounding) if math.isfinite(rounding) else least
    fault = ran.judgement.difference.max_abs_error or math.inf  # A probe that did not run has no error.
    return float(f"{min(wide_enough, fault / 2):.2g}")


def _page(finding: LocatedFault, atol: float, place: Place, machine: Machine | None) -> str:
    fault = finding.fault
    facts = {
        "Device": machine and (machine.device.name or "the host"),
        "CPU": machine and machine.cpu,
        "System": machine and machine.device.system,
        "Threads": machine and machine.threads,
        "Versions": machine and ", ".join(f"{name} {version}" for name, version in machine.versions.items()),
        "Operator": fault.op,
        "Kernel": fault.kernel,
        "Number format": fault.format,
        "Inputs": fault.inputs,
        "Outputs": fault.outputs,
        "Layer": fault.module,
    }
    table = pd.DataFrame([(name, str(value)) for name, value in facts.items() if value], columns=["Fact", "Value"])
    where = (
        {"device": place.device, "runner": place.runner and "RUNNER"}
        if place.has_runner
        else {"runtime": place.runtime or "executorch"}
    )
    flags = [word for name, value in where.items() if value for word in (f"--{name}", str(value))]
    command = shlex.join(["etscope", "verify", BUNDLE, *flags])
    title = "fails" if fault.snr_db is None else "gives a wrong result"
    return (
        f"# {markdown_text(fault.kernel or fault.method)} {title}\n\n"
        f"{markdown_text(fault.problem)}\n\n{markdown_table(table)}\n"
        f"To repeat it:\n\n    {command}\n\n"
        f"`{BUNDLE}` is a bundled program, which ExecuTorch's own bundle runners take too. Its expected output was "
        f"computed with PyTorch's kernels, and a sound kernel comes within {atol:g} of each element.\n\n"
        "**The file holds that layer's weights, and an input that was computed from yours.** "
        "Check that you may share them.\n"
    )
