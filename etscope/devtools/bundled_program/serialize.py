"""A bundle to and from the bytes of a .bpte file."""

from types import SimpleNamespace
from typing import Any

from etscope.program.bundle import VERSION, Bundle, MethodTestCase
from etscope.tensors.data import TensorData

_SCALAR_FIELDS = {int: "int_val", bool: "bool_val", float: "double_val"}


def serialize_from_bundled_program_to_flatbuffer(bundled_program: Any) -> bytes:
    """Return the bytes of a .bpte file.

    Args:
        bundled_program: A BundledProgram, etscope's or ExecuTorch's.
    """
    from etscope.bundled_program.building import encode_bundle

    program = bundled_program.executorch_program
    if program is None:
        program = bundled_program._pte_file_path  # noqa: SLF001, RUF100 (ExecuTorch has no public name)
    return b"".join(encode_bundle(program, bundled_program.method_test_suites))


def deserialize_from_flatbuffer_to_bundled_program(flatbuffer: bytes) -> SimpleNamespace:
    """Return the bundle as plain objects, with the attribute names of the format's tables.

    Args:
        flatbuffer: The bytes of a .bpte file.
    """
    bundle = Bundle(flatbuffer)
    suites = [
        SimpleNamespace(method_name=suite.method_name, test_cases=[_case(case) for case in suite.test_cases])
        for suite in bundle.suites
    ]
    return SimpleNamespace(version=VERSION, method_test_suites=suites, program=bytes(bundle.program))


def _case(case: MethodTestCase) -> SimpleNamespace:
    return SimpleNamespace(
        inputs=[SimpleNamespace(val=_value(value)) for value in case.inputs],
        expected_outputs=[SimpleNamespace(val=_value(value)) for value in case.expected_outputs],
    )


def _value(value: Any) -> SimpleNamespace:
    if not isinstance(value, TensorData):
        return SimpleNamespace(**{_SCALAR_FIELDS[type(value)]: value})
    return SimpleNamespace(
        scalar_type=value.dtype.code,
        sizes=list(value.shape),
        data=bytes(value.data),
        dim_order=sorted(range(len(value.shape)), key=lambda axis: -value.strides[axis]),
    )
