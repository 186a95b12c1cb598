"""Check test cases against a program, and encode them with it."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from etscope.errors import UsageError
from etscope.files.blob import open_blob
from etscope.flatbuffer.encode import encode_chunks
from etscope.program.bundle import IDENTIFIER, LAYOUT, VERSION, MethodTestSuite
from etscope.program.model import Method, Tensor
from etscope.program.reader import read_program
from etscope.runtime.loading import method_named
from etscope.runtime.signature import check_values, flatten, from_saved
from etscope.tensors.torch_bridge import from_torch


def encode_bundle(program: Any, suites: Sequence[MethodTestSuite], model: Any = None) -> list[Any]:
    blob = open_blob(getattr(program, "buffer", program))
    parsed, encoded = read_program(blob), []
    if not suites or not all(suite.test_cases for suite in suites):
        raise UsageError(blob.name, "a bundle, and each suite in it, needs at least one test case", "Add one.")
    if len({suite.method_name for suite in suites}) < len(suites):
        raise UsageError(
            blob.name, "a method has two suites, and runtimes find only the first", "Put its cases in one."
        )
    for suite in sorted(suites, key=lambda suite: suite.method_name):
        method, cases = method_named(parsed, suite.method_name), []
        eager = model.get(suite.method_name) if isinstance(model, Mapping) else model
        eager = copy.deepcopy(eager) if any(case.expected_outputs is None for case in suite.test_cases) else None
        for number, case in enumerate(suite.test_cases):
            subject, inputs = f"case {number} of {method.name}", from_saved(method, method.inputs, case.inputs)
            check_values(method, method.inputs, inputs, subject)
            computed = _run_eager(eager, case.inputs, subject) if eager is not None else []
            outputs = from_saved(
                method, method.outputs, computed if case.expected_outputs is None else case.expected_outputs
            )
            if outputs:
                check_values(method, method.outputs, outputs, subject, "output")
            cases.append(
                {
                    "inputs": _values(method, method.inputs, inputs, subject),
                    "outputs": _values(method, method.outputs, outputs, subject),
                }
            )
        encoded.append({"method": method.name, "cases": cases})
    try:
        return encode_chunks(LAYOUT, {"version": VERSION, "suites": encoded, "program": blob.data}, IDENTIFIER)
    except OverflowError:
        raise UsageError(
            blob.name,
            "the bundle would pass the format's limit of 2 GB",
            "Keep the weights in a .ptd file, or use fewer cases.",
        ) from None


def _run_eager(model: Any, inputs: Any, subject: str) -> list[Any]:
    given = copy.deepcopy(inputs)
    try:
        with torch.no_grad():
            return copy.deepcopy(
                flatten(
                    model(**given)
                    if isinstance(given, Mapping)
                    else model(*given)
                    if isinstance(given, list | tuple)
                    else model(given)
                )
            )
    except Exception as error:
        raise UsageError(
            subject, f"the eager model raised {type(error).__name__}: {error}", "Check that it runs on these inputs."
        ) from error


def _values(method: Method, indices: tuple[int, ...], values: list[Any], subject: str) -> list[dict[str, Any]]:
    entries = []
    for index, value in zip(indices, values, strict=False):
        spec = method.values[index]
        if isinstance(spec, Tensor):  # The C++ verifier compares bytes as they lie, so they follow the program's order.
            data = from_torch(value.permute(spec.dim_order)).data
            entries.append(
                {
                    "value": (
                        "tensor",
                        {"dtype": spec.dtype.code, "shape": value.shape, "data": data, "dim_order": spec.dim_order},
                    )
                }
            )
        elif type(value) in (int, float, bool):
            entries.append({"value": (type(value).__name__, {"value": value})})
        else:
            raise UsageError(subject, f"a bundle cannot hold {value!r}", "Use tensors, ints, floats and bools.")
    return entries
