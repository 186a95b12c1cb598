"""What the export found at other sizes than the example's, which no run of the capture shows."""

from etscope.capture.manifest import SizeFault
from etscope.capture.opening import Capture
from etscope.inspector.numerics.outputs import OUTPUT
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import NumericsRow, Status, TensorOrigin


def size_fault(capture: Capture, request: Request) -> SizeFault | None:
    """Return the manifest's size fault, unless the caller asked about one run or gave inputs."""
    fault = capture.manifest.size_fault if capture.manifest and not capture.ran_another_program else None
    is_asked = request.run is None and request.inputs is None
    return fault if fault and is_asked and request.method in (None, fault.method) else None


def wrong_size_rows(fault: SizeFault | None) -> list[NumericsRow]:
    if fault is None or not fault.is_wrong:
        return []
    row = NumericsRow(
        method=fault.method,
        run=None,
        module=fault.module,
        op=OUTPUT,
        source=fault.source,
        output=None,
        origin=TensorOrigin.DEVICE,
        status=Status.DIVERGED,
        problem="It is wrong at another size than the example's.",
    )
    return [row]
