"""What a program holds that is newer than etscope."""

from etscope.flatbuffer.layout import UNKNOWN_INSIDE
from etscope.program.model import Method, Program, Tensor, Unknown

NEWER = "It may come from a newer ExecuTorch; upgrade etscope."


def unknown_parts(method: Method) -> list[str]:
    """Describe the unknown instructions, values and dtypes that keep the method from running."""
    parts = [f"an instruction of {call.kind}" for call in method.instructions if isinstance(call, Unknown)]
    for value in method.values:
        if isinstance(value, Unknown):
            parts.append(f"a value of {value.kind}")
        elif isinstance(value, Tensor) and value.dtype.is_unknown:
            parts.append(f"a tensor of scalar type {value.dtype.code}")
    return list(dict.fromkeys(parts))


def has_unknown_fields(program: Program) -> bool:
    """Whether any table has newer fields. A runtime may ignore those, so they keep nothing from running."""
    return UNKNOWN_INSIDE in program.table
