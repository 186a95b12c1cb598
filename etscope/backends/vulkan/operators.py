"""An operator of the delegate's own graph, as a shader's event or the payload describes it."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from etscope.tensors.data import TensorType

# Vulkan's own forms of an op, by the op that they compute.
_FORMS = {
    "convolution": re.compile(r"conv_with_clamp|(q8ta_)?conv[12]d(_.*)?"),
    "linear": re.compile(r"(q8ta_)?linear(_gemv)?|linear_d?q(?!.*backward).*|_weight_int8pack_mm"),
    "add": re.compile(r"q8ta_add|add_q8ta_.*"),
    "relu": re.compile(r"q8ta_relu"),
    "pixel_shuffle": re.compile(r"q8ta_pixel_shuffle"),
    "embedding": re.compile(r"embedding_q4gsw"),
}
_QUANTIZED_FORM = re.compile(r"q8|q4|qcs4|int8pack")


@dataclass(frozen=True, kw_only=True)
class VulkanTensor:
    ref: int  # Its number among the delegate's values.
    type: TensorType | None = None  # An event does not describe the items of a list.
    is_stored: bool = False  # A weight that the operator packs itself.


# None stands for whatever says nothing about the operator's place in the model.
Argument = VulkanTensor | list[VulkanTensor] | int | tuple[int, ...] | None
Slot = tuple[int, int]  # An argument's position, and an item's within it.


@dataclass(frozen=True, eq=False, kw_only=True)
class Operator:
    target: str  # "aten.linear.default", "et_vk.conv_with_clamp.default", "sdpa_with_kv_cache.default"
    arguments: list[Argument]  # In the order of its schema.
    outputs: list[VulkanTensor]

    @staticmethod
    def of_call(target: str, arguments: list[Argument]) -> "Operator":
        """The last argument is the result."""
        result = arguments[-1] if arguments else None
        return Operator(target=target, arguments=arguments[:-1], outputs=tensors_in(result))

    @cached_property
    def name(self) -> str:
        return name_of(self.target)

    @cached_property
    def op(self) -> str:
        return op_of(self.target)

    @property
    def is_backends_own(self) -> bool:
        """Whether a pass may have made it out of other ops."""
        parts = self.target.split(".")
        return parts[0] == "et_vk" or len(parts) < 3  # A custom op, such as llama's, is named with no namespace.

    @property
    def is_quantized(self) -> bool:
        return _QUANTIZED_FORM.search(self.name) is not None

    @cached_property
    def inputs(self) -> dict[Slot, VulkanTensor]:
        return {
            (position, item): tensor
            for position, argument in enumerate(self.arguments)
            for item, tensor in enumerate(tensors_in(argument))
        }

    @cached_property
    def signature(self) -> tuple[object, ...]:
        """A key that is equal for operators that differ only in which tensors they read and write."""
        literals = [argument for argument in self.arguments if not isinstance(argument, VulkanTensor | list)]
        inputs = [(slot, tensor.type, tensor.is_stored) for slot, tensor in self.inputs.items()]
        return self.target, *literals, *inputs, *(tensor.type for tensor in self.outputs)

    def input_type(self, position: int) -> TensorType | None:
        tensor = self.inputs.get((position, 0))
        return tensor.type if tensor else None

    @property
    def output_type(self) -> TensorType | None:
        return self.outputs[0].type if self.outputs else None

    @cached_property
    def input_types(self) -> tuple[TensorType, ...]:
        """A convolution's weight comes second, with the sizes that it has in the model."""
        types = [tensor.type for tensor in self.inputs.values() if tensor.type]
        if self.op == "convolution" and self.is_quantized and len(types) > 1:
            types[1] = self._unpacked(types[1])
        return tuple(types)

    def _unpacked(self, weight: TensorType) -> TensorType:
        """A quantized convolution's weight is flattened and padded. Its first list is the kernel's size."""
        kernel = next((argument for argument in self.arguments if isinstance(argument, tuple)), ())
        groups = next((argument for argument in reversed(self.arguments) if isinstance(argument, int)), 0)
        images = [image.shape for image in (self.input_type(0), self.output_type) if image and len(image.shape) > 2]
        if len(images) < 2 or groups < 1:
            return weight
        inputs, outputs = (shape[-3] for shape in images)
        channels = (inputs, outputs // groups) if self.name.endswith("transposed") else (outputs, inputs // groups)
        return replace(weight, shape=(*channels, *kernel))


def tensors_in(argument: Argument) -> list[VulkanTensor]:
    if isinstance(argument, VulkanTensor):
        return [argument]
    return argument if isinstance(argument, list) else []


def name_of(target: str) -> str:
    """Return the target without its namespace and overload."""
    parts = target.split(".")
    return parts[-2] if len(parts) > 1 else target


def op_of(target: str) -> str:
    """Return the op that an operator computes: `convolution` for `et_vk.conv_with_clamp.default`."""
    name = name_of(target)
    return next((op for op, forms in _FORMS.items() if forms.fullmatch(name)), name)
