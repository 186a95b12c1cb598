"""Faults made by changing a program's bytes. Each function gives a `Trial`, or None where it does not apply."""

import random
import struct
from dataclasses import dataclass, replace

import torch
from executorch.exir import schema
from executorch.exir._serialize._program import deserialize_pte_binary, serialize_pte_binary

from benchmarks.verdicts.trial import Trial

FEWEST_BYTES = 8  # Fewer could be found in a program by chance.


def _packed_int4(tensor):
    nibbles = (tensor.flatten() + 8).to(torch.uint8) & 15
    return nibbles[1::2] << 4 | nibbles[::2]


# How a program may store a tensor: as it is, in XNNPACK's orders for a convolution, or in another type.
_LAYOUTS = [
    lambda tensor: tensor,
    lambda tensor: tensor.movedim(min(1, tensor.dim() - 1), -1),
    lambda tensor: tensor.movedim(0, -1),
    lambda tensor: tensor.float(),
    lambda tensor: tensor.bfloat16(),
    lambda tensor: _packed_int4(tensor) if tensor.dtype == torch.int8 and tensor.numel() % 2 == 0 else tensor,
]


def raw(tensor):
    return tensor.detach().contiguous().flatten().view(torch.uint8).numpy().tobytes()


@dataclass(frozen=True)
class Stored:
    """A tensor of the model, found in the program."""

    layer: str | None
    role: str  # weight, bias or scale
    tensor: torch.Tensor
    layout: object
    offset: int

    def written(self, program, tensor):
        data = raw(self.layout(tensor.to(self.tensor.dtype)))
        return program[: self.offset] + data + program[self.offset + len(data) :]


def _stored(export, role):
    found = []
    for module in export.methods.values():
        for layer, its_role, tensor in _tensors(module):
            if its_role != role or tensor.nbytes < FEWEST_BYTES:
                continue
            for layout in _LAYOUTS:
                data = raw(layout(tensor))
                if export.program.count(data) == 1:
                    offset = export.program.index(data)
                    found.append(Stored(layer=layer, role=role, tensor=tensor, layout=layout, offset=offset))
                    break
    return random.sample(found, len(found))


def _tensors(module):
    """Yields (layer, role, tensor)."""
    for name, tensor in module.named_parameters():
        layer, _, attribute = name.rpartition(".")
        if hasattr(tensor, "qdata"):
            yield layer, "weight", tensor.qdata
            yield layer, "scale", tensor.scale
        else:
            yield layer, "bias" if "bias" in attribute else "weight", tensor.detach()
    for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else []:
        if "dequantize_per_channel" in str(node.target):
            layer, _ = list(next(iter(node.users)).meta["nn_module_stack"].values())[-1]
            yield layer, "weight", getattr(module, node.args[0].target)
            yield layer, "scale", getattr(module, node.args[1].target)


def _changing(fault, role, change, applies=lambda tensor: True):
    def plant(export):
        for stored in _stored(export, role):
            if applies(stored.tensor):
                program = stored.written(export.program, change(stored.tensor))
                return Trial(fault=fault, cause="weights", layer=stored.layer, program=program)
        return None

    return plant


def _noisy(tensor, share):
    moved = tensor.float() + share * tensor.float().square().mean().sqrt() * torch.randn(tensor.shape)
    return moved if tensor.is_floating_point() else moved.round().clamp(tensor.min(), tensor.max())


def _one_element(tensor):
    changed = tensor.flatten().clone()
    index = random.randrange(len(changed))
    changed[index] = tensor.min() if changed[index] > 0 else tensor.max()
    return changed.view(tensor.shape)


def swapped_layers(export):
    weights = _stored(export, "weight")
    for first in weights:
        for second in weights:
            if first.offset < second.offset and first.tensor.shape == second.tensor.shape:
                program = second.written(first.written(export.program, second.tensor), first.tensor)
                return Trial(fault="two layers swapped", cause="weights", program=program)
    return None


WEIGHT_FAULTS = [
    _changing("weights, large", "weight", lambda tensor: _noisy(tensor, random.uniform(0.3, 1))),
    _changing("weights, small", "weight", lambda tensor: _noisy(tensor, 10 ** random.uniform(-2.5, -1))),
    _changing("weights, one element", "weight", _one_element),
    _changing("weights transposed", "weight", lambda tensor: tensor.mT.reshape(tensor.shape), lambda t: t.dim() > 1),
    _changing("bias changed", "bias", lambda tensor: _noisy(tensor, random.uniform(0.3, 3))),
    _changing("bias dropped", "bias", torch.zeros_like),
    swapped_layers,
]


def _requantizing(fault, change):
    """Change the scale and zero point of one tensor in an XNNPACK payload, where the two lie side by side."""

    def plant(export):
        graphs = [module.graph for module in export.methods.values() if isinstance(module, torch.fx.GraphModule)]
        quantize = torch.ops.quantized_decomposed.quantize_per_tensor.default
        pairs = [node.args[1:3] for graph in graphs for node in graph.nodes if node.target is quantize]
        for pair in random.sample(pairs, len(pairs)):
            before, found, after = export.program.rpartition(struct.pack("<fi", *pair))
            if found:
                return Trial(fault=fault, cause="export", program=before + struct.pack("<fi", *change(*pair)) + after)
        return None

    return plant


QUANTIZATION_FAULTS = [
    _changing("weight scale", "scale", lambda scale: scale * random.choice([0.5, 1.25, 2])),
    _requantizing("activation scale", lambda scale, zero: (scale * random.choice([0.25, 0.5]), zero)),
    _requantizing("zero point", lambda scale, zero: (scale, zero - 100 if zero > 0 else zero + 100)),
]


def _edited(export, edit):
    """The program after `edit(plan)` on one method, or None if that returns False."""
    file = deserialize_pte_binary(export.program)
    if not edit(random.choice(file.program.execution_plan)):
        return None
    return bytes(serialize_pte_binary(file, extract_delegate_segments=True))


def _calls(plan):
    """Yields (the operator's name or `delegate`, the indices of its arguments)."""
    for instruction in plan.chains[0].instructions:
        call = instruction.instr_args
        name = plan.operators[call.op_index].name if isinstance(call, schema.KernelCall) else "delegate"
        yield name, getattr(call, "args", [])


def _overlap(plan):
    """Put a result on top of a tensor that is still to be read."""
    first, last = dict.fromkeys(plan.inputs, -1), {}
    for step, (_, arguments) in enumerate(_calls(plan)):
        for index in arguments:
            first.setdefault(index, step)
            last[index] = step
    last |= dict.fromkeys(plan.outputs, len(plan.chains[0].instructions))
    tensors = {index: plan.values[index].val for index in first.keys() & last.keys()}
    planned = {index: tensor for index, tensor in tensors.items() if getattr(tensor, "allocation_info", None)}
    pairs = [
        (planned[live], planned[new])
        for live in planned
        for new in planned
        if first[live] < first[new] < last[live] and _fits(planned[new], planned[live])
    ]
    if pairs:
        live, new = random.choice(pairs)
        new.allocation_info = live.allocation_info
    return bool(pairs)


def _fits(new, live):
    return new.scalar_type == live.scalar_type and torch.Size(new.sizes).numel() <= torch.Size(live.sizes).numel()


def overlapping_plan(export):
    program = _edited(export, _overlap)
    return program and Trial(fault="memory plan", cause="memory_plan", program=program)


# For an operator: the position of one argument, and a wrong value for it.
_ARGUMENTS = {
    "aten::native_layer_norm": (4, lambda: schema.Double(0.1)),
    "aten::native_group_norm": (7, lambda: schema.Double(0.1)),
    "aten::_softmax": (1, lambda: schema.Int(0)),
    "aten::_log_softmax": (1, lambda: schema.Int(0)),
    "aten::leaky_relu": (1, lambda: schema.Double(0.2)),
    "aten::hardtanh": (2, lambda: schema.Double(0.5)),
    "aten::add": (2, lambda: schema.Int(-1)),
    "aten::addmm": (3, lambda: schema.Int(0)),
    "aten::cumsum": (1, lambda: schema.Int(0)),
    "aten::topk": (3, lambda: schema.Bool(False)),
}


def _other_argument(plan):
    calls = [(name, arguments) for name, arguments in _calls(plan) if name in _ARGUMENTS]
    if calls:
        name, arguments = random.choice(calls)
        position, value = _ARGUMENTS[name]
        arguments[position] = len(plan.values)
        plan.values.append(schema.EValue(value()))
    return bool(calls)


def other_argument(export):
    program = _edited(export, _other_argument)
    return program and Trial(fault="another argument", cause="export", program=program)


def _drop_write_back(plan):
    name, _ = list(_calls(plan))[-1]
    return name == "aten::copy_" and plan.chains[0].instructions.pop()


def state_not_written(export):
    program = _edited(export, _drop_write_back)
    return program and Trial(fault="state not written back", cause="export", program=program)


def wrong_kernel(export):
    """The device computes as a changed program would, while the folder has the right one."""
    trial = random.choice([*WEIGHT_FAULTS, other_argument, other_argument])(export)
    return trial and replace(trial, fault="wrong kernel", cause="kernel", program=None, device_program=trial.program)
