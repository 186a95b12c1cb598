"""Running a recorded graph's nodes."""

import pytest
import torch

from etscope.etrecord.graph import Node, Ref
from etscope.runtime.graph_runner import compile_node

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(
    "function", [lambda x, scale=1, shift=0: x * scale + shift, lambda shift, x: shift + x, torch.add]
)
def test_a_users_function_gets_each_argument_in_its_place(function):
    arguments = [("x", Ref("x")), ("shift", 5)]  # A graph leaves out those that have their defaults.
    node = Node(name="y", target="mylib.f.default", arguments=arguments, outputs=("y",), handle=None, metadata={})
    (result,) = compile_node(node, {"mylib::f": function})({"x": torch.tensor(2)})
    assert result == 7
