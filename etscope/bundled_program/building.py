"""Check test cases against a program, and encode them with it."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import torch

from etscope.errors import UsageError
from etscope.files.blob import open_blob
from etscope.flatbuffer.encode import encode_chunks
from etscope.program.bundle import IDENTIFIER, LAYOUT, VERSION, MethodTestSuite
from etscope.program.dataflow import changed_inputs
from etscope.program.model import Method, Tensor
from etscope.program.reader import read_program
from etscope.program.signature import check_values, method_named
from etscope.program.state import methods_sharing_state
from etscope.runtime.signature import flatten
from etscope.targets.values import from_saved
from etscope.tensors.torch_bridge import from_torch

_Table = dict[str, Any]  # As `LAYOUT` describes it.


def encode_bundle(program: Any, suites: Sequence[MethodTestSuite], model: Any = None) -> list[Any]:
    blob = open_blob(getattr(program, "buffer", program))
    parsed = read_program(blob)
    if not suites or not all(suite.test_cases for suite in suites):
        raise UsageError(blob.name, "a bundle, and each suite in it, needs at least one test case", "Add one.")
    if len({suite.method_name for suite in suites}) < len(suites):
        cause = "a method has two suites, and runtimes find only the first"
        raise UsageError(blob.name, cause, "Put its cases in one.")
    sharing = methods_sharing_state(parsed)
    if not sharing:  # Otherwise their order matters.
        suites = sorted(suites, key=lambda suite: suite.method_name)
    in_turn = [suite for suite in suites if suite.method_name in sharing]
    shared_models = _copies(model, in_turn)
    tables = []
    for suite in suites:
        name = suite.method_name
        models = shared_models if name in sharing else _copies(model, [suite])
        tables.append({"method": name, "cases": list(_cases(method_named(parsed, name), suite, models.get(name)))})
    try:
        return encode_chunks(LAYOUT, {"version": VERSION, "suites": tables, "program": blob.data}, IDENTIFIER)
    except OverflowError:
        remedy = "Keep the weights in a .ptd file, or use fewer cases."
        raise UsageError(blob.name, "the bundle would pass the format's limit of 2 GB", remedy) from None


def _copies(model: Any, suites: Sequence[MethodTestSuite]) -> dict[str, Any]:
    """Copy the suites' models together, so that they keep what they share. Copy none if no case needs one."""
    if all(case.expected_outputs is not None for suite in suites for case in suite.test_cases):
        return {}
    names = [suite.method_name for suite in suites]
    return copy.deepcopy({name: model.get(name) if isinstance(model, Mapping) else model for name in names})


def _cases(method: Method, suite: MethodTestSuite, eager: Any) -> Iterator[_Table]:
    changed = [] if eager is None else changed_inputs(method)
    for number, case in enumerate(suite.test_cases):
        subject = f"case {number} of {method.name}"
        inputs = flatten(from_saved(method, method.inputs, case.inputs))
        check_values(method, method.inputs, inputs, subject)
        # Every case runs, so that the model's state follows the program's.
        computed = [] if eager is None else _run_eager(eager, case.inputs, changed, subject)
        expected = computed if case.expected_outputs is None else case.expected_outputs
        outputs = flatten(from_saved(method, method.outputs, expected))
        if outputs:
            check_values(method, method.outputs, outputs, subject, "output")
        yield {
            "inputs": _values(method, method.inputs, inputs, subject),
            "outputs": _values(method, method.outputs, outputs, subject),
        }


def _run_eager(model: Any, inputs: Any, changed: list[bool], subject: str) -> list[Any]:
    """Compute what the program should return: the inputs that it changes, and then the model's outputs."""
    given = copy.deepcopy(inputs)
    if not isinstance(given, Mapping | list | tuple):
        given = [given]
    try:
        with torch.no_grad():
            outputs = model(**given) if isinstance(given, Mapping) else model(*given)
    except Exception as error:
        cause = f"the eager model raised {type(error).__name__}: {error}"
        raise UsageError(subject, cause, "Check that it runs on these inputs.") from error
    return copy.deepcopy([*compress(flatten(given), changed), *flatten(outputs)])


def _values(method: Method, indices: tuple[int, ...], values: list[Any], subject: str) -> list[_Table]:
    pairs = zip(indices, values, strict=False)
    return [{"value": _value(method.values[index], value, subject)} for index, value in pairs]


def _value(spec: Any, value: Any, subject: str) -> tuple[str, _Table]:
    if isinstance(spec, Tensor):
        # The C++ verifier compares bytes as they lie, so they follow the program's order.
        data = from_torch(value.permute(spec.dim_order)).data
        return "tensor", {"dtype": spec.dtype.code, "shape": value.shape, "data": data, "dim_order": spec.dim_order}
    if type(value) in (int, float, bool):
        return type(value).__name__, {"value": value}
    raise UsageError(subject, f"a bundle cannot hold {value!r}", "Use tensors, ints, floats and bools.")
