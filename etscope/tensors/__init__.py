"""Tensors and scalar types as plain data. Only `torch_bridge` imports torch."""
