"""Notes on tensors that the plan lets destroy each other."""

from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.memory.makers import layer_that_makes, op_that_makes
from etscope.program.lifetimes import Lifetime, lifetimes
from etscope.program.model import Method, Move, Tensor
from etscope.program.overlaps import Overlap, overlaps
from etscope.program.state import mutable_buffers

_SPELLED_OUT = 3  # One fault of a planner can make hundreds of pairs.
_AFTER_A_BRANCH = (
    "ExecuTorch plans every torch.cond in the same bytes, and leaves its result there. Use torch.where instead, or "
    "copy each result out with an op such as `* 1` before the next branch or loop."
)
_OTHERWISE = "Export it again with ExecuTorch's default memory planning, and check any pass that sets offsets."


def overlap_notes(model: MethodModel) -> list[str]:
    """Return one note that names the first few overlaps, if the method's plan has any."""
    method = model.method
    assert method is not None
    clashes = overlaps(method)
    if not clashes:
        return []
    lives = lifetimes(method)
    pairs = [_describe(model, overlap, lives) for overlap in clashes[:_SPELLED_OUT]]
    if len(clashes) > len(pairs):
        pairs.append(f"and {len(clashes) - len(pairs)} more")
    moved = {instruction.source for instruction in method.instructions if isinstance(instruction, Move)}
    remedy = _AFTER_A_BRANCH if any(overlap.destroyed in moved for overlap in clashes) else _OTHERWISE
    return [
        f"Live tensors overlap in the plan of {method.name}, so its results may be wrong: {'; '.join(pairs)}. {remedy}"
    ]


def _describe(model: MethodModel, overlap: Overlap, lives: dict[int, Lifetime]) -> str:
    destroyed = _tensor(model, overlap.destroyed, lives)
    written = _tensor(model, overlap.written, lives)
    place = f"{overlap.bytes:,} bytes at offset {overlap.offset:,} of arena {overlap.arena}"
    if overlap.instruction is None:
        return f"{written} lies over {destroyed} from the start ({place})"
    return f"instruction {overlap.instruction} writes {written} over {destroyed}, which is still needed ({place})"


def _tensor(model: MethodModel, index: int, lives: dict[int, Lifetime]) -> str:
    method = model.method
    assert method is not None
    tensor = method.values[index]
    assert isinstance(tensor, Tensor)
    if given := _input_or_buffer(method, index):
        return f"{given} ({tensor.type})"
    life = lives.get(index)
    if life is None or life.writer is None:
        return f"a {tensor.type}"
    maker = op_that_makes(model, life) or "instruction"
    layer = layer_that_makes(model, tensor, life).in_words()
    where = f" in {layer}" if layer else ""
    return f"the {tensor.type} from {maker} #{life.writer}{where}"


def _input_or_buffer(method: Method, index: int) -> str | None:
    if index in method.inputs:
        return f"input {method.inputs.index(index)}"
    for buffer in mutable_buffers(method):
        if buffer.index == index:
            return f"the buffer {buffer.name}" if buffer.name else "a mutable buffer"
    return None
