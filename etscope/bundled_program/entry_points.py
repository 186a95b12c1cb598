"""`build` and `verify`, which import torch only when they are called."""

from collections.abc import Mapping, Sequence
from typing import Any

from etscope.bundled_program.result import Verification
from etscope.bundled_program.tolerances import Tolerances
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.atomic import PathLike
from etscope.files.blob import Source, Sources
from etscope.files.destination import Destination
from etscope.program.bundle import Bundle, MethodTestSuite


def build(
    program: Any, suites: Sequence[MethodTestSuite], path: PathLike, *, model: Any = None, force: bool = False
) -> Bundle:
    """Write a bundle of a program and its test cases.

    Args:
        program: A path, bytes, or anything with a `.buffer`.
        suites: The cases of each method.
        path: The file to write.
        model: A module, or a dict of them by method name, for cases with no expected outputs. Each suite runs in
            order on a fresh copy of it, as `verify` runs the program. The suites of methods that share their state
            run on one copy, in the order given.
        force: Also replace a file that etscope did not write, or that has changed since.
    """
    from etscope.bundled_program.building import encode_bundle

    destination = Destination(path, "a bundle", suffixes=[".bpte"], force=force, inputs=program)
    chunks = encode_bundle(program, suites, model)
    destination.write(chunks)
    return Bundle(b"".join(chunks) if destination.is_stdout else path)


def verify(
    bundle: Source | Bundle,
    *,
    runtime: str | None = None,
    device: str | None = None,
    runner: PathLike | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    data: Sources | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    tolerances: Mapping[str | int, tuple[float, float]] | None = None,
    reset_state: bool = False,
    extensions: Extensions | None = None,
) -> Verification:
    """Run every case. An element passes if it is within `atol + rtol * |expected|`.

    Args:
        bundle: A .bpte file.
        runtime: "executorch" or "reference". By default ExecuTorch's, if it is installed and the program needs no
            backend or operator that only Python has.
        device: Run there, on ExecuTorch's runtime: "qemu[:CPU]", "ssh://[USER@]HOST[:PORT]" or "adb[:SERIAL]".
        runner: Your own build of etscope's runner, or an `executor_runner`, in place of the one that etscope builds.
        threads: How many the runtime uses; by default its own choice.
        timeout: The seconds after which running is given up.
        data: The external weights: a .ptd file, or a list of them.
        rtol: The relative tolerance; by default one for each dtype.
        atol: The absolute tolerance, likewise.
        tolerances: (rtol, atol) for a dtype ("float16"), an output (0) or one method's output ("decode:0").
        reset_state: Load the method anew for each case. Otherwise a suite's cases run in order on one instance,
            and so do the suites of methods that share their state.
        extensions: Your own operators and backends.
    """
    from etscope.bundled_program.verifying import BundleRun, run_cases
    from etscope.targets.choosing import Place

    trial = BundleRun(
        bundle=bundle if isinstance(bundle, Bundle) else Bundle(bundle),
        place=Place(runtime=runtime, device=device, runner=runner, threads=threads, timeout=timeout),
        tolerances=Tolerances(rtol=rtol, atol=atol, special=tolerances or {}),
        data=data,
        reset_state=reset_state,
        extensions=extensions or NO_EXTENSIONS,
    )
    return Verification(run_cases(trial))
