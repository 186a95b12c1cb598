from types import SimpleNamespace
from typing import Any

from etscope.program.bundle import VERSION, Bundle
from etscope.tensors.data import TensorData


def serialize_from_bundled_program_to_flatbuffer(bundled_program: Any) -> bytes:
    """Takes ExecuTorch's BundledProgram too."""
    from etscope.bundled_program.building import encode_bundle

    return b"".join(
        encode_bundle(
            bundled_program.executorch_program or bundled_program._pte_file_path, bundled_program.method_test_suites
        )
    )


def deserialize_from_flatbuffer_to_bundled_program(flatbuffer: bytes) -> SimpleNamespace:
    """Plain objects, with the attribute names of the format's tables."""
    bundle = Bundle(flatbuffer)
    suites = [
        SimpleNamespace(
            method_name=suite.method_name,
            test_cases=[
                SimpleNamespace(inputs=_values(case.inputs), expected_outputs=_values(case.expected_outputs))
                for case in suite.test_cases
            ],
        )
        for suite in bundle.suites
    ]
    return SimpleNamespace(version=VERSION, method_test_suites=suites, program=bytes(bundle.program))


def _values(values: list[Any]) -> list[SimpleNamespace]:
    def fields(value: Any) -> dict[str, Any]:
        if not isinstance(value, TensorData):
            return {f"{'double' if isinstance(value, float) else type(value).__name__}_val": value}
        order = sorted(range(len(value.shape)), key=lambda axis: -value.strides[axis])
        return {
            "scalar_type": value.dtype.code,
            "sizes": list(value.shape),
            "data": bytes(value.data),
            "dim_order": order,
        }

    return [SimpleNamespace(val=SimpleNamespace(**fields(value))) for value in values]
