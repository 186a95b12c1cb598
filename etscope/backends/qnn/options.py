"""What a QNN delegate was compiled for."""

from collections.abc import Mapping

from etscope.errors import Damage
from etscope.flatbuffer.decode import decode
from etscope.flatbuffer.layout import TableLayout

_KEY = "qnn_compile_spec"
_GPU_OPTIONS = TableLayout(performance=None, precision="i32")
_OPTIONS = TableLayout(soc=None, backend=TableLayout(kind="i32", htp=None, gpu=_GPU_OPTIONS))
_GPU = 1
_HTP = 2
_GPU_HALF_PRECISIONS = (1, 2)  # float16, and float16 with sums in float32.


def computes_in_half(compile_specs: Mapping[str, bytes]) -> bool | None:
    """Whether ops that are not quantized run in float16; None if the specs do not say."""
    try:
        backend = decode(memoryview(compile_specs.get(_KEY, b"")), _OPTIONS)["backend"]
    except Damage:
        return None
    if backend and backend["kind"] == _HTP:  # It has no other float format, whichever precision was asked for.
        return True
    if backend and backend["kind"] == _GPU and backend["gpu"]:
        return backend["gpu"]["precision"] in _GPU_HALF_PRECISIONS
    return None
