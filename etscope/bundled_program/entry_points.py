"""`build` and `verify`, which import torch only when they are called."""

from collections.abc import Mapping, Sequence
from typing import Any

from etscope.bundled_program.result import Verification
from etscope.files import atomic
from etscope.files.blob import Source
from etscope.program.bundle import Bundle, MethodTestSuite


def build(program: Any, suites: Sequence[MethodTestSuite], path: atomic.PathLike, *, model: Any = None) -> Bundle:
    """Write a bundle of a program (a path, bytes, or anything with a `.buffer`) and its test cases.

    A case with no expected outputs gets them from `model`, a module or a dict of modules by method name. Each suite
    runs in order on a fresh copy of it, as `verify` runs the program.
    """
    from etscope.bundled_program.building import encode_bundle

    atomic.write(path, encode_bundle(program, suites, model))
    return Bundle(path)


def verify(
    bundle: Source | Bundle,
    *,
    runtime: str = "reference",
    data: Source | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    tolerances: Mapping[str | int, tuple[float, float]] | None = None,
    reset_state: bool = False,
) -> Verification:
    """Run every case. An element passes if it is within `atol + rtol * |expected|`.

    `tolerances` gives (rtol, atol) for a dtype ("float16"), an output (0) or one method's output ("decode:0").
    A suite's cases run in order on one instance of the method, so state carries over unless `reset_state` is set.
    """
    from etscope.bundled_program.verifying import Tolerances, run_cases

    opened = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
    return run_cases(opened, runtime, data, Tolerances(rtol, atol, tolerances or {}), reset_state)
