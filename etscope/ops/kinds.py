"""Kinds of operator, by name."""


def is_quantization_op(op: str) -> bool:
    return op.startswith(("quantize_", "dequantize_", "choose_qparams"))


def is_random_op(op: str) -> bool:
    return op.startswith(("rand", "bernoulli", "normal", "uniform", "multinomial", "native_dropout", "exponential"))
