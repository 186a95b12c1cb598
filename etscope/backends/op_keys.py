"""How a backend looks a node up in its own tables of ops."""

from etscope.etrecord.graph import Node

_STANDARD_NAMESPACES = ("aten", "dim_order_ops")


def op_key(node: Node) -> str:
    """Return `relu` for ATen's op and `mylib::relu` for a user's, which no table of standard ops then matches."""
    return node.op if node.operator.namespace in _STANDARD_NAMESPACES else str(node.operator)
